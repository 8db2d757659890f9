"""Plots one figure of each run of a comparison as a bar, averaged over seeds."""

from dataclasses import dataclass
from statistics import fmean

from experiments.reporting.chart import Chart
from experiments.reporting.line_styles import LineStyle, colour
from experiments.reporting.study_styles import StudyStyles
from experiments.reporting.study_tables import complete_runs, run_name
from experiments.reporting.style import LOG_NOTE, legend, line_of, needs_log, row_chart, use_plain_log_ticks
from experiments.reporting.tables import Column
from experiments.reporting.tails import MIN_FOR_P99, tail_name
from experiments.reporting.wording import rounded
from experiments.results.figures import significant
from experiments.results.files import Row
from experiments.results.intervals import half_width

INTERVAL = LineStyle("#000000", marker="|")
INTERVAL_NAME = "95% interval over seeds"

_MAX_BARS = 32  # fill a page
_TAIL = LineStyle("#000000", (1, 2), "d", width=0.9)
_OF_TIMES = "Jain's index of ideal over actual time (1 is fair)"
_OF_RATES = "Jain's index of the rates while the flows compete"


@dataclass(frozen=True)
class Bars:
    title: str
    caption: str
    axis: str
    column: str
    tail_column: str | None = None  # a p99 by nearest rank, which is the worst value of a small sample
    tail_of: str = ""  # what the sample consists of
    divisor: float = 1


def row_names(groups: dict[str, list[Row]], columns: list[Column]) -> list[tuple[str, str]]:
    """Returns each run's heading, from all columns but the last, and its name under that heading."""
    names = [(run_name(rows[0], columns[:-1]), run_name(rows[0], columns[-1:])) for rows in groups.values()]
    return [own if own[1] else ("", name) for name, own in zip(groups, names, strict=True)]


def _figures(bars: Bars, name: str, rows: list[Row]) -> Row:
    values = [row[bars.column] / bars.divisor for row in rows]
    figures = {bars.axis: fmean(values), "ci95": half_width(values)}
    if bars.tail_column:
        tails = [row[bars.tail_column] / bars.divisor for row in rows]
        figures |= {"p99": fmean(tails), "p99_ci95": half_width(tails)}
        figures |= {"worst": fmean(row["worst"] / bars.divisor for row in rows)}
        figures |= {f"{bars.tail_of}s": fmean(row["samples"] for row in rows)}
    return {"run": name, "seeds": len(rows)} | {key: significant(value) for key, value in figures.items()}


def draw_bars(bars: Bars, rows: list[Row], columns: list[Column], styles: StudyStyles) -> Chart:
    groups = complete_runs([row for row in rows if row.get(bars.column) is not None], columns)
    data = shown = [_figures(bars, name, own) for name, own in groups.items()]
    caption, half = bars.caption, _MAX_BARS // 2
    if len(data) > _MAX_BARS:
        ranked = sorted(data, key=lambda row: row[bars.axis])
        shown, caption = (
            ranked[:half] + ranked[-half:],
            f"{caption} These are the lowest and highest {half} of {len(data)}.",
        )
    names = row_names({row["run"]: groups[row["run"]] for row in shown}, columns if shown is data else [])
    counts = [row["samples"] for own in groups.values() for row in own] if bars.tail_column else [1]
    tail = tail_name(counts) if max(counts) > 1 else ""
    chart, places = row_chart(bars.title, bars.axis, names)
    axes, values = chart.axes, [row[bars.axis] for row in shown]
    shades = [styles.of(groups[row["run"]][0]).colour for row in shown]
    if is_log := needs_log(values):  # a bar's length means nothing there
        axes.set_xscale("log")
        axes.set_xlim(least := min(filter(None, values)) / 2, 1.1 * max(values))
        use_plain_log_ticks(axes.xaxis)
        axes.hlines(places, least, [max(least, value) for value in values], colors="#cccccc", linewidth=0.7)
        axes.scatter(values, places, 50 * chart.style.scale**2, shades, zorder=3)
    else:
        least = 0
        axes.barh(places, values, 0.74, color=shades)
        axes.set_xlim(0, max(values) or 1)
    for place, row, value in zip(places, shown, values, strict=True):
        spread, end = row["ci95"] or 0, row["p99"] if tail else value
        text = rounded(value)
        if end > 1.005 * value:
            axes.plot([value, end], [place, place], **line_of(_TAIL), markevery=[1])
            text += f" ({rounded(end)})"
        if row["seeds"] > 1:
            axes.plot([value - spread, value + spread], [place, place], **line_of(INTERVAL), markersize=7)
        chart.label_end(text, max(value + spread, end, least), place)
    keys = styles.areas(groups)
    named = {word for row in names for text in row for word in (text, *text.split(", "))}
    keys = keys if 1 < len(keys) < len(groups) and len(keys) <= 8 and keys.keys() - named else {}
    if tail and any(row["p99"] > 1.005 * row[bars.axis] for row in shown):
        of_all = f"{tail} of {counts[0]:,} {bars.tail_of}s" if len(set(counts)) == 1 else f"{tail} {bars.tail_of}"
        keys[of_all] = _TAIL
        caption += f" The diamond and the number in brackets are the {of_all}."
        if min(counts) < MIN_FOR_P99 <= max(counts):
            caption += f" It is the worst where there are fewer than {MIN_FOR_P99}."
    if any(row["seeds"] > 1 for row in data):
        keys[INTERVAL_NAME] = INTERVAL
        caption += " All are means over the seeds."
    legend(axes, keys)
    chart.caption, chart.data = caption + (LOG_NOTE if is_log else ""), data
    return chart


def draw_fairness(rows: list[Row], columns: list[Column], traffic: str, is_one_entry: bool) -> Chart:
    """Draws fairness as points, since values near 1 would give bars of one length."""
    groups = complete_runs([row for row in rows if row["jain_fairness"]], columns)
    data: list[Row] = []
    for name, own in groups.items():
        rates = [row["competing_fairness"] for row in own if row["competing_fairness"] is not None]
        of_rates = {_OF_RATES: fmean(rates) if rates else None, "its ci95": half_width(rates)}
        data.append(_figures(Bars("", "", _OF_TIMES, "jain_fairness"), name, own) | of_rates)
    shown = data if len(data) <= _MAX_BARS else sorted(data, key=lambda x: x[_OF_RATES] or x[_OF_TIMES])[:_MAX_BARS]
    names = row_names({row["run"]: groups[row["run"]] for row in shown}, columns if shown is data else [])
    chart, places = row_chart("Fairness between flows", "Jain's index (1 is fair)", names)
    kinds = {
        "of the rates while the flows compete": (_OF_RATES, LineStyle(colour(0), marker="o", width=0)),
        "of the completion times": (_OF_TIMES, LineStyle(colour(1), marker="x", width=0)),
    }
    kinds = {label: own for label, own in kinds.items() if any(row[own[0]] for row in shown)}
    if len(kinds) > 1 and not is_one_entry:  # the times of unlike entries, on unlike paths, need not be even
        kinds.popitem()
    for key, style in kinds.values():
        points = [(row[key], place) for row, place in zip(shown, places, strict=True) if row[key]]
        chart.axes.plot(*zip(*points, strict=True), **style.line, markersize=7 * chart.style.scale)
    lowest = min(row[key] for row in shown for key, _ in kinds.values() if row[key])
    room = max(1 - lowest, 0.02)
    chart.axes.set_xlim(1 - 1.1 * room, 1 + 0.03 * room)
    legend(chart.axes, {label: style for label, (_, style) in kinds.items()})
    chart.data = data
    chart.caption = f"How evenly the flows of {traffic} shared the network. The axis does not begin at zero."
    if any(row[_OF_RATES] for row in shown):
        chart.caption += " The rates are those of the long flows at the busiest link that they share."
    if shown is not data:
        chart.caption += f" These are the {_MAX_BARS} least fair of {len(data)} runs."
    return chart
