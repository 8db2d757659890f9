"""Plots queue pairs over time: a line for each of a few, or the mean and range of many. Each run gets a panel."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from statistics import fmean, median

from matplotlib.axes import Axes

from experiments.reporting.chart import Chart, Plot
from experiments.reporting.escaping import shorten
from experiments.reporting.line_styles import LineStyle, colour, nth_style, style_of, traffic_styles
from experiments.reporting.style import (
    LOG_NOTE,
    band,
    curve,
    label_empty,
    legend,
    needs_log,
    panel_height,
    use_log_from_zero,
)
from experiments.reporting.wording import background, named_traffic, time_unit
from experiments.results.figures import grouped
from experiments.results.files import file_name
from experiments.results.reading import Result

Points = dict[float, float]  # values by nanosecond
Series = dict[tuple[str, str], Points]  # by traffic entry and the queue pair's name

_MAX_LINES = 8
_MAX_LINES_IN_PANEL = 6
_RATE_POINTS = 128
_UNITS_BY_ENDING = {"ns": "ns", "us": "µs", "ms": "ms", "bytes": "bytes", "bps": "b/s", "gbps": "Gb/s"}
_UNITS = {"alpha": "0 to 1", "utilisation": "1 is a full link", "gradient": "per minimum RTT", "cwnd": "packets"}


def draw_rates(runs: Mapping[str, Result]) -> Chart:
    """Draws the sending rates. A single run has the name ""."""
    read = {name: _read(result, "series/senders.csv", "tx_Gbps") for name, result in runs.items()}
    read = {name: {key: x for key, x in own.items() if any(x.values())} for name, own in read.items()}
    step_ns, are_few = max(run.summary["end_ns"] for run in runs.values()) / _RATE_POINTS, _are_few(read)
    rates = {
        name: {key: _averaged(points, step_ns, are_few) for key, points in own.items()} for name, own in read.items()
    }
    return _draw(runs, "Sending rate", "rate on the wire (Gb/s)", rates, is_rate=True)


def controller_plots(runs: Mapping[str, Result], by_default: bool) -> Iterator[Plot]:
    """Yields a plot of the window, and one of each variable that a controller names, of the runs that have it."""
    with_window = {
        x: run for x, run in runs.items() if any(w for (w,) in run.cells("series/senders.csv", "window_bytes"))
    }
    if with_window:
        yield Plot("window", partial(_draw_windows, with_window), by_default)
    owners: dict[str, dict[str, Result]] = {}
    for name, result in runs.items():
        for (variable,) in result.cells("series/controllers.csv", "variable"):
            owners.setdefault(variable, {})[name] = result
    for variable, own in owners.items():
        yield Plot(f"controller-{file_name(variable)}", partial(_draw_variable, own, variable), by_default)


def _draw_windows(runs: Mapping[str, Result]) -> Chart:
    windows = {name: _read(result, "series/senders.csv", "window_bytes", 1000) for name, result in runs.items()}
    return _draw(runs, "Window", "window (kB)", windows)


def _draw_variable(runs: Mapping[str, Result], variable: str) -> Chart:
    unit = _UNITS.get(variable) or _UNITS_BY_ENDING.get(variable.rpartition("_")[2].lower(), "the controller's unit")
    values = {name: _read(result, "series/controllers.csv", "value", 1, variable) for name, result in runs.items()}
    return _draw(runs, f"The controller's {shorten(variable)}", f"{shorten(variable)} ({unit})", values)


def _read(result: Result, file: str, column: str, divisor: float = 1, variable: str | None = None) -> Series:
    by_number: dict[tuple[str, ...], Points] = {}
    columns = "time_ns", column, "variable" if variable else column, "traffic", "src", "dst", "qp"
    for time, value, own, *queue_pair in result.cells(file, *columns):
        if value and variable in (None, own):
            by_number.setdefault(tuple(queue_pair), {})[float(time)] = float(value) / divisor
    series: Series = {}
    for (traffic, src, dst, number), points in by_number.items():
        series[traffic, f"{src} → {dst}" + (f", QP {number}" if (traffic, f"{src} → {dst}") in series else "")] = points
    return series


def _are_few(series: dict[str, Series]) -> bool:
    """Returns whether each queue pair can have a line of its own."""
    pairs = {key for own in series.values() for key in own}
    return len(pairs) <= (_MAX_LINES if len(series) == 1 else _MAX_LINES_IN_PANEL)


def _averaged(points: Points, step_ns: float, from_its_start: bool) -> Points:
    """Averages a rate over wider steps while the sender is active, since one sample holds only a few packets.

    Rates that are to be averaged with each other need the same steps, which then begin at time zero.
    """
    times = [0.0, *points]
    step = max(round(step_ns / times[1]), min(4, len(points) // 16), 1)
    idle = next((number for number, rate in enumerate(points.values()) if rate), 0) if from_its_start else 0
    means = {times[idle]: 0.0} if idle else {}
    for first in range(idle, len(points), step):
        last = min(first + step, len(points))
        sent = sum(points[times[n + 1]] * (times[n + 1] - times[n]) for n in range(first, last))
        means[times[last]] = sent / (times[last] - times[first])
    steps = [(0.0, next(iter(means.values()))), *means.items()]
    active = [number for number, (_, rate) in enumerate(steps) if rate]
    return dict(steps[max(0, active[0] - 1) : active[-1] + 2]) if active else {}


def _draw(
    runs: Mapping[str, Result], title: str, y_label: str, series: dict[str, Series], is_rate: bool = False
) -> Chart:
    by_entry = grouped(dict.fromkeys(key for own in series.values() for key in own), lambda key: key[0])
    entries, pairs = list(by_entry), [key for own in by_entry.values() for key in own]
    subject, traffic = (
        title if title.startswith("The ") else f"The {title.lower()}",
        named_traffic(runs.values(), entries),
    )
    if _are_few(series):
        labels = {key: f"{key[1]}, {key[0]}" if len(entries) > 1 else key[1] for key in pairs}
        styles = {label: nth_style(number) for number, label in enumerate(labels.values())}
        if len(entries) > 2:  # what differs is then the entry, and its queue pairs share a colour
            styles = {x: replace(styles[x], colour=colour(entries.index(entry))) for (entry, _), x in labels.items()}
        caption = f"{subject} of each queue pair of {traffic}."
    else:
        labels = {key: key[0] if len(entries) <= _MAX_LINES else "all traffic" for key in pairs}
        styles = _entry_styles(runs, list(dict.fromkeys(labels.values())))
        caption = f"{subject} of the queue pairs of {traffic}. A line is their mean, shaded from lowest to highest."
        if cut := [len(own) for name, own in series.items() if len(own) >= runs[name].scenario["series"]["senders"]]:
            caption += f" Only the first {cut[0]} queue pairs were recorded."
    styles = {name: replace(own, width=1.1) for name, own in styles.items()} if len(runs) > 1 else styles
    end_ns = max(result.summary["end_ns"] for result in runs.values())
    scale, unit = time_unit(end_ns)
    chart = Chart(title, f"time ({unit})", y_label, panel_height(len(runs)), list(runs))
    every = [list(points.values()) for own in series.values() for points in own.values()]
    low, high = min([0, *map(min, every)]), max([0, *map(max, every)])
    typical = [median(values) for values in every]
    # Rates add up to a link's, and a share to 1, which only a linear axis shows.
    is_log = not is_rate and low == 0 and high > 1 and needs_log(typical)
    for axes, (run, own) in zip(chart.panels, series.items(), strict=True):
        for label, style in styles.items():
            if members := [points for key, points in own.items() if labels[key] == label]:
                _line(axes, f"{run}: {label}" if run else label, members, scale, style, is_rate)
        if not own:
            label_empty(axes, "Nothing was sent")
        axes.set(xlim=(0, end_ns / scale or 1), ylim=(1.06 * low, 1.06 * high or 1))
        if is_log:
            use_log_from_zero(axes, max(high / 10**6, min(filter(None, typical))), 1.3 * high)
        axes.grid(axis="y")
    repeating = background(runs.values())
    legend(chart.axes, {f"{x} (background)" if x in repeating else x: style for x, style in styles.items()})
    chart.caption = caption + (LOG_NOTE if is_log else "") if pairs else "No queue pair sent anything."
    return chart


def _entry_styles(runs: Mapping[str, Result], names: list[str]) -> dict[str, LineStyle]:
    if len(runs) > 1:  # an entry's algorithm and controller may differ between the panels
        return {name: nth_style(number) for number, name in enumerate(names)}
    (result,) = runs.values()
    return {name: traffic_styles(result).get(name, style_of(result.scenario["cc"]["name"])) for name in names}


def _line(axes: Axes, name: str, members: list[Points], scale: int, style: LineStyle, steps: bool) -> None:
    times = sorted({time for points in members for time in points})
    values = [[points[time] for points in members if time in points] for time in times]
    xs = [time / scale for time in times]
    if len(members) > 1:
        edges = {f"{name}, lowest": list(map(min, values)), f"{name}, highest": list(map(max, values))}
        band(axes, xs, edges, style, step="pre" if steps else None)
    curve(axes, name, xs, list(map(fmean, values)), style, drawstyle="steps-pre" if steps else "default")
