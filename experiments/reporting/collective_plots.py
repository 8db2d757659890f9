"""Plots of one run's collectives: their time in each iteration, or by size for those of a replayed trace."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from experiments.reporting.chart import Chart, Plot
from experiments.reporting.line_styles import NEUTRAL, distinguish, nth_style, style_of
from experiments.reporting.run_tables import collective_title
from experiments.reporting.style import LOG_NOTE, curve, legend, needs_log, row_chart, use_plain_log_ticks
from experiments.reporting.wording import named_traffic, rounded, time_unit
from experiments.results.figures import group_by
from experiments.results.files import Row
from experiments.results.reading import Result


def latency_name(collectives: list[Row]) -> str:
    return f"{collective_title(collectives).lower().replace('-', '')}-latency"


def collective_plots(result: Result) -> Iterator[Plot]:
    replays = {entry["name"] for entry in result.scenario.get("traffic", ()) if entry["kind"] == "trace"}
    if iterations := [row for row in result.collectives if row["traffic"] not in replays]:
        yield Plot(latency_name(iterations), partial(_latency, result, iterations))
    if replayed := [x for x in result.collectives if x["traffic"] in replays and x["size_bytes"] and x["time_ns"]]:
        yield Plot("collective-sizes", partial(_sizes, result, replayed))


def _latency(result: Result, collectives: list[Row]) -> Chart:
    groups = {f"{x} ({y})": rows for (x, y), rows in group_by(collectives, "traffic", "algorithm").items()}
    longest, title = max(row["time_ns"] for row in collectives), f"{collective_title(collectives)} latency"
    scale, unit = time_unit(longest)
    traffic = named_traffic([result], (row["traffic"] for row in collectives))
    ideals = [row for row in result.ideal_times if len(groups) == 1 and row["traffic"] == collectives[0]["traffic"]]
    best = {"ideal" if x["ideal_ns"] else "lower bound": (x["ideal_ns"] or x["bound_ns"]) / scale for x in ideals}
    times = {name: [row["time_ns"] / scale for row in rows] for name, rows in groups.items()}
    styles = distinguish({name: style_of(rows[0]["algorithm"]) for name, rows in groups.items()})
    is_log = needs_log([*best.values(), *(time for own in times.values() for time in own)])
    if all(len(own) == 1 for own in times.values()) and not is_log:  # one point makes no curve
        bars = {name: own[0] for name, own in times.items()} | best
        chart, places = row_chart(title, f"time ({unit})", [("", name) for name in bars])
        chart.axes.barh(places, list(bars.values()), 0.72, color=[styles.get(name, NEUTRAL).colour for name in bars])
        for place, time in zip(places, bars.values(), strict=True):
            chart.label_end(rounded(time), time, place)
        chart.data = [{"series": name, "iteration (number)": 0, f"time ({unit})": time} for name, time in bars.items()]
        chart.caption = f"The time of the one iteration of {traffic}, until the last rank holds the result."
    else:
        chart = Chart(title, "iteration (number)", f"time ({unit})", height=1.9)
        styles = {name: own.with_marker() for name, own in styles.items()}
        for name, rows in groups.items():
            curve(chart.axes, name, [row["iteration"] for row in rows], times[name], styles[name])
        for time in best.values():
            chart.axes.axhline(time, **NEUTRAL.line)
        legend(chart.axes, styles | dict.fromkeys(best, NEUTRAL))
        chart.axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if is_log:
            chart.axes.set_yscale("log")
            use_plain_log_ticks(chart.axes.yaxis)
        else:
            chart.axes.set_ylim(0, 1.1 * longest / scale or 1)
        chart.axes.grid(axis="y")
        chart.caption = f"The time of each iteration of {traffic}, until the last rank holds the result."
    chart.caption += "".join(f" The {name} is what the hardware could give it alone." for name in best)
    chart.caption += LOG_NOTE if is_log else ""
    return chart


def _sizes(result: Result, collectives: list[Row]) -> Chart:
    chart = Chart("Replayed collectives", "size (bytes)", "time (µs)")
    axes, styles = chart.axes, {}
    for number, ((kind, ranks), rows) in enumerate(group_by(collectives, "collective", "ranks").items()):
        by_size = sorted(group_by(rows, "size_bytes").items())
        times = [median(row["time_ns"] for row in own) / 1000 for _, own in by_size]
        styles[name := f"{kind}, {ranks} ranks"] = nth_style(number).with_marker()
        curve(axes, name, [size for (size,), _ in by_size], times, styles[name])
    axes.set(xscale="log", yscale="log")
    (small, large), (low, high) = axes.get_xlim(), axes.get_ylim()
    axes.set(xlim=(small / 3.2, large * 3.2), ylim=(low / 1.6, high * 1.6))  # a single point gets a tick too
    axes.xaxis.set(major_formatter=EngFormatter(unit="B"), minor_locator=NullLocator())
    use_plain_log_ticks(axes.yaxis)
    legend(axes, styles)
    axes.grid()
    traffic = named_traffic([result], (row["traffic"] for row in collectives))
    chart.caption = f"The median time of the collectives of {traffic}, by their kind and size, on logarithmic axes."
    return chart
