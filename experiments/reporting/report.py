"""Fills a report's page with one run or a comparison, and writes a result folder's own report."""

from collections.abc import Sequence
from pathlib import Path

from experiments.analysis.explain.diagnosis import Diagnosis
from experiments.reporting import diagnosis_text
from experiments.reporting.assumptions import assumptions
from experiments.reporting.differences import differences
from experiments.reporting.explorer.section import explorer_html, explorer_link
from experiments.reporting.findings import LEFT_OUT, diagnose_and_keep, findings_of
from experiments.reporting.page import Page
from experiments.reporting.reproducing import commands_in_folder
from experiments.reporting.study_tables import naming_columns, results_by_folder, run_name, tables_of
from experiments.reporting.table_files import write_tables
from experiments.reporting.tables import Column, Table
from experiments.results.files import write_result
from experiments.results.reading import Result, StudyResult
from experiments.support import installation

_MAX_RUNS_IN_FULL = 4  # of more, only each one's first finding is given


def write_report(
    result: Result | StudyResult,
    title: str,
    plots: bool,
    within_study: bool = False,
    launcher: installation.Launcher | None = None,
    findings: Sequence[str] = (),
) -> None:
    folder = result.folder
    page = Page(
        title,
        runs=[result] if isinstance(result, Result) else result.results,
        description=result.scenario.get("description", ""),
        commands=commands_in_folder(result, launcher or installation.launcher()),
        commands_place="In this report's folder",
        scenarios={"scenario.toml": folder / "scenario.toml"},
        galleries={"Plots": folder / "plots"},
    )
    if isinstance(result, StudyResult):
        add_comparison(page, result, folder / "plots" if plots else None, diagnose_missing=False)
        page.findings = list(findings)
        page.links = [run.folder.name for run in result.results]
    else:
        add_run(page, result, diagnose_and_keep(result, plots), folder / "plots" if plots else None, within_study)
    if not within_study:
        write_tables(page.all_tables(), folder / "tables")
    write_result(folder / "report.html", page.html())


def add_run(page: Page, result: Result, diagnosis: Diagnosis | None, plots: Path | None, quick: bool = False) -> None:
    page.notices = _notices(result, [result.summary["status"]], page.runs)
    page.findings = diagnosis_text.findings(diagnosis) if diagnosis else [LEFT_OUT]
    page.tables = tables_of(result) + (diagnosis_text.tables(diagnosis) if diagnosis else [])
    if plots is not None:
        from experiments.reporting.plot_files import png_only
        from experiments.reporting.run_plots import draw_run

        with png_only(quick):
            draw_run(result, plots, diagnosis)
        page.explorer = explorer_link(result) if quick else explorer_html({1: result}, {1: page.title})


def add_comparison(page: Page, study: StudyResult, plots: Path | None, diagnose_missing: bool) -> None:
    runs, names = numbered_runs(study)
    page.notices = _notices(study, [row["status"] for row in study.runs], page.runs)
    page.tables = tables_of(study)
    page.settings = differences(runs, names) if len(runs) > 1 else None
    most = None if len(runs) <= _MAX_RUNS_IN_FULL else 1
    page.findings_by_run = Table(
        "Findings",
        [Column("number", "run", decimals=0), Column("name", "name"), Column("finding", "why it took that long")],
        [
            {"number": number, "name": names[number], "finding": " ".join(findings_of(run, diagnose_missing)[:most])}
            for number, run in runs.items()
        ],
    )
    if plots is not None:
        from experiments.reporting.study_plots import draw_study

        draw_study(study, plots)
        page.explorer = explorer_html(runs, names)


def numbered_runs(study: StudyResult) -> tuple[dict[int, Result], dict[int, str]]:
    """Returns the runs that have results, and their names, keyed by their row number in the tables."""
    results, columns = results_by_folder(study), naming_columns(study, with_seed=True)
    rows = {number: row for number, row in enumerate(study.runs, 1) if row["folder"]}
    names = {number: run_name(row, columns) for number, row in rows.items()}
    return {number: results[row["folder"]] for number, row in rows.items()}, names


def _notices(result: Result | StudyResult, statuses: list[str], runs: list[Result]) -> list[str]:
    interrupted = ["Interrupted: these results are partial."] if "interrupted" in statuses else []
    return [
        *interrupted,
        *result.failures(),
        *result.stops(),
        *dict.fromkeys(each for run in runs for each in run.run["warnings"]),
        *assumptions(runs, with_path=False),
    ]
