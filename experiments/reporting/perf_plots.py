"""Plots a sweep's bus bandwidth and latency by size, together with those of an nccl-tests log."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from experiments.reporting.chart import Chart, Plot
from experiments.reporting.line_styles import LineStyle, style_of
from experiments.reporting.perf_results import sweep_rows, verdict_of
from experiments.reporting.style import curve, legend, use_plain_log_ticks
from experiments.results.reading import StudyResult
from protocols.units import SIZE

_PLOTS = (("bus bandwidth", "busbw_GBps", "bus bandwidth (GB/s)"), ("latency", "time_us", "time (µs)"))


def sweep_plots(study: StudyResult) -> Iterator[Plot]:
    for name, column, axis in _PLOTS:
        yield Plot(f"{name.replace(' ', '-')}-by-size", partial(_draw, study, name, column, axis))


def _draw(study: StudyResult, name: str, column: str, axis: str) -> Chart:
    rows, entry = sweep_rows(study), study.scenario["traffic"][0]
    logged = [
        row | {"time_us": row["log_time_us"], "busbw_GBps": row["log_busbw_GBps"]} for row in rows if row["log_time_us"]
    ]
    cause = {each["size_bytes"]: each["time_us"] for each in verdict_of(study).get("best_fit", ())}
    fitted = [
        row | {"time_us": time, "busbw_GBps": row["busbw_GBps"] * row["time_us"] / time}
        for row in rows
        if (time := cause.get(row["size_bytes"]))
    ]
    curves = {
        "Fabriclab": (rows, replace(style_of(entry["algorithm"]), marker="o")),
        "the log": (logged, LineStyle("#0072B2", marker="x", width=0.8)),
        "the best-fitting cause": (fitted, LineStyle("#d55e00", marker="s", width=0.8)),
    }
    chart = Chart(f"{name.capitalize()} by size", "size (bytes)", axis)
    axes = chart.axes
    for label, (own, style) in curves.items():
        if own:
            curve(axes, label, [row["size_bytes"] for row in own], [row[column] for row in own], style, markevery=1)
    if logged:
        legend(axes, {label: style for label, (own, style) in curves.items() if own})
    axes.set_xscale("log", base=2)
    axes.xaxis.set(major_locator=LogLocator(2, numticks=round(2 + chart.style.width)), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: SIZE.format(int(size))))
    if column == "time_us":
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.set_ylim(low / 1.6, high * 1.6)  # a flat curve gets a tick too
        use_plain_log_ticks(axes.yaxis)
    else:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.grid()
    chart.caption = f"The {name} of {entry['kind']} at each size, alone on the fabric"
    chart.caption += ", beside that in the log of nccl-tests." if logged else "."
    return chart
