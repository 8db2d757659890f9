"""The plots of a run, a study or a sweep, by name: as a Matplotlib figure, or saved for a report."""

from collections.abc import Collection
from functools import partial
from importlib import import_module
from pathlib import Path

from matplotlib.figure import Figure

from experiments.analysis.explain.diagnosis import Diagnosis
from experiments.reporting.chart import Plot, styled
from experiments.reporting.escaping import for_latex
from experiments.reporting.page import Picture
from experiments.reporting.perf_plots import sweep_plots
from experiments.reporting.perf_results import sweep_rows
from experiments.reporting.plot_choice import ALL, PlotChoice
from experiments.reporting.plot_files import render, save
from experiments.reporting.run_plots import run_plots
from experiments.reporting.study_plots import study_plots
from experiments.results.files import write_result
from experiments.results.reading import Result, StudyResult
from experiments.support.errors import InputError
from experiments.support.forks import call_all

_MAX_SVG = 400_000  # bytes: a larger one would slow the page


def plots_of(result: Result | StudyResult, diagnosis: Diagnosis | None = None) -> dict[str, Plot]:
    """Returns every plot that these results have, by name. The first that is drawn by default is the main one."""
    if isinstance(result, Result):
        return {plot.name: plot for plot in run_plots(result, diagnosis)}
    of_sweep = {plot.name: plot for plot in sweep_plots(result)} if sweep_rows(result) else {}
    return of_sweep | {x.name: Plot(x.name, x.draw, x.by_default and not of_sweep) for x in study_plots(result)}


def figure_of(result: Result | StudyResult, name: str | None = None, style: str = "screen") -> Figure:
    """Returns the plot of this name, or the report's main plot, as a figure that pyplot does not know of."""
    plots = plots_of(result)
    name = next((plot.name for plot in plots.values() if plot.by_default), "") if name is None else name
    check_names([name], plots, str(result.folder))
    with styled(style):
        return plots[name].draw().finish(result.folder.resolve().name)


def check_names(names: Collection[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            others = f"its plots are {', '.join(known)}" if known else "it has none, since no run is complete"
            raise InputError(f"{where}: has no plot named {name!r}; {others}")


def draw_plots(plots: dict[str, Plot], case: str, folder: Path | None, choice: PlotChoice) -> list[Picture]:
    """Draws the default plots and the chosen ones, saves them if there is a folder, and returns them for the page."""
    wanted = [plot for plot in plots.values() if plot.by_default]
    wanted += [x for x in plots.values() if not x.by_default and (x.name in choice.names or ALL in choice.names)]
    if choice.jobs > 1 and not choice.png_only:  # Matplotlib would import these in each process
        for kind in ("svg", "pdf"):
            import_module(f"matplotlib.backends.backend_{kind}")
    return call_all([partial(_draw, plot, case, folder, choice) for plot in wanted], choice.jobs)


def _draw(plot: Plot, case: str, folder: Path | None, choice: PlotChoice) -> Picture:
    with styled(choice.style):
        chart = plot.draw()
        figure = chart.finish(case)
        files = {} if folder is None else save(chart, folder / f"{plot.name}.png", choice.png_only)
        kind, content = "png", b""
        if not choice.png_only and len(svg := files.get("svg") or render(figure, "svg")) <= _MAX_SVG:
            kind, content = "svg+xml", svg
        content = content or files.get("png") or render(figure, "png")
    if folder is not None and not chart.style.has_titles:
        write_result(folder / f"{plot.name}.tex", _as_latex(plot.name, chart.caption))
    return Picture(plot.name, f"{chart.title}: {case}", chart.caption, kind, content, chart.style.width)


def _as_latex(name: str, caption: str) -> str:
    lines = [
        r"% Needs \usepackage{graphicx}, and this folder in \graphicspath",
        r"\begin{figure}",
        r"\centering",
        rf"\includegraphics{{{name}.pdf}}",
        rf"\caption{{{for_latex(caption)}}}",
        rf"\label{{fig:{name}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"
