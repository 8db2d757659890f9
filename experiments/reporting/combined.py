"""`fabriclab report`: one page for any runs and studies. It only reads their folders."""

from pathlib import Path
from tempfile import TemporaryDirectory

from experiments.analysis.explain.diagnosis import diagnose
from experiments.reporting.comparison import Comparison, short_names
from experiments.reporting.escaping import shorten
from experiments.reporting.page import Page
from experiments.reporting.perf_results import verdict_findings
from experiments.reporting.plot_choice import ALL, PlotChoice
from experiments.reporting.plots import check_names, draw_plots, plots_of
from experiments.reporting.repeats import Finding
from experiments.reporting.report import add_comparison, add_plots, add_run, numbered_runs
from experiments.reporting.reproducing import combined_commands
from experiments.reporting.table_files import write_tables
from experiments.results.files import MANIFEST, file_name, write_result, write_whole
from experiments.results.reading import Result, StudyResult, open_result
from experiments.support.errors import InputError
from experiments.support.installation import launcher

_MARK = "report"  # the first line of a report's manifest, in place of a scenario's digest


def write_combined(
    folders: list[Path], out: Path | None, title: str | None, each_run: bool, choice: PlotChoice | None = None
) -> Path:
    """Writes the report and returns its page. `out` is a folder, or a .html file for the page alone."""
    for number, folder in enumerate(folders):
        if folder.resolve() in [earlier.resolve() for earlier in folders[:number]]:
            raise InputError(f"{folder}: is given twice; name each folder once")
    sources, names = [open_result(folder) for folder in folders], short_names(folders)
    out = out or Path("results", f"report-{file_name('-'.join(names))}")
    page_only = out.suffix.lower() in (".html", ".htm")
    stale = [] if page_only else _earlier_report(out)
    options = (["--title", title] if title else []) + (["--each-run"] if each_run else [])
    choice = choice or PlotChoice()
    options += [word for name in choice.names for word in ("--plot", name)]
    options += [] if choice.style == PlotChoice.style else ["--style", choice.style]
    with TemporaryDirectory() as name:
        scratch = Path(name)
        try:
            commands = combined_commands(sources, names, out, options, launcher())
            subject = sources[0] if len(sources) == 1 else Comparison(sources)
            _check_plots(subject, folders, each_run, choice)
            page = _page(subject, sources, commands, title or shorten(", ".join(names), 100))
            _fill(page, subject, None if page_only else scratch, each_run, choice)
            page.findings[:0] = _verdicts(sources, names) if sources[1:] else []
            html = page.html()
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{', '.join(map(str, folders))}: these results are damaged: {error!r}") from None
        if page_only:
            write_whole(out, html)
            return out
        write_tables(page.all_tables(), scratch / "tables")
        for path in stale:
            path.unlink(missing_ok=True)
        write_whole(out / MANIFEST, f"{_MARK}\n")
        for path in sorted(scratch.glob("*/*")):
            write_result(out / path.relative_to(scratch), path.read_bytes())
    write_result(out / "report.html", html)
    return out / "report.html"


def _earlier_report(out: Path) -> list[Path]:
    """Returns the files of an earlier report in `out`. Raises an error if other files would be overwritten."""
    if out.is_file():
        raise InputError(f"--out {out}: is a file; name a folder, or a file that ends in .html")
    lines = (out / MANIFEST).read_text(encoding="utf-8").splitlines() if (out / MANIFEST).exists() else []
    if lines[:1] != [_MARK] and any((out / name).exists() for name in (MANIFEST, "report.html", "plots", "tables")):
        raise InputError(f"{out}: holds results, or files by the same names as a report's; choose another --out")
    return [out / name for name in lines[1:] if out.resolve() in (out / name).resolve().parents]


def _check_plots(subject: Result | StudyResult, folders: list[Path], each_run: bool, choice: PlotChoice) -> None:
    if names := [name for name in choice.names if name != ALL]:
        runs = subject.results if each_run and isinstance(subject, StudyResult) else []
        known = dict.fromkeys(name for each in (subject, *runs) for name in plots_of(each))
        check_names(names, known, ", ".join(map(str, folders)))


def _page(subject: Result | StudyResult, sources: list[Result | StudyResult], commands: list[str], title: str) -> Page:
    return Page(
        title,
        runs=[subject] if isinstance(subject, Result) else subject.results,
        description=subject.scenario.get("description", ""),
        commands=commands,
        commands_place=f"In the folder where this report was made, {Path.cwd()}",
        scenarios={str(each.folder / "scenario.toml"): each.folder / "scenario.toml" for each in sources},
    )


def _fill(page: Page, subject: Result | StudyResult, folder: Path | None, each_run: bool, choice: PlotChoice) -> None:
    """Fills the page, and saves its plots under `folder` if there is one."""
    if isinstance(subject, Result):
        add_run(page, subject, diagnosis := diagnose(subject))
        add_plots(page, subject, diagnosis, folder and folder / "plots", choice)
        return
    add_comparison(page, subject, diagnose_missing=True)
    add_plots(page, subject, None, folder and folder / "plots", choice)
    runs, names = numbered_runs(subject)
    for number, run in runs.items() if each_run else ():
        own = folder and folder / f"run-{number}-{file_name(names[number])}"
        plots = plots_of(run, diagnose(run) if run.summary["counters"]["pfc_pauses"] else None)
        page.galleries[f"Run {number}: {names[number]}"] = draw_plots(plots, names[number], own, choice)


def _verdicts(sources: list[Result | StudyResult], names: list[str]) -> list[Finding]:
    """Returns the verdicts of those folders that `perf` judged against a log."""
    studies = {name: source for name, source in zip(names, sources, strict=True) if isinstance(source, StudyResult)}
    return [Finding(" ".join(own), runs=name) for name, study in studies.items() if (own := verdict_findings(study))]
