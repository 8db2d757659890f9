"""The legend, curves, rows and scales that all plots share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import floor, log10
from pathlib import Path
from textwrap import fill
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from experiments.reporting.chart import Chart, current_style, styled
from experiments.reporting.escaping import shorten
from experiments.reporting.line_styles import LineStyle, colour
from experiments.reporting.plot_files import save
from experiments.reporting.wording import time_unit
from experiments.results.files import Row

__all__ = ["band", "colour", "curve", "label_empty", "legend", "plot", "time_unit"]

LOG_NOTE = " The axis is logarithmic."

_MAX_KEYS = 16
_PAGE = 7.4  # inches for the panels of one figure, so that it fits a sheet with its title, legend and caption


@contextmanager
def plot(
    path: Path,
    title: str,
    x_label: str,
    y_label: str,
    height: float = 3.6,
    data: list[Row] | None = None,
    y_column: str = "",
) -> Iterator[Axes]:
    """Yields the axes of a plot that belongs to no report, and saves it. One of anything but lines gives its `data`."""
    with styled():
        chart = Chart(title, x_label, y_label, height - 1)
        chart.data, chart.y_column = data, y_column or y_label
        yield chart.axes
        chart.finish()
        save(chart, path)


def panel_height(count: int) -> float:
    return 2.3 if count == 1 else min(1.15, _PAGE / count - 0.27)


def line_of(style: LineStyle) -> dict[str, Any]:
    """Returns Matplotlib's keywords for a line, which is thinner in a small figure."""
    return style.line | {"linewidth": style.width * current_style().scale}


def curve(axes: Axes, name: str, xs: Sequence[float], ys: Sequence[float], style: LineStyle, **more: Any) -> None:
    markers: dict[str, Any] = {"markevery": 0.12} if len(xs) > 24 else {}
    axes.plot(xs, ys, label=name, **line_of(style) | markers | more)


def band(axes: Axes, xs: Sequence[float], edges: Mapping[str, Sequence[float]], style: LineStyle, **more: Any) -> None:
    """Shades between two named edges."""
    low, high = edges.values()
    axes.fill_between(xs, low, high, color=style.colour, alpha=0.2, linewidth=0, **more)
    for name, ys in edges.items():
        axes.plot(xs, ys, label=name, visible=False)  # for the CSV file


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    most = current_style().characters(0.4 * current_style().width)
    axes.set_yticks(range(len(names)), [shorten(name, most) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def row_chart(title: str, x_label: str, rows: Sequence[tuple[str, str]]) -> tuple[Chart, list[float]]:
    """Returns a chart with a row for each heading and name, and their places. Rows with one heading stay together."""
    style, headings = current_style(), dict.fromkeys(heading for heading, _ in rows)
    if len(headings) in (1, len(rows)):
        rows, headings = [("", ", ".join(filter(None, row))) for row in rows], {"": None}
    most = style.characters(0.36 * style.width)
    names = [fill(shorten(name, 2 * most - 8), most) for _, name in rows]
    chart = Chart(title, x_label, "")
    places, end = [0.0] * len(rows), 0.0
    for heading in headings:
        if heading:
            text = shorten(heading, style.characters(0.5 * style.width))
            box = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
            at = chart.axes.get_yaxis_transform()
            chart.axes.text(0.008, end + 0.65, text, transform=at, va="center", fontweight="bold", bbox=box)
            end += 1.15
        for number in (number for number, row in enumerate(rows) if row[0] == heading):
            height = max(1, 0.85 * len(names[number].splitlines()))
            places[number], end = end + height / 2, end + height
    chart.heights = [(end + 0.3) * style.line * (1.12 if end > 8 else 1.6)]
    chart.axes.set_yticks(places, names)
    chart.axes.set_ylim(end + 0.15, -0.15)
    chart.axes.tick_params(axis="y", length=0)
    chart.axes.grid(axis="x")
    return chart, places


def legend(axes: Axes, styles: Mapping[str, LineStyle]) -> None:
    """Puts a legend above the figure's panels, in as many columns as fit."""
    keys = [Line2D([], [], **line_of(x)) if x.hatch is None else Patch(**x.area) for x in styles.values()]
    labels = [shorten(label, 44) for label in styles]
    if len(labels) > _MAX_KEYS + 1:
        keys[_MAX_KEYS:], labels[_MAX_KEYS:] = [Patch(visible=False)], [f"and {len(labels) - _MAX_KEYS} more"]
    if labels:
        room, widths = current_style().characters(current_style().width), [len(label) + 7 for label in labels]
        columns = len(labels) if sum(widths) <= room else max(1, room // max(widths))
        columns = -(-len(labels) // -(-len(labels) // columns))  # as few as need no more rows
        spacing: dict[str, Any] = {"handlelength": 2.2, "handletextpad": 0.5, "columnspacing": 1.2, "labelspacing": 0.3}
        axes.figure.legend(
            keys, labels, loc="upper left", ncols=columns, frameon=False, borderpad=0, borderaxespad=0, **spacing
        )


def label_empty(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color="#555555")


def needs_log(values: Iterable[float]) -> bool:
    """Returns whether the positive values differ a hundredfold."""
    positive = [value for value in values if value > 0]
    return bool(positive) and max(positive) >= 100 * min(positive)


def use_plain_log_ticks(axis: Axis) -> None:
    """Labels a logarithmic axis with plain numbers in place of powers."""
    low, high = axis.get_view_interval()
    has_room = high < (500 if current_style().scale == 1 else 60) * low
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if has_room else (1,), numticks=12 if has_room else 7))
    axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axis.set_minor_locator(NullLocator())


def use_log_from_zero(axes: Axes, least: float, top: float) -> None:
    """Makes the y axis logarithmic down to the power of ten below `least`, and linear from there to zero."""
    first, last = floor(log10(least)), floor(log10(top))
    axes.set_yscale("symlog", linthresh=10.0**first, linscale=0.7)
    axes.set_yticks([0, *(10.0**power for power in range(first, last + 1, 1 + (last - first) // 4))])
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.set_ylim(0, top)
