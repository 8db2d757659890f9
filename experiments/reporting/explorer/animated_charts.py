"""The animation's charts: queues, pauses and rates, or in the flow model loads and rates. The cursor uncovers them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from experiments.reporting.escaping import shorten
from experiments.reporting.explorer.ports import Data
from experiments.reporting.explorer.replay import LINES, MARK, PAUSE, QUEUE, Array, Replay, mean, peak
from experiments.reporting.wording import time_unit
from experiments.results.figures import group_by

_MAX_LINES = 3
_QUEUES = (QUEUE, LINES[3], LINES[2], LINES[0])
_THRESHOLDS = {"Kmin": "ECN", "Kmax": "", "XOFF": "XOFF"}  # their names in the legend, which has little room
_FAR_ABOVE = 1.2  # a threshold that is more than this many times the fullest queue is not drawn


class AnimatedCharts:
    """`box` is their left, bottom, width and height in the figure, and `times` are the edges of the frames.

    `colours` holds the links' colours, and is shared with the run beside.
    """

    def __init__(
        self,
        figure: Figure,
        box: tuple[float, ...],
        replay: Replay,
        fullest: float,
        times: Array,
        colours: dict[str, str],
    ) -> None:
        self.colours = colours
        self.replay, self.fullest, self.times = replay, fullest, times
        self.unit, unit_name = time_unit(times[-1])
        has_queues = replay.data["hasPackets"] and fullest > 1
        drawers = [self._queues, self._pauses, self._rates] if has_queues else [self._loads, self._rates]
        left, bottom, width, height = box
        self.by_title: dict[str, Axes] = {}
        self.covers, self.cursors = [], []
        for row, draw in enumerate(drawers):
            each = height / len(drawers)
            axes = figure.add_axes((left, bottom + height - (row + 1) * each, width, each - 24 / figure.bbox.height))
            title = draw(axes)
            self.by_title[title] = axes
            axes.set_title(title, loc="left", fontsize=9, fontweight="bold", pad=4)
            axes.set(xlim=(0, times[-1] / self.unit), ylim=(0, None))
            axes.tick_params(labelbottom=row == len(drawers) - 1, labelsize=8)
            if lines := self._labelled(axes):
                layout: dict[str, Any] = {"borderpad": 0, "borderaxespad": 0.3, "handlelength": 1, "columnspacing": 0.8}
                labels = [shorten(line.get_gid(), max(16, 40 // len(lines))) for line in lines]
                place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(lines)}
                axes.legend(lines, labels, frameon=False, fontsize=7.5, handletextpad=0.4, **place, **layout)
            cover = Rectangle((0, 0), 1, 1, transform=axes.transAxes, color="white", alpha=0.85, linewidth=0)
            self.covers.append(axes.add_patch(cover))
            self.cursors.append(axes.axvline(0, color="#1c1c1c", linewidth=1.2, animated=True))
            cover.set_animated(True)
        axes.set_xlabel(f"time ({unit_name})", labelpad=1)

    @staticmethod
    def _labelled(axes: Axes) -> list[Any]:
        """Returns the lines for the legend. Their names are ids, since Matplotlib hides a label that begins with _."""
        return [line for line in axes.get_lines() if line.get_gid()]

    def _edges(self, axis: str) -> Array:
        """Returns the steps over which to take means: an axis' own, or the frames' if those are longer."""
        own = self.replay.axes.get(axis, self.times)
        return own if len(own) * self.times[1] < own[-1] + self.times[1] else self.times

    def _highest(self, score: Callable[[Data], float], links: list[Data]) -> list[Data]:
        return [link for link in sorted(links, key=score, reverse=True)[:_MAX_LINES] if score(link)]

    def _steps(self, axes: Axes, edges: Array, values: Array, **style: Any) -> None:
        axes.plot(edges / self.unit, np.append(values[:1], values), drawstyle="steps-pre", linewidth=1.2, **style)

    def _queues(self, axes: Axes) -> str:
        ports = [link for link in self.replay.data["links"] if "count" not in link]
        links = self._highest(lambda link: peak(link, "queue"), ports)[:2]
        for link in links:
            colour = self.colours.setdefault(link["name"], _QUEUES[len(self.colours)])
            edges, values = self.replay.points(link, "queue")
            axes.plot(edges / self.unit, np.append(0, values) / 1000, color=colour, linewidth=1.3, gid=link["name"])
        for name, size in links[0]["thresholds"].items() if links else ():
            if size <= _FAR_ABOVE * self.fullest:
                colour = PAUSE if name == "XOFF" else MARK
                axes.axhline(size / 1000, linewidth=0.9, gid=_THRESHOLDS[name], color=colour, linestyle="--")
        return "Queue (kB)"

    def _pauses(self, axes: Axes) -> str:
        ports = [link for link in self.replay.data["links"] if "count" not in link and "paused" in link]
        edges = self._edges("links")
        paused = sum((self.replay.means(link, "paused", edges) / 1000 for link in ports), np.zeros(len(edges) - 1))
        axes.fill_between(edges / self.unit, np.append(paused[:1], paused), step="pre", color=PAUSE, linewidth=0)
        axes.update_datalim([(0, 1)])
        return "Paused ports (number)"

    def _loads(self, axes: Axes) -> str:
        for link, colour in zip(self._highest(lambda x: mean(x, "load"), self.replay.links)[:1], LINES, strict=False):
            edges, values = self.replay.points(link, "load")
            self._steps(axes, edges, np.minimum(values / 10, 100), color=colour, gid=link["name"])
        return "Highest load (%)"

    def _rates(self, axes: Axes) -> str:
        """Draws each traffic entry's mean rate, over its queue pairs that were alive."""
        edges = self._edges("senders")
        entries = list(group_by(self.replay.flows, "traffic").items())[:_MAX_LINES]
        for ((traffic,), flows), colour in zip(entries, LINES, strict=False):
            alive = sum((flow["start"] < edges[1:]) & (flow["end"] > edges[:-1]) for flow in flows)
            total = sum(self.replay.means(flow, "rate", edges) for flow in flows) / 1000
            self._steps(axes, edges, np.where(alive, total / np.maximum(alive, 1), np.nan), color=colour, gid=traffic)
        return "Mean sending rate (Gb/s)"

    def move(self, frame: int) -> list[Artist]:
        time = self.times[frame + 1]
        for cover, cursor in zip(self.covers, self.cursors, strict=True):
            cover.set(x=time / self.times[-1])
            cursor.set_xdata([time / self.unit] * 2)
        return [*self.covers, *self.cursors]


def share_scales(charts: list[AnimatedCharts]) -> None:
    """Gives the charts of one title the same scale in all runs."""
    for each in charts:
        for title, axes in each.by_title.items():
            axes.set_ylim(0, max(x.by_title[title].get_ylim()[1] for x in charts if title in x.by_title))
