"""Fills a report's page with one run or a comparison, and writes a result folder's own report."""

import re
from pathlib import Path

from experiments.analysis.explain.causes import is_cause
from experiments.analysis.explain.diagnosis import Diagnosis
from experiments.reporting import diagnosis_text, repeats
from experiments.reporting.answer import answer
from experiments.reporting.assumptions import assumptions
from experiments.reporting.differences import differences
from experiments.reporting.explorer.section import explorer_html, explorer_link
from experiments.reporting.findings import LEFT_OUT, diagnose_and_keep, findings_of
from experiments.reporting.page import Page
from experiments.reporting.perf_results import sweep_rows, verdict_findings
from experiments.reporting.perf_tables import sweep_tables
from experiments.reporting.plot_choice import PlotChoice
from experiments.reporting.repeats import Finding
from experiments.reporting.reproducing import commands_in_folder
from experiments.reporting.run_tables import FABRIC
from experiments.reporting.study_findings import study_findings
from experiments.reporting.study_tables import MEANS, naming_columns, results_by_folder, run_name, tables_of
from experiments.reporting.table_files import write_tables
from experiments.reporting.tables import Column, Table
from experiments.results.files import write_result
from experiments.results.reading import Result, StudyResult
from experiments.support import installation

_MAX_RUNS_IN_FULL = 4  # of more, only each one's two largest causes are given
_MAX_RUNS_DRAWN = 8  # in a larger study, drawing each run's own plots would take longer than the runs
_NOT_DRAWN = "No plots were drawn for this page. To draw them, run fabriclab report on its folder."


def write_report(
    result: Result | StudyResult,
    title: str,
    plots: bool,
    study_size: int = 0,
    launcher: installation.Launcher | None = None,
    jobs: int = 1,
) -> None:
    """Writes the page, plots and tables into the result's folder. A run of a study gives the number of its runs."""
    folder = result.folder
    page = Page(
        re.sub(r"[^\s,]*\.py:(?=\w)", "", title),  # a user's class goes by its name
        runs=[result] if isinstance(result, Result) else result.results,
        description=result.scenario.get("description", ""),
        commands=commands_in_folder(result, launcher or installation.launcher()),
        commands_place="In this report's folder",
        scenarios={"scenario.toml": folder / "scenario.toml"},
        other_plots=_NOT_DRAWN,
    )
    diagnosis = None
    if isinstance(result, StudyResult):
        add_comparison(page, result, diagnose_missing=False)
        runs, names = numbered_runs(result)
        page.links = {run.folder.name: names[number] for number, run in runs.items()}
    else:
        add_run(page, result, diagnosis := diagnose_and_keep(result, plots))
    if plots and study_size:
        page.explorer = explorer_link(folder)
    if plots and study_size <= _MAX_RUNS_DRAWN:
        add_plots(page, result, diagnosis, folder / "plots", PlotChoice(png_only=bool(study_size), jobs=jobs))
    if not study_size:
        write_tables(page.all_tables(), folder / "tables")
    write_result(folder / "report.html", page.html())


def add_run(page: Page, result: Result, diagnosis: Diagnosis | None) -> None:
    _add_opening(page, result, [result.summary["status"]])
    page.findings = repeats.of_run(diagnosis_text.findings(diagnosis)) if diagnosis else [Finding(LEFT_OUT)]
    first, *others = tables_of(result)
    page.tables = [first, *(table for table in others if table.title == FABRIC)]
    page.more_tables = [table for table in others if table.title != FABRIC]
    page.more_tables += diagnosis_text.tables(diagnosis) if diagnosis else []


def add_comparison(page: Page, study: StudyResult, diagnose_missing: bool) -> None:
    runs, names = numbered_runs(study)
    _add_opening(page, study, [row["status"] for row in study.runs])
    tables = tables_of(study)
    page.tables = sweep_tables(study) or [table for table in tables if table.title.endswith(MEANS)] or tables
    page.folded = [table for table in tables if not any(table is shown for shown in page.tables)]
    by_run = {number: findings_of(run, diagnose_missing) for number, run in runs.items()}
    if len(runs) > _MAX_RUNS_IN_FULL:
        by_run = {number: [*own[:1], *filter(is_cause, own[1:2])] for number, own in by_run.items()}
    if sweep_rows(study):  # its verdict begins in the answer, and its runs differ only in their size
        page.findings = [Finding(text) for text in verdict_findings(study)[1:]]
    else:
        page.findings = study_findings(study, by_run, names)
    columns = [Column("number", "run", decimals=0), Column("name", "name"), Column("finding", "why it took that long")]
    rows = [{"number": number, "name": names[number], "finding": " ".join(own)} for number, own in by_run.items()]
    page.folded += [Table("Findings", columns, rows), *([differences(runs, names)] if len(runs) > 1 else [])]


def add_plots(
    page: Page, result: Result | StudyResult, diagnosis: Diagnosis | None, folder: Path | None, choice: PlotChoice
) -> None:
    """Adds the plots and the explorer, and saves the plots if there is a folder for them."""
    from experiments.reporting.plots import draw_plots, plots_of

    plots = plots_of(result, diagnosis)
    page.pictures = draw_plots(plots, page.title, folder, choice)
    others = ", ".join(name for name in plots if name not in {picture.name for picture in page.pictures})
    page.other_plots = f"To draw another plot ({others}), run: fabriclab report DIR --plot NAME" if others else ""
    if isinstance(result, Result):
        page.explorer = page.explorer or explorer_html({1: result}, {1: page.title})
    elif not sweep_rows(result):
        page.explorer = explorer_html(*numbered_runs(result))


def numbered_runs(study: StudyResult) -> tuple[dict[int, Result], dict[int, str]]:
    """Returns the runs that have results, and their names, keyed by their row number in the tables."""
    results, columns = results_by_folder(study), naming_columns(study, with_seed=True)
    rows = {number: row for number, row in enumerate(study.runs, 1) if row["folder"]}
    names = {number: run_name(row, columns) for number, row in rows.items()}
    return {number: results[row["folder"]] for number, row in rows.items()}, names


def _add_opening(page: Page, result: Result | StudyResult, statuses: list[str]) -> None:
    page.answer, page.assumptions = answer(result), assumptions(page.runs, with_path=False)
    page.notices = [
        *(["Interrupted: these results are partial."] if "interrupted" in statuses else []),
        *result.failures(),
        *result.stops(),
        *dict.fromkeys(each for run in page.runs for each in run.run["warnings"]),
    ]
