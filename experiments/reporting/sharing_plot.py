"""Plots what training and READs on one fabric cost each other: each run's step time against its READs' p99."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from experiments.reporting.chart import Chart, Plot
from experiments.reporting.line_styles import NEUTRAL, LineStyle, colour
from experiments.reporting.study_tables import complete_runs, naming_columns, results_by_folder
from experiments.reporting.style import legend, line_of
from experiments.reporting.tails import tail_name
from experiments.reporting.wording import named_traffic, time_unit
from experiments.results.figures import percentile, significant
from experiments.results.files import Row
from experiments.results.reading import Result, StudyResult

_MARKERS = "osD^vP"
_READS_ALONE = LineStyle(NEUTRAL.colour, (1, 1.5))


def sharing_plots(study: StudyResult) -> Iterator[Plot]:
    results = results_by_folder(study)
    runs = {
        name: [results[row["folder"]] for row in rows]
        for name, rows in complete_runs(study.runs, naming_columns(study)).items()
    }
    if any(result.steps and _reads(result) for own in runs.values() for result in own):
        yield Plot("step-time-against-reads", partial(_draw, runs))


def _draw(runs: dict[str, list[Result]]) -> Chart:
    """Draws a point for each combination that has both. One that has only steps, or only READs, is a line."""
    results = [result for own in runs.values() for result in own]
    figures = {name: (_mean(list(map(_read_p99, own))), _mean(list(map(_step, own)))) for name, own in runs.items()}
    points = [(read, step) for read, step in figures.values() if read and step]
    (x_unit, x_name), (y_unit, y_name) = (time_unit(max(values)) for values in zip(*points, strict=True))
    tail = tail_name(len(reads) for reads in map(_reads, results) if reads)
    x_label, y_label = f"{tail} completion time of the READs ({x_name})", f"mean step time ({y_name})"
    chart = Chart("Step time against the READs' tail", x_label, y_label)
    chart.data = [
        {"run": name, "seeds": len(runs[name])}
        | {x_label: significant(read and read / x_unit), y_label: significant(step and step / y_unit)}
        for name, (read, step) in figures.items()
        if read or step
    ]
    axes, keys = chart.axes, dict[str, LineStyle]()
    for row in chart.data:
        x, y = row[x_label], row[y_label]
        if x and y:
            number = sum(bool(style.marker) for style in keys.values())
            style = LineStyle(colour(number), marker=_MARKERS[number % len(_MARKERS)], width=0)
            axes.plot([x], [y], **style.line, markersize=8 * chart.style.scale)
        elif x:
            axes.axvline(x, **line_of(style := _READS_ALONE))
        else:
            axes.axhline(y, **line_of(style := NEUTRAL))
        keys[row["run"]] = style
    axes.margins(0.1)
    axes.set_xlim(left=0)
    axes.grid()
    legend(axes, keys)
    jobs = named_traffic(results, (row["traffic"] for result in results for row in result.steps))
    reads = named_traffic(results, (row["traffic"] for result in results for row in _reads(result)))
    chart.caption = (
        f"The mean step of {jobs} against the {tail} time of the READs of {reads}. Lower and further left is better. "
        "A run that has only one of them is a line."
    )
    return chart


def _reads(result: Result) -> list[Row]:
    names = {entry["name"] for entry in result.scenario.get("traffic", ()) if entry.get("operation") == "read"}
    return [row for row in result.flows if row["traffic"] in names and row["fct_ns"] is not None] if names else []


def _read_p99(result: Result) -> float | None:
    times = [row["fct_ns"] for row in _reads(result)]
    return percentile(times, 99) if times else None


def _step(result: Result) -> float | None:
    return _mean([row["time_ns"] for row in result.steps])


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
