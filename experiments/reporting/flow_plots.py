"""Plots of flow completion times, for a run's traffic entries or a study's runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, NullLocator

from experiments.reporting.chart import Chart, Plot
from experiments.reporting.line_styles import LineStyle
from experiments.reporting.style import band, curve, legend, use_plain_log_ticks
from experiments.reporting.tails import MIN_FOR_P95, MIN_FOR_P99, tail_name
from experiments.reporting.wording import background, named_traffic, time_unit
from experiments.results.figures import group_by, percentile, slowdown_by_size
from experiments.results.files import Row
from experiments.results.intervals import half_width
from experiments.results.reading import Result

Groups = dict[str, list[list[Row]]]  # for each line, the flows of each seed

MIN_FLOWS = 8  # fewer make a poor distribution, which is drawn only on request

_MAX_PANELS = 4
_MARKERS = {"median": "o", "p95": "s", "p99": "^"}
_SHADED = " Lines are means over the seeds, and bands their 95% confidence intervals."


def flow_plots(
    groups: Groups, styles: Mapping[str, LineStyle], results: Sequence[Result], by_entry: bool
) -> Iterator[Plot]:
    """Yields the plots of these flows. With `by_entry`, each traffic entry's completion times get a panel."""
    finished = _only(groups, None, least=1)
    repeating = background(results)
    matters = any(flow["traffic"] not in repeating for flow in _all(finished))
    classes = {
        name: [row for flows in seeds for row in slowdown_by_size([flow | {"traffic": ""} for flow in flows])]
        for name, seeds in finished.items()
    }
    entries = list(dict.fromkeys(flow["traffic"] for flow in _all(finished)))
    sizes = max((len({row["up_to_bytes"] for row in rows}) for rows in classes.values()), default=0)
    if sizes > 1:
        traffic, by_default = named_traffic(results, entries), matters and sizes > 2 and _most(finished) >= MIN_FLOWS
        by_default &= len(entries) == 1 or not by_entry  # a study's line would join the sizes of unlike entries
        for key, ending in (("", ""),) if len(classes) == 1 else (("p99", ""), ("median", "-median")):
            draw = partial(_slowdown, classes, key, styles, traffic, _has_seeds(finished))
            yield Plot(f"slowdown-by-size{ending}", draw, by_default)
    panels = {"": _only(finished, None, least=2)}
    if by_entry and 1 < len(entries) <= _MAX_PANELS:
        panels = {entry: own for entry in entries if (own := _only(finished, entry, least=2))} or panels
    if any(panels.values()):
        differ = len({flow["fct_ns"] for flow in _all(finished)}) > 1  # or it would be one upright line
        by_default = matters and differ and max(map(_most, panels.values())) >= MIN_FLOWS
        yield Plot("fct-cdf", partial(_cdf, panels, styles, results), by_default)


def _only(groups: Groups, traffic: str | None, least: int) -> Groups:
    """Returns the finished flows of one traffic entry or of all, for the lines that have at least so many."""
    kept = {
        name: [[x for x in flows if x["fct_ns"] is not None and traffic in (None, x["traffic"])] for flows in seeds]
        for name, seeds in groups.items()
    }
    return {name: own for name, seeds in kept.items() if (own := [flows for flows in seeds if len(flows) >= least])}


def _all(groups: Groups) -> Iterator[Row]:
    return (flow for seeds in groups.values() for flows in seeds for flow in flows)


def _most(groups: Groups) -> int:
    return max((len(flows) for seeds in groups.values() for flows in seeds), default=0)


def _has_seeds(groups: Groups) -> bool:
    return any(len(seeds) > 1 for seeds in groups.values())


def _interval(name: str, samples: list[list[float]], floor: float = 0) -> dict[str, list[float]]:
    """Returns the two named edges of the confidence intervals of the samples' means."""
    pairs = [(fmean(values), half_width(values) or 0) for values in samples]
    return {
        f"{name}, 95% from": [max(floor, mean - half) for mean, half in pairs],
        f"{name}, 95% to": [mean + half for mean, half in pairs],
    }


def mean_curve(
    axes: Axes, name: str, xs: list[float], samples: list[list[float]], style: LineStyle, floor: int = 0
) -> None:
    """Draws each sample's mean, with a band for the confidence interval if there are several seeds."""
    if any(len(values) > 1 for values in samples):
        band(axes, xs, _interval(name, samples, floor), style)
    curve(axes, name, xs, list(map(fmean, samples)), style)


def _cdf(panels: dict[str, Groups], styles: Mapping[str, LineStyle], results: Sequence[Result]) -> Chart:
    flows = [flow for groups in panels.values() for flow in _all(groups)]
    scale, unit = time_unit(fmean(flow["fct_ns"] for flow in flows))
    height = 2.3 if len(panels) == 1 else 1.4
    chart = Chart("Flow completion times", f"completion time ({unit})", "flows done by then (%)", height, list(panels))
    chart.has_one_x_axis = False
    for axes, (entry, groups) in zip(chart.panels, panels.items(), strict=True):
        times = [flow["fct_ns"] / scale for flow in _all(groups)]
        for name, seeds in groups.items():
            samples = [sorted(flow["fct_ns"] / scale for flow in own) for own in seeds]
            _steps(axes, f"{entry}: {name}" if entry else name, samples, styles[name], min(times))
        if max(times) > 20 * min(times):
            axes.set_xscale("log")
            use_plain_log_ticks(axes.xaxis)
        else:
            axes.set_xlim(0, 1.05 * max(times))
        axes.set(ylim=(0, 102), yticks=range(0, 101, 25))
        axes.grid()
    legend(chart.axes, {name: styles[name] for groups in panels.values() for name in groups})
    traffic = named_traffic(results, dict.fromkeys(flow["traffic"] for flow in flows))
    chart.caption = f"The share of the flows of {traffic} that ended within a given time. Further left is better."
    if any(axes.get_xscale() == "log" for axes in chart.panels):
        chart.caption += " Times that differ widely are on a logarithmic axis."
    chart.caption += _SHADED if any(map(_has_seeds, panels.values())) else ""
    return chart


def _steps(axes: Axes, name: str, samples: list[list[float]], style: LineStyle, least: float) -> None:
    xs = samples[0]
    if len(samples) > 1:  # each percentile's mean over the seeds
        percentiles = [[percentile(sample, percent) for sample in samples] for percent in range(1, 101)]
        xs, edges = list(map(fmean, percentiles)), _interval(name, percentiles, least)
        low, high = edges.values()
        axes.fill_betweenx(range(1, 101), low, high, color=style.colour, alpha=0.2, linewidth=0)
        for edge, values in edges.items():
            axes.plot(values, range(1, 101), label=edge, visible=False)
    shares = [100 * count / len(xs) for count in range(len(xs) + 1)]
    curve(axes, name, [xs[0], *xs], shares, style, drawstyle="steps-post")


def _slowdown(
    classes: dict[str, list[Row]], key: str, styles: Mapping[str, LineStyle], traffic: str, has_seeds: bool
) -> Chart:
    """Draws one figure of each group's size classes, or without a `key` the median and tails of the only group."""
    tail = tail_name(row["flows"] for rows in classes.values() for row in rows)
    if key:
        lines = {name: (rows, key, styles[name].with_marker()) for name, rows in classes.items()}
        title = "Median slowdown" if key == "median" else "Worst slowdown" if tail == "worst" else f"{tail} slowdown"
    else:
        ((name, rows),) = classes.items()
        drawn = {"median": rows, "p95": [row for row in rows if row["flows"] >= MIN_FOR_P95], "p99": rows}
        lines = {
            tail if column == "p99" else column: (own, column, replace(styles[name], marker=_MARKERS[column]))
            for column, own in drawn.items()
            if own
        }
        title = "Slowdown"
    chart = Chart(f"{title} by size", "flows of up to this size (bytes)", "completion time (× ideal)")  # noqa: RUF001
    axes = chart.axes
    for name, (rows, column, style) in lines.items():
        by_size = sorted(group_by(rows, "up_to_bytes").items())
        sizes, samples = [size for (size,), _ in by_size], [[row[column] for row in own] for _, own in by_size]
        mean_curve(axes, name, sizes, samples, style, floor=1)
    axes.set(xscale="log", yscale="log")
    axes.set_ylim(0.95, max(2.1, axes.get_ylim()[1]))
    use_plain_log_ticks(axes.yaxis)
    axes.xaxis.set(major_formatter=EngFormatter(unit="B"), minor_locator=NullLocator())
    legend(axes, {name: style for name, (_, _, style) in lines.items()})
    axes.grid()
    chart.caption = f"{title} of the flows of {traffic}, by their size: their time over what they would take alone."
    if key != "median" and tail == "p99 or worst":
        chart.caption += f" A size with fewer than {MIN_FOR_P99} flows has no p99, and shows its worst flow."
    chart.caption += " The axes are logarithmic." + (_SHADED if has_seeds else "")
    return chart
