"""The findings of a study's runs, each said once with the names of the runs that have it."""

from collections.abc import Mapping, Sequence

from experiments.analysis.explain.wording import first_few
from experiments.reporting.diagnosis_text import ALL_WELL
from experiments.reporting.findings import LEFT_OUT
from experiments.reporting.repeats import Finding, across_runs
from experiments.reporting.study_tables import factor_columns, run_name
from experiments.results.figures import grouped
from experiments.results.reading import StudyResult

_MAX_FINDINGS = 12
_MAX_NAMES = 4


def study_findings(study: StudyResult, by_run: Mapping[int, Sequence[str]], names: dict[int, str]) -> list[Finding]:
    """Takes each run's findings and name by its number. That nothing went wrong in some runs is said last."""
    merged = sorted(across_runs(by_run), key=lambda each: each[0] in ALL_WELL)
    findings: list[Finding] = []
    named = set[int]()
    for text, numbers, where in merged[:_MAX_FINDINGS]:
        runs, is_the_rest = _which(study, numbers, names), set(numbers) == names.keys() - named
        if is_the_rest and named and len(numbers) > 2 and ";" in runs:
            runs = "Every other run"
        findings.append(Finding(text, None if text in (LEFT_OUT, *ALL_WELL) else numbers[0], runs, where))
        named.update(numbers)
    if rest := len(merged) - len(findings):
        findings.append(Finding(f"The table of findings at the end of the page has {rest} more."))
    return findings


def _which(study: StudyResult, numbers: list[int], names: dict[int, str]) -> str:
    """Names some runs in few words: by the values of one column, if those pick out just these runs."""
    if len(numbers) == len(names):
        return "Every run" if len(names) > 1 else ""
    columns, wanted = factor_columns(study), set(numbers)
    for chosen in [*([column] for column in reversed(columns)), columns]:
        labels = {number: run_name(study.runs[number - 1], chosen) for number in names}
        whole = {name: own for name, own in grouped(labels, labels.__getitem__).items() if name and wanted >= set(own)}
        if sum(map(len, whole.values())) == len(wanted):
            return _listed(list(whole))
    return _listed([names[number] for number in numbers])


def _listed(names: list[str]) -> str:
    if not any("," in name for name in names):
        return first_few(names)
    more = [f"and {len(names) - _MAX_NAMES} more"] if names[_MAX_NAMES:] else []
    return "; ".join(names[:_MAX_NAMES] + more)
