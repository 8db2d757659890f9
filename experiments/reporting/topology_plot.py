"""Draws a fabric, plain or with its pause trees."""

from math import hypot
from pathlib import Path

from matplotlib.collections import LineCollection

from experiments.analysis.explain.diagnosis import Diagnosis
from experiments.analysis.explain.pauses import PauseTracer, PauseTree
from experiments.analysis.explain.stats import RunStats
from experiments.analysis.explain.wording import first_few
from experiments.reporting.chart import Chart, current_style, styled
from experiments.reporting.escaping import shorten
from experiments.reporting.line_styles import LineStyle, colour
from experiments.reporting.plot_files import render, save
from experiments.reporting.positions import Positions, arrange
from experiments.reporting.style import legend
from experiments.reporting.wording import named_traffic
from experiments.results.files import write_whole
from experiments.results.reading import Result
from topologies.layout import Layout

_MAX_ARROWS = 200
_MAX_LABELS_IN_MESH = 48
_SMALLEST_FONT = 4.5


def draw_topology(layout: Layout, path: Path) -> None:
    links = [(link.node, link.peer) for link in layout.links]
    with styled():
        chart = _draw("", arrange(links, layout.hosts), links, coloured=True)
        write_whole(path, render(chart.finish(), path.suffix[1:].lower()))


def draw_pause_trees(diagnosis: Diagnosis, path: Path) -> None:
    result = diagnosis.stats.result
    with styled():
        chart = pause_tree_chart(result, diagnosis.pause_trees)
        chart.finish(result.folder.resolve().name)
        save(chart, path)


def pause_tree_chart(result: Result, trees: list[PauseTree] | None, run: str = "") -> Chart:
    """Draws a run's pause trees, and traces them if they are not given. In a comparison, `run` is its name."""
    trees = PauseTracer(RunStats(result)).trees() if trees is None else trees
    links = [(port["node"], port["peer"]) for port in result.ports if port["node"] < port["peer"]]
    positions = arrange(links, sorted({port["node"] for port in result.ports if port["role"] == "host"}))
    paused = sorted((link for tree in trees for link in tree.paused), key=lambda link: -link.counters["paused_ns"])
    longest = max((link.counters["paused_ns"] for link in paused), default=0)
    arrows = [(link, colour(4), 0.8 + 2.2 * link.counters["paused_ns"] / longest) for link in paused[:_MAX_ARROWS]]
    roots = [tree.root for tree in trees]
    chart = _draw("How pauses spread", positions, links, coloured=False, name=run)
    for link, shade, width in arrows + [(root, "black", 3) for root in roots[:_MAX_ARROWS]]:
        (x, y), (to_x, to_y) = positions.xy[link.node], positions.xy[link.peer]
        level = abs(to_x - x) / (hypot(to_x - x, to_y - y) or 1)  # such an arrow meets a name at its far end
        gaps = [(0.6 + 0.28 * level * min(12, len(name))) * chart.style.font_size for name in (link.node, link.peer)]
        arrow = {"arrowstyle": "-|>", "color": shade, "lw": width * chart.style.scale}
        chart.axes.annotate("", (to_x, to_y), (x, y), arrowprops=arrow | {"shrinkA": gaps[0], "shrinkB": gaps[1]})
    keys = {"where the pauses began": "black", f"paused, the widest for {longest / 1000:,.0f} µs": colour(4)}
    legend(chart.axes, {label: LineStyle(shade, width=3) for label, shade in keys.items()})
    chart.data = [
        {"link": str(link), "pauses began here": link in roots, "paused (µs)": link.counters["paused_ns"] / 1000}
        for link in dict.fromkeys(roots + paused)
    ]
    chart.caption = (
        f"The ports that were paused under {named_traffic([result])}{f', in the run {run}' if run else ''}. "
        "Arrows follow the traffic, and the pauses spread against them."
    )
    if victims := [victim for tree in trees for victim in tree.victims]:
        chart.caption += f" They also held up flows that go elsewhere: {first_few(victims, 3)}."
    return chart


def _draw(title: str, positions: Positions, links: list[tuple[str, str]], coloured: bool, name: str = "") -> Chart:
    style = current_style()
    is_named_mesh = positions.is_mesh and len(positions.xy) <= _MAX_LABELS_IN_MESH * style.scale**2
    height = 0.9 * len(positions.tiers)
    if positions.is_mesh:
        height = max(1.4, min(6 * positions.aspect, 5.5, 2.4 + 0.08 * len(positions.xy)))
    chart = Chart(title, "", "", height, [name])
    axes, width = chart.axes, style.width
    margin = max(0, (width * positions.aspect / chart.heights[0] - 1) / 2) if positions.is_mesh else 0
    axes.set(xlim=(-margin, 1 + margin), ylim=(0, 1))
    lines = [(positions.xy[a], positions.xy[b]) for a, b in links if a in positions.xy]
    axes.add_collection(LineCollection(lines, colors="#bbbbbb", linewidths=0.8 if len(lines) < 400 else 0.15, zorder=1))
    for tier, names in positions.tiers.items():
        shade = colour(abs(tier)) if coloured else "#555555"
        labels = [shorten(name, 12) for name in names]
        # A box is about as wide as its text and one more character, and a character 0.64 of the font's size.
        size = min(0.9 * style.font_size, 72 * width / len(names) / (0.64 * (max(map(len, labels)) + 1.5)))
        if positions.is_mesh:
            size = 0.9 * style.font_size if is_named_mesh else 0
        if size < _SMALLEST_FONT:
            xs, ys = zip(*(positions.xy[name] for name in names), strict=True)
            axes.scatter(xs, ys, s=10 * style.scale, color=shade, zorder=3)
            continue
        box = {"boxstyle": "round", "facecolor": shade, "edgecolor": "none"}
        for name, label in zip(names, labels, strict=True):
            axes.text(
                *positions.xy[name], label, ha="center", va="center", color="white", fontsize=size, bbox=box, zorder=4
            )
    axes.set_axis_off()
    return chart
