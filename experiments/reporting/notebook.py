"""Shows results and their figures in Jupyter."""

from functools import partial

from matplotlib.figure import Figure

from experiments.reporting import repeats
from experiments.reporting.chart import STYLES, styled
from experiments.reporting.findings import findings_of
from experiments.reporting.page import TEMPLATES, Page
from experiments.reporting.plot_choice import PlotChoice
from experiments.reporting.plot_files import render
from experiments.reporting.plots import draw_plots, figure_of, plots_of
from experiments.reporting.report import add_comparison, add_run
from experiments.results.reading import Result, StudyResult
from experiments.support.errors import InputError, suggest

_MAX_ROWS = 24
_MAX_FINDINGS = 5


def shown_figure(result: Result | StudyResult, name: str | None, style: str) -> Figure:
    """Returns a plot that a notebook shows whether or not pyplot is in use there."""
    if style not in STYLES:
        raise InputError(f"unknown style {style!r}; {suggest(style, STYLES)}")
    figure = figure_of(result, name, style)
    with styled(style):
        figure.draw_without_rendering()  # ticks are made at the first drawing, and take their style then
    vars(figure)["_repr_png_"] = partial(_png, figure, style)
    return figure


def _png(figure: Figure, style: str) -> bytes:
    with styled(style):
        return render(figure, "png")


def summary_html(result: Result | StudyResult) -> str:
    """Returns the top of the report: the answer, the main plot and table, and the findings that were saved."""
    runs = [result] if isinstance(result, Result) else result.results
    page = Page(result.folder.resolve().name, runs, commands=[], commands_place="", scenarios={})
    if isinstance(result, Result):
        add_run(page, result, None)
        page.findings = repeats.of_run(findings_of(result, diagnose_missing=False))
    else:
        add_comparison(page, result, diagnose_missing=False)
    plots = plots_of(result)
    main = dict([(name, plot) for name, plot in plots.items() if plot.by_default][:1])
    page.pictures = draw_plots(main, page.title, None, PlotChoice(png_only=True))
    return TEMPLATES.get_template("notebook.html").render(
        page=page, result=result, plots=list(plots), max_rows=_MAX_ROWS, max_findings=_MAX_FINDINGS
    )
