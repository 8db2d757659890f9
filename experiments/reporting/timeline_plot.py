"""Plots what a training job's GPUs do over time. Of several runs, each gets a panel."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path as Outline

from experiments.reporting.chart import Chart, Plot
from experiments.reporting.escaping import shorten
from experiments.reporting.line_styles import LineStyle, colour
from experiments.reporting.style import legend, name_rows
from experiments.reporting.wording import time_unit
from experiments.results.figures import group_by
from experiments.results.files import Row, file_name
from experiments.results.reading import Result

Rectangle = tuple[float, float, float, float]  # left, right, top and bottom

# Hatching tells the parts apart in greyscale.
PARTS = {
    "compute": LineStyle(colour(0), hatch=""),
    "forward": LineStyle(colour(0), hatch=""),
    "backward": LineStyle(colour(5), hatch=""),
    "recompute": LineStyle(colour(5), hatch="...."),
    "bubble": LineStyle("#dddddd", hatch=""),
    "tensor": LineStyle(colour(1), hatch="////"),
    "context": LineStyle(colour(6), hatch="||||"),
    "expert": LineStyle(colour(3), hatch="xxxx"),
    "pipeline": LineStyle(colour(4), hatch="----"),
    "data": LineStyle(colour(2), hatch="\\" * 4),
    "loading": LineStyle(colour(7), hatch="...."),
    "checkpoint": LineStyle(colour(6), hatch=""),
}
_OTHER = LineStyle("#882255", hatch="++")
_MAX_ROWS = 24
_THINNEST = 1 / 600  # of the axis: a thinner wait would only tint the compute around it
_THICK, _THIN = 0.6, 0.14  # of a row


@dataclass
class _Block:
    """A stretch of one kind of work, with the time of each kind in it. The others are waits too short to draw."""

    kind: str
    is_compute: bool
    start: float
    end: float
    times: Counter[str]


def timeline_plots(result: Result) -> Iterator[Plot]:
    jobs = group_by(result.timeline, "traffic")
    for number, ((job,), spans) in enumerate(jobs.items()):
        name = "timeline" if len(jobs) == 1 else f"timeline-{number + 1}-{file_name(job)}"
        yield Plot(name, partial(_draw, job, {"": spans}))


def compare_timelines(runs: Mapping[str, Result], job: str) -> Chart:
    return _draw(job, {name: [x for x in result.timeline if x["traffic"] == job] for name, result in runs.items()})


def _draw(job: str, runs: dict[str, list[Row]]) -> Chart:
    start = min((span["start_ns"] for spans in runs.values() for span in spans), default=0)
    end = max((span["end_ns"] for spans in runs.values() for span in spans), default=0)
    scale, unit = time_unit(end)
    chart = Chart("Timeline", f"time ({unit})", "", panels=list(runs))
    chart.data, kinds, has_short_waits = [], set[str](), False
    for number, (axes, (run, spans)) in enumerate(zip(chart.panels, runs.items(), strict=True)):
        every = list(group_by(spans, "host", "stage").items())
        gpus = dict(every[:: -(-len(every) * len(runs) // _MAX_ROWS) or 1])
        chart.data += [({"run": run} if run else {}) | span for own in gpus.values() for span in own]
        for place, own in enumerate(gpus.values()):
            blocks = _blocks([span for span in own if span["track"] == "gpu"], _THINNEST * (end - start))
            has_short_waits |= any(len(block.times) > 1 for block in blocks)
            kinds |= _draw_row(axes, blocks, [span for span in own if span["track"] != "gpu"], place, scale)
        name_rows(axes, [f"{shorten(host, 12)}, stage {stage}" for host, stage in gpus] or [""])
        axes.set_xlim(start / scale, (end + 0.01 * (end - start or 1)) / scale)
        chart.heights[number] = max(1, len(gpus)) * chart.style.line * (2.6 if len(gpus) * len(runs) <= 10 else 1.45)
    known = {kind: style for kind, style in PARTS.items() if kind in kinds}
    legend(chart.axes, known | dict.fromkeys(sorted(kinds - set(known)), _OTHER))
    chart.caption = (
        f'What some GPUs of "{job}" do over time. A thick bar is a GPU\'s compute or what it waits for, and the thin '
        "bar below it has the transfers that go on meanwhile."
    )
    if has_short_waits:
        chart.caption += " Waits that are too short to draw take their share of a bar's height."
    return chart


def _kind(span: Row) -> str:
    return str(span["name"].split()[0] if span["kind"] == "compute" else span["kind"])


def _blocks(spans: list[Row], thinnest_ns: float) -> list[_Block]:
    blocks: list[_Block] = []
    for span in sorted(spans, key=lambda span: span["start_ns"]):
        kind, start, end, is_compute = _kind(span), span["start_ns"], span["end_ns"], span["kind"] == "compute"
        last = blocks[-1] if blocks and start - blocks[-1].end < thinnest_ns else None
        is_short_wait = not is_compute and end - start < thinnest_ns
        if last is None or not (kind == last.kind or (is_short_wait and last.is_compute)):
            blocks.append(last := _Block(kind, is_compute, start, end, Counter()))
        last.end = max(last.end, end)
        last.times[kind] += end - start
    return blocks


def _draw_row(axes: Axes, blocks: list[_Block], transfers: list[Row], place: int, scale: int) -> set[str]:
    """Draws one GPU's row, and returns the kinds in it."""
    shapes: dict[str, list[Rectangle]] = {}
    for block in blocks:
        top = place - 0.4
        for kind, time in block.times.items():
            height = _THICK * time / (block.times.total() or 1)
            shapes.setdefault(kind, []).append((block.start / scale, block.end / scale, top, top + height))
            top += height
    for span in transfers:
        shape = span["start_ns"] / scale, span["end_ns"] / scale, place + 0.24, place + 0.24 + _THIN
        shapes.setdefault(_kind(span), []).append(shape)
    for kind, own in shapes.items():
        # One outline, since Matplotlib draws a hatching anew for each. Snapped to pixels, it would have false stripes.
        corners = [[(left, top), (right, top), (right, bottom), (left, bottom)] for left, right, top, bottom in own]
        outline = Outline.make_compound_path_from_polys(np.array(corners))
        axes.add_artist(PathPatch(outline, snap=False, **PARTS.get(kind, _OTHER).area))
    return set(shapes)
