"""Saves a chart as PNG, SVG and PDF, with its data as CSV."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from experiments.reporting.chart import Chart
from experiments.results.files import write_csv, write_result

_FORMATS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 3}},
    # Without dates, the same results give the same files.
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
}


def render(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, **_FORMATS[kind])
    return content.getvalue()


def save(chart: Chart, path: Path, png_only: bool = False) -> dict[str, bytes]:
    """Saves a finished chart under the name of `path`, and returns its content in each format."""
    contents = {kind: render(chart.figure, kind) for kind in (["png"] if png_only else _FORMATS)}
    for kind, content in contents.items():
        write_result(path.with_suffix(f".{kind}"), content)
    if not png_only:
        columns = list(chart.data[0]) if chart.data else ["series", chart.x_label or "x", chart.y_column or "y"]
        rows = (
            (point for axes in chart.panels for point in _points(axes))
            if chart.data is None
            else ([row[key] for key in columns] for row in chart.data)
        )
        write_csv(path.with_suffix(".csv"), [column.lstrip("=+-@") for column in columns], rows)
    return contents


def _points(axes: Axes) -> Iterator[Sequence[object]]:
    for drawn in (*axes.get_lines(), *axes.collections):
        points: Any
        if isinstance(drawn, PathCollection):
            points = drawn.get_offsets()
        elif isinstance(drawn, Line2D) and drawn.get_transform() is axes.transData:
            points = drawn.get_xydata()
        else:
            continue
        for x, y in points.tolist():
            yield str(drawn.get_label()), float(f"{x:.12g}"), float(f"{y:.12g}")
