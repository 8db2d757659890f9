"""Chooses the runs of a comparison whose queues, rates and pauses its page shows."""

from dataclasses import dataclass

from experiments.reporting.measures import Measure
from experiments.reporting.study_tables import complete_runs, factor_columns, results_by_folder
from experiments.results.reading import Result, StudyResult

_MAX_RUNS = 8


@dataclass(frozen=True)
class KeyRuns:
    runs: dict[str, Result]  # by name, each with its first seed
    are_all: bool
    note: str  # for a caption


def key_runs(study: StudyResult, measure: Measure | None) -> KeyRuns:
    """Of many runs, takes the slowest and those that differ from it only in the last column, which is the case."""
    results, columns = results_by_folder(study), factor_columns(study)
    groups = complete_runs(study.runs, columns)
    runs = {name: results[rows[0]["folder"]] for name, rows in groups.items()}
    note = " Each run is shown with its first seed." if study.means else ""
    if len(runs) <= _MAX_RUNS:
        return KeyRuns(runs, True, note)
    times = {name: (measure and measure.time_ns([result])) or 0 for name, result in runs.items()}
    slowest = groups[max(times, key=times.__getitem__)][0]
    alike = [name for name, rows in groups.items() if all(x.show(rows[0]) == x.show(slowest) for x in columns[:-1])]
    which = f"the slowest and those that differ from it only in their {columns[-1].heading}"
    if not 1 < len(alike) <= _MAX_RUNS:
        ranked = sorted(alike if alike[1:] else runs, key=times.__getitem__)
        which = "the slowest, a middling one and a fast one"
        alike = [ranked[0], ranked[len(ranked) // 2], ranked[-1]]
    return KeyRuns({name: runs[name] for name in alike}, False, f" Of the {len(runs)} runs, this takes {which}.{note}")
