"""Plots what each priority sent and queued over time, at the port where they competed most."""

from collections.abc import Iterator
from functools import partial

from experiments.reporting.chart import Chart, Plot
from experiments.reporting.line_styles import LineStyle, nth_style
from experiments.reporting.queue_plots import port_name
from experiments.reporting.style import curve, legend
from experiments.reporting.wording import named_traffic, time_unit
from experiments.results.figures import group_by
from experiments.results.files import Row
from experiments.results.reading import Result


def priority_plots(result: Result) -> Iterator[Plot]:
    used = {row.get("priority") for row in result.connections} if result.priority_series else set()
    rows = [row for row in result.priority_series if row["priority"] in used]
    ports = [group_by(own, "priority") for own in group_by(rows, "node", "port").values()]
    for name, what, column, axis, divisor in (
        ("priority-rates", "Rate", "tx_Gbps", "rate on the wire (Gb/s)", 1),
        ("priority-queues", "Queue depth", "queue_bytes", "queue (kB)", 1000),
    ):
        totals = [sorted(sum(row[column] or 0 for row in own) for own in port.values()) for port in ports]
        # The port at which the second priority has most, and of those the one at which the first has.
        ranks = [(sum(each[:-1]), each[-1]) for each in totals]
        if ranks and max(ranks)[1]:
            series = {priority: own for (priority,), own in sorted(ports[ranks.index(max(ranks))].items())}
            yield Plot(name, partial(_draw, result, series, (what, column, axis), divisor))


def _draw(result: Result, series: dict[int, list[Row]], names: tuple[str, str, str], divisor: int) -> Chart:
    (what, column, axis), (scale, unit) = names, time_unit(result.summary["end_ns"])
    traffic = group_by(result.connections, "priority")
    entries = {priority: list(dict.fromkeys(str(row["traffic"]) for row in traffic[priority,])) for priority in series}
    styles: dict[str, LineStyle] = {}
    port = port_name(next(iter(series.values()))[0])
    chart = Chart(f"{what} by priority at {port}", f"time ({unit})", axis)
    for priority, rows in series.items():
        label = f"{priority}: {', '.join(entries[priority][:2])}{', ...' if entries[priority][2:] else ''}"
        styles[label] = nth_style(len(styles))
        times, values = [row["time_ns"] / scale for row in rows], [row[column] / divisor for row in rows]
        curve(chart.axes, label, times, values, styles[label])
    legend(chart.axes, styles)
    chart.axes.set(xlim=(0, result.summary["end_ns"] / scale or 1), ylim=(0, None))
    chart.axes.grid(axis="y")
    chart.caption = (
        f"{what} of each priority at the port {port}, where they competed most. "
        f"They carry {named_traffic([result], (name for own in entries.values() for name in own))}."
    )
    return chart
