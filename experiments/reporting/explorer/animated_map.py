"""The animation's map. It has the signs of the explorer's map, and is laid out in pixels."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from experiments.reporting.explorer import replay as colours
from experiments.reporting.explorer.ports import Data
from experiments.reporting.explorer.replay import Array, Replay, was_down
from experiments.results.figures import grouped

_LOADS = LinearSegmentedColormap.from_list("load", [colours.LIGHT_LOAD, colours.FULL_LOAD])
_OUTLINE = "#4a5561"
_PAUSED = to_rgba(colours.PAUSE, 0.45)
_LEAST_QUEUE = 0.02  # of the fullest; a shorter queue gets no sign
_LETTER_PIXELS = 6.5


class AnimatedMap:
    """`times` are the edges of the frames."""

    def __init__(self, axes: Axes, replay: Replay, fullest: float, times: Array) -> None:
        self.axes, self.replay, self.times = axes, replay, times
        self.size = np.array([axes.bbox.width, axes.bbox.height])
        axes.set(xlim=(0, self.size[0]), ylim=(0, self.size[1]))
        axes.set_axis_off()
        self.nodes = {node["name"]: node for node in replay.map["nodes"]}
        self.links = links = [link for link in replay.links if link["peer"] in self.nodes]
        self.loads, self.paused, self.marks = (
            np.array([replay.means(link, key, times) for link in links]) for key in ("load", "paused", "marks")
        )
        self.loads = np.minimum(self.loads / 1000, 1)
        self.queues = np.array([replay.depths(link, times[1:]) / fullest for link in links])
        self.thickness = float(np.clip((110 / len(links)) ** 0.5, 0.3, 1))
        self._add_links()
        self._add_nodes()
        for caption in replay.map["captions"]:
            x, y = self.size * (caption["x"], caption["y"])
            axes.text(x, y, caption["text"], ha="center" if x else "left", va="center", fontsize=7.5, color="#555555")

    def _place(self, node: Data) -> Array:
        layout = self.replay.map
        # The first and last rows lie half a row from the edges, which would be wasted.
        is_tight = layout["isMesh"] or layout["captions"] or layout["rows"] < 2
        stretch = 1 if is_tight else (1 - 40 / self.size[1]) / (1 - 1 / layout["rows"])
        return np.asarray(self.size * (node["x"], 0.5 + (node["y"] - 0.5) * stretch), dtype=float)

    def _lines(self, segments: Any, **style: Any) -> LineCollection:
        lines = LineCollection(segments, animated=True, capstyle="butt", **style)
        self.axes.add_collection(lines, autolim=False)
        return lines

    def _add_links(self) -> None:
        ends = np.zeros((len(self.links), 2, 2))
        pairs = grouped(range(len(self.links)), lambda row: (self.links[row]["node"], self.links[row]["peer"]))
        for (node, peer), rows in pairs.items():
            near, far = self._place(self.nodes[node]), self._place(self.nodes[peer])
            near[0] = far[0] if self.nodes[node].get("isWide") else near[0]
            far[0] = near[0] if self.nodes[peer].get("isWide") else far[0]
            aside = (far - near)[::-1] * (1, -1) / (np.hypot(*(far - near)) or 1) * (1 if node < peer else -1)
            for number, row in enumerate(rows):  # parallel links lie side by side
                ends[row] = np.array([near, far]) + aside * (number - (len(rows) - 1) / 2) * min(8, 28 / len(rows))
        starts, along = ends[:, 0], ends[:, 1] - ends[:, 0]
        lengths = np.maximum(np.hypot(*along.T), 1)[:, None]
        reach = np.minimum(lengths / 2, np.maximum(66, 0.36 * lengths))  # links cross at their middles
        self.heads = starts + along / lengths * reach
        self.backward = -along / lengths * np.clip(reach - 13 - 9 * abs(along[:, :1]) / lengths, 10, 46)
        halves = np.stack([starts, starts + along / 2], axis=1)
        self.halos, self.halves = self._lines(halves, colors=[_PAUSED]), self._lines(halves)
        width = 9 * max(0.55, self.thickness)
        self.signs = [
            self._lines([], colors=colour, linewidths=width - less)
            for colour, less in ((colours.QUEUE, 0), ("white", 1.5), (colours.QUEUE, 0))
        ]
        dots: dict[str, Any] = {"linestyle": "", "animated": True, "markeredgecolor": "white", "markeredgewidth": 0.6}
        (self.stops,) = self.axes.plot([], [], marker="8", markersize=width + 1, color=colours.PAUSE, **dots)
        (self.marking,) = self.axes.plot([], [], marker="o", markersize=0.7 * width, color=colours.MARK, **dots)

    def _add_nodes(self) -> None:
        layout, boxes, self.labels = self.replay.map, [], []
        for node in self.nodes.values():
            room = (2 if layout["isMesh"] else 0.86 if layout["captions"] else 0.94) * self.size[0] / node["crowd"] - 1
            wanted = _LETTER_PIXELS * len(node["label"]) + (2 if node["role"] == "host" else 8)
            fits = wanted <= room + 4 or node.get("isWide")
            width = 0.86 * self.size[0] if node.get("isWide") else min(room, max(22, wanted) if fits else 14)
            height = 30 if node["role"] == "host" and not layout["isMesh"] else 20 if fits else 12
            x, y = self._place(node)
            boxes.append((x, y) + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (max(width, 1.5) / 2, height / 2))
            if fits:
                text = self.axes.text(x, y, node["label"], ha="center", va="center", fontsize=7.5, animated=True)
                self.labels.append(text)
        is_host = np.array([node["role"] == "host" for node in self.nodes.values()])
        self.tiles = np.array(boxes)[is_host]
        faces = ["white" if each else "#e4e9ef" for each in is_host]
        self.boxes = [
            PolyCollection(boxes, facecolors=faces, linewidths=0),
            PolyCollection([], linewidths=0),
            PolyCollection(boxes, facecolors="none", edgecolors=_OUTLINE, linewidths=0.7),
        ]
        for each in self.boxes:
            each.set_animated(True)
            self.axes.add_collection(each, autolim=False)
        hosts = [node for node in self.nodes.values() if node["role"] == "host"]
        self.rates, self.slowed = map(np.array, zip(*map(self._sending, hosts), strict=True))

    def _sending(self, host: Data) -> tuple[Array, Any]:
        """Returns a host's load in each frame, apart from NVLink's, and whether a controller slowed it."""
        own = [x["node"] == host["name"] and self.nodes[x["peer"]]["role"] != "nvswitch" for x in self.links]
        flows = [flow for flow in self.replay.flows if flow["src"] in host.get("members", [host["name"]])]
        slowed = [np.zeros(len(self.times) - 1, dtype=bool), *(self.replay.slowed(x, self.times) for x in flows)]
        return self.loads[own].sum(axis=0) / max(1, sum(own)), np.any(slowed, axis=0)

    def move(self, frame: int) -> list[Artist]:
        """Sets what changes for a frame, and returns it from back to front."""
        load, paused, queue = self.loads[:, frame], self.paused[:, frame] / 1000, self.queues[:, frame]
        is_down = np.array([was_down(link, self.times[frame + 1]) for link in self.links])
        shades = np.where(load[:, None] > 0, _LOADS(load), to_rgba(colours.IDLE))
        self.halves.set(color=np.where(is_down[:, None], to_rgba(colours.DOWN), shades))
        self.halves.set(linewidth=self.thickness * np.where(is_down, 1.5, np.where(load > 0, 1.3 + 2 * load, 0.7)))
        self.halves.set(linestyle=["dotted" if each else "solid" for each in is_down])
        self.halos.set(linewidth=self.thickness * np.where(paused > 1e-6, 6 + 7 * paused, 0))
        shown = queue >= _LEAST_QUEUE
        heads, backward = self.heads[shown], self.backward[shown]
        for sign, (start, end) in zip(self.signs, ((0, 1), (0.03, 0.97), (0, queue[shown, None])), strict=True):
            sign.set_segments(list(np.stack([heads + start * backward, heads + end * backward], axis=1)))
        ahead = -self.backward / np.hypot(*self.backward.T).clip(1)[:, None]
        self.stops.set_data(*(self.heads + 5 * ahead)[paused > 1e-6].T)
        self.marking.set_data(*(self.heads - 5 * ahead + ahead[:, ::-1] * (10, -10))[self.marks[:, frame] > 1e-6].T)
        levels, slowed = self.tiles.copy(), self.slowed[:, frame]
        share = np.maximum(self.rates[:, frame], 0.1 * slowed)[:, None]
        levels[:, 2:, 1] = levels[:, :2, 1] + share * (levels[:, 2:, 1] - levels[:, :2, 1])
        self.boxes[1].set(verts=levels, facecolor=[colours.SLOWED if each else colours.SENDING for each in slowed])
        return [self.halos, self.halves, *self.boxes, *self.labels, *self.signs, self.stops, self.marking]


def add_key(figure: Figure, maps: list[AnimatedMap]) -> None:
    """Adds a key to the signs that appear in any of the maps."""

    def dot(marker: str, colour: str, size: float) -> Line2D:
        return Line2D([], [], linestyle="", marker=marker, color=colour, markersize=size)

    keys: dict[str, tuple[Artist, list[Any]]] = {
        "load": (Line2D([], [], color=colours.FULL_LOAD, linewidth=3), [True]),
        "queue": (Patch(color=colours.QUEUE), [(each.queues >= _LEAST_QUEUE).any() for each in maps]),
        "paused": (dot("8", colours.PAUSE, 9), [each.paused.any() for each in maps]),
        "ECN marks": (dot("o", colours.MARK, 6), [each.marks.any() for each in maps]),
        "a host's sending rate": (Patch(facecolor=colours.SENDING, edgecolor=_OUTLINE), [True]),
        "slowed by its controller": (
            Patch(facecolor=colours.SLOWED, edgecolor=_OUTLINE),
            [x.slowed.any() for x in maps],
        ),
        "down": (
            Line2D([], [], color=colours.DOWN, linestyle=":"),
            ["changes" in link for each in maps for link in each.links],
        ),
    }
    shown = {label: key for label, (key, appears) in keys.items() if any(appears)}
    layout: dict[str, Any] = {"ncols": len(shown), "handlelength": 1.4, "columnspacing": 1.4, "borderaxespad": 0.1}
    figure.legend(shown.values(), shown, loc="lower center", frameon=False, **layout)
