"""Plots queue depths with their thresholds, and pauses, over time. Of several runs, each gets a panel."""

from collections.abc import Mapping
from dataclasses import replace
from math import isclose
from statistics import fmean

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from experiments.analysis.explain.wording import counted, first_few
from experiments.reporting.chart import Chart
from experiments.reporting.line_styles import LineStyle, nth_style
from experiments.reporting.style import (
    LOG_NOTE,
    curve,
    label_empty,
    legend,
    name_rows,
    needs_log,
    panel_height,
    use_log_from_zero,
)
from experiments.reporting.wording import named_traffic, time_unit
from experiments.results.files import Row
from experiments.results.reading import Result

PortSeries = tuple[Row, list[float], list[float]]  # a row of ports.csv, times and values

_MAX_QUEUES = 5
_MAX_PAUSED_PORTS = 12
_MAX_PAUSED_ROWS = 36  # of all panels together
_VISIBLE = 0.02  # of the fullest port's peak: a shorter queue would only thicken the axis
_FEW_PACKETS = 16_000  # bytes: a comparison gives no panel to a run whose queues stayed shorter
_THRESHOLDS = {"kmin_bytes": "Kmin", "kmax_bytes": "Kmax", "xoff_bytes": "XOFF"}
_THRESHOLD = LineStyle("#444444", (5, 4), width=0.6)
_MAX_THRESHOLD_RATIO = 3  # a threshold more times than this above the queue would flatten the curves
_ABOUT_THRESHOLDS = (
    " The switch marks packets from Kmin, and all of them from Kmax. XOFF limits what one ingress port holds, so a "
    "queue that several feed can pass it."
)


def port_name(port: Row) -> str:
    return f"{port['node']} → {port['peer']}"


def top_series(result: Result, measure: str, column: str, count: int) -> list[PortSeries]:
    """Returns the ports with the most of `measure`, with their series. It parses only their rows, for speed."""
    ports = sorted((port for port in result.ports if port[measure]), key=lambda port: -port[measure])[:count]
    found: dict[tuple[str, str], PortSeries] = {(port["node"], str(port["port"])): (port, [], []) for port in ports}
    for time, node, number, value in result.cells("series/ports.csv", "time_ns", "node", "port", column):
        if series := found.get((node, number)):
            series[1].append(float(time))
            series[2].append(float(value))
    return [series for series in found.values() if series[1]]


def _port_names(ports: list[PortSeries]) -> list[str]:
    """Returns the ports' names, with the port's number where links are parallel."""
    names = [port_name(port) for port, _, _ in ports]
    return [f"{x}, port {own[0]['port']}" if names.count(x) > 1 else x for x, own in zip(names, ports, strict=True)]


def draw_queues(result: Result) -> Chart:
    fullest = top_series(result, "peak_queue_bytes", "queue_bytes", _MAX_QUEUES)
    queues = [each for each in fullest if each[0]["peak_queue_bytes"] >= _VISIBLE * fullest[0][0]["peak_queue_bytes"]]
    names = _port_names(queues)
    styles = {name: replace(nth_style(number), width=0.9 if number else 1.4) for number, name in enumerate(names)}
    ports = f"{len(queues)} fullest switch ports" if queues[1:] else "fullest switch port"
    caption = f"The queue at the {ports}, under {named_traffic([result])}."
    caption += f" The thresholds are those of {names[0]}." if queues[1:] else ""
    chart = _draw({"": dict(zip(names, queues, strict=True))}, styles, result.summary["end_ns"], caption)
    legend(chart.axes, styles)
    return chart


def compare_queues(runs: Mapping[str, Result], styles: Mapping[str, LineStyle]) -> Chart:
    panels: dict[str, dict[str, PortSeries]] = {}
    calm = [name for name, result in runs.items() if result.summary["peak_queue_bytes"] < _FEW_PACKETS]
    calm = calm if len(calm) < len(runs) else []
    for name, result in (each for each in runs.items() if each[0] not in calm):
        fullest = top_series(result, "peak_queue_bytes", "queue_bytes", 1)
        panels |= {f"{name}: {port_name(fullest[0][0])}": {name: fullest[0]}} if fullest else {name: {}}
    solid = {name: LineStyle(styles[name].colour, width=1.1) for name in runs}
    caption = f"The queue at each run's fullest switch port, under {named_traffic(runs.values())}."
    if calm:
        names = first_few((f'"{name}"' for name in calm), 3)
        caption += (
            f" No queue reached {_FEW_PACKETS // 1000} kB in {names}, which {'have' if calm[1:] else 'has'} no panel."
        )
    return _draw(panels, solid, max(result.summary["end_ns"] for result in runs.values()), caption)


def _draw(panels: dict[str, dict[str, PortSeries]], styles: dict[str, LineStyle], end_ns: float, caption: str) -> Chart:
    """Draws each panel's queues, and the thresholds of its first."""
    scale, unit = time_unit(end_ns)
    end = end_ns / scale or 1
    chart = Chart("Queue depth", f"time ({unit})", "queue (kB)", panel_height(len(panels)), list(panels))
    series = [depths for queues in panels.values() for _, _, depths in queues.values()]
    highest, typical = max(map(max, series), default=0) / 1000, [fmean(depths) / 1000 for depths in series]
    levels = [_levels(next(iter(queues.values()))[0]) if queues else {} for queues in panels.values()]
    in_view = [level for own in levels for level in own.values() if level <= _MAX_THRESHOLD_RATIO * highest]
    top = 1.06 * max([highest, *in_view]) or 1
    is_log = len(panels) > 1 and 1000 * highest >= _FEW_PACKETS and needs_log(typical)
    for place, (axes, queues) in enumerate(zip(chart.panels, panels.values(), strict=True)):
        for number, (name, (_, times, depths)) in enumerate(queues.items()):
            xs, ys = [min(time / scale, end) for time in (0, *times)], [depth / 1000 for depth in (0, *depths)]
            curve(axes, name, xs, ys, styles[name], zorder=4 - number / len(queues), clip_on=False)
        if not queues:
            label_empty(axes, "No packet waited in a queue")
        axes.set(xlim=(0, end), ylim=(0, top))
        if is_log:
            use_log_from_zero(axes, max(1, min(typical)), 1.3 * top)
        _thresholds(chart, axes, levels[place], with_labels=not (place and _alike(levels[place], levels[place - 1])))
    chart.caption = caption + (_ABOUT_THRESHOLDS if in_view else "") + (LOG_NOTE if is_log else "")
    if any(level > top for own in levels for level in own.values()):
        chart.caption += " A threshold with an arrow lies above the plot."
    return chart


def _levels(port: Row) -> dict[str, float]:
    return {name: port[key] / 1000 for key, name in _THRESHOLDS.items() if port[key] is not None}


def _alike(first: dict[str, float], second: dict[str, float]) -> bool:
    """Allows for dynamic thresholds, which differ a little with each switch's headroom."""
    return first.keys() == second.keys() and all(isclose(first[key], second[key], rel_tol=0.02) for key in first)


def _thresholds(chart: Chart, axes: Axes, levels: dict[str, float], with_labels: bool) -> None:
    top = float(axes.get_ylim()[1])
    for name, level in levels.items():
        if level <= top:
            curve(axes, name, axes.get_xlim(), [level] * 2, _THRESHOLD, zorder=2)
        if with_labels:
            size = f"{level:,.0f} kB" if level >= 10 else f"{level:g} kB"
            chart.label_level(axes, f"{name} {size} ↑" if level > top else f"{name} {size}", min(level, top))


def draw_pauses(runs: Mapping[str, Result], end_ns: float) -> Chart:
    """Shades when the most paused ports were paused. A single run has the name ""."""
    most = min(_MAX_PAUSED_PORTS, _MAX_PAUSED_ROWS // len(runs))
    paused = {name: top_series(result, "paused_ns", "paused_fraction", most) for name, result in runs.items()}
    scale, unit = time_unit(end_ns)
    chart = Chart("PFC pauses", f"time ({unit})", "", panels=list(runs))
    chart.heights = [
        max(1.5, len(ports)) * chart.style.line * (1 if runs.keys() - {""} else 1.3) for ports in paused.values()
    ]
    chart.data = []
    shades = colormaps["Oranges"].with_extremes(under="white")
    for axes, (run, ports) in zip(chart.panels, paused.items(), strict=True):
        names = _port_names(ports)
        chart.data += [
            {"series": f"{run}: {name}" if run else name, f"time ({unit})": time / scale, "time paused (%)": percent}
            for name, (_, times, shares) in zip(names, ports, strict=True)
            for time, percent in zip(times, (round(100 * share, 4) for share in shares), strict=True)
        ]
        if ports:
            edges, rows = [time / scale for time in (0, *ports[0][1])], [n - 0.5 for n in range(len(ports) + 1)]
            # Even a short pause gets a visible shade.
            darkness = [[0.15 + 0.85 * share if share else -1 for share in shares] for _, _, shares in ports]
            axes.pcolorfast(edges, rows, darkness, cmap=shades, vmin=0, vmax=1)
            name_rows(axes, names)
        else:
            label_empty(axes, "No port was paused")
            axes.set_yticks([])
        axes.set_xlim(0, end_ns / scale or 1)
    keys = {"paused briefly": 0.15, "half the time": 0.575, "throughout": 1.0}
    legend(chart.axes, {label: LineStyle(to_hex(shades(darkness)), hatch="") for label, darkness in keys.items()})
    count = max(sum(bool(port["paused_ns"]) for port in result.ports) for result in runs.values())
    which = f"the {counted(most, 'most paused port')}" if count > most else "each port"
    chart.caption = (
        f"When {which} could not send, under {named_traffic(runs.values())}. "
        "In a row named A → B, it is B that pauses A, and a darker shade is a larger share of the time."
    )
    return chart
