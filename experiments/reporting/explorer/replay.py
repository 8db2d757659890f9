"""A run's values at the times of an animation's frames, and the animation's colours, which are the explorer's."""

import numpy as np
from numpy.typing import NDArray

from experiments.reporting.explorer.ports import Data
from experiments.reporting.explorer.run_data import run_data
from experiments.results.reading import Result

Array = NDArray[np.float64]

LIGHT_LOAD, FULL_LOAD, IDLE = "#b0d0ea", "#0b5394", "#dcdfe3"
QUEUE, PAUSE, MARK, DOWN = "#7b3294", "#d7301f", "#f0a500", "#1c1c1c"
SENDING, SLOWED = "#9cc7ea", "#6fd3b4"
LINES = ("#0072b2", "#e69f00", "#009e73", "#56b4e9")


class Replay:
    def __init__(self, result: Result) -> None:
        data = self.data = run_data(result)
        self.end: float = data["end"]
        self.axes = {name: np.array(edges) for name, edges in data["axes"].items()}
        self.map = data["maps"]["groups" if data["isGrouped"] else "nodes"]
        names = {node["name"] for node in self.map["nodes"]}
        self.links = [link for link in data["links"] if link["node"] in names and link["node"] != link["peer"]]
        self.flows = [flow for flow in data["flows"] if flow["watched"]]
        self.fullest = max((peak(link, "queue") for link in self.links), default=0) or 1

    def points(self, owner: Data, key: str) -> tuple[Array, Array]:
        """Returns a series' edges, and the value of each step between them."""
        if key not in owner:
            return np.array([0, self.end or 1]), np.zeros(1)
        return self.axes[owner[key]["axis"]], np.array(owner[key]["values"], dtype=float)

    def means(self, owner: Data, key: str, times: Array) -> Array:
        """Returns a series' mean between each two times, so that a frame misses no pause that is shorter than it."""
        edges, values = self.points(owner, key)
        totals = np.interp(times, edges, np.append(0, np.cumsum(values * np.diff(edges))))
        means: Array = np.diff(totals) / np.diff(times)
        return means

    def depths(self, link: Data, times: Array) -> Array:
        edges, values = self.points(link, "queue")
        return np.asarray(np.interp(times, edges, np.append(0, values), right=0))

    def slowed(self, flow: Data, times: Array) -> NDArray[np.bool_]:
        """Returns between which times a flow's controller held it below nine tenths of its rate or largest window."""
        path = [self.data["links"][place] for place in flow["path"]]
        most = {"allowed": 1000 * path[0]["gbps"] if path else 0, "window": peak(flow, "window")}
        is_below = [self.means(flow, key, times) < 0.9 * most[key] * (key in flow) for key in most]
        return np.asarray(np.any(is_below, axis=0) & (flow["start"] < times[:-1]) & (times[1:] <= flow["end"]))


def was_down(link: Data, time: float) -> bool:
    return next((down for since, down in reversed(link.get("changes", ())) if since <= time), False)


def peak(owner: Data, key: str) -> float:
    return float(max(owner[key]["values"])) if key in owner else 0.0


def mean(owner: Data, key: str) -> float:
    return float(np.mean(owner[key]["values"])) if key in owner else 0.0
