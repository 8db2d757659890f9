"""Lays out a run's two maps: that of its nodes, and that of its groups by tier and pod.

A map lists its nodes, with `x` and `y` from 0 to 1, and the explorer draws every link that joins two of them.
"""

import json
import math

from experiments.reporting.explorer.ports import Data, Port, PortSeries, series
from experiments.reporting.positions import arrange
from experiments.results.figures import group_by
from experiments.results.groups import NVLINK_TIER, group_nodes, links_between, sum_up
from experiments.results.reading import Result

_ROLES = {0: "host", NVLINK_TIER: "nvswitch"}
_PLURALS = {"leaf": "leaves", "spine": "spines", "core": "cores", "s": "switches"}


def node_map(ports: list[Port]) -> Data:
    roles = {port.node: port.role for port in ports}
    hosts, nvswitches = ([node for node, own in roles.items() if own == role] for role in ("host", "nvswitch"))
    positions = arrange([(port.node, port.peer) for port in ports], hosts, nvswitches)
    crowds = {node: len(names) for names in positions.tiers.values() for node in names}
    nodes = [
        {"name": name, "label": name, "x": round(x, 4), "y": round(y, 4), "crowd": crowds[name]} | {"role": roles[name]}
        for name, (x, y) in positions.xy.items()
    ]
    shape = {"isMesh": positions.is_mesh, "aspect": positions.aspect}
    return {"nodes": nodes, "rows": len(positions.tiers), "captions": []} | shape


class GroupedMap:
    """`links` has one link for all those from one group to another, and `is_partial` says whether some are left out."""

    def __init__(self, result: Result, recorded: PortSeries) -> None:
        path = result.folder / "series/groups.json"
        content = json.loads(path.read_bytes()) if path.exists() else _from_links(recorded)
        self.is_partial = not path.exists() and bool(recorded.missing)
        self.axes = {"groups": content["time_ns"]}
        groups, tiers = content["groups"], _tier_names(content["groups"])
        names = [_name(group, tiers[group["tier"]]) for group in groups]
        self.links: list[Data] = [
            {"name": f"{names[row['from']]} → {names[row['to']]}", "node": names[row["from"]], "peer": names[row["to"]]}
            | {"count": row["links"], "thresholds": {}, "missing": row.get("missing", False)}
            | series("groups", load=row["load"], peakLoad=row["peak_load"])
            | series("groups", queue=row.get("queue_bytes"), paused=row.get("paused"))
            for row in content["links"]
        ]
        is_mesh = any(
            row["from"] != row["to"] and groups[row["from"]]["tier"] == groups[row["to"]]["tier"]
            for row in content["links"]
        )
        self.map = _lay_out(groups, tiers, is_mesh)


def _from_links(recorded: PortSeries) -> Data:
    """Returns what groups.json would hold, from the links that links.json has and those that were idle."""
    ports, coarse = recorded.ports, recorded.coarse
    ends = [(port.node, port.peer) for port in ports]
    groups = group_nodes(ends, {port.node: port.role for port in ports})
    between, idle = links_between(groups, ends), len(coarse["ports"])
    place = {row: number for number, row in enumerate(coarse["ports"])}
    known = {
        pair: [place.get(row, idle) for row in rows if row in place or ports[row].tx_bytes == "0"]
        for pair, rows in between.items()
    }

    def steps(key: str) -> list[tuple[float, ...]]:
        return [(*step, 0) for step in zip(*coarse[key], strict=True)]

    others = {key: steps(key) for key in ("queue_bytes", "paused")}
    links = sum_up({pair: own or [idle] for pair, own in known.items()}, steps("load"), others)
    for link, rows, own in zip(links, between.values(), known.values(), strict=True):
        link |= {"links": len(rows), "missing": len(own) < len(rows) and set(own) <= {idle}}
    return {"time_ns": coarse["time_ns"], "groups": groups, "links": links}


def _pods(group: Data) -> str:
    return "-".join(map(str, dict.fromkeys(group["pods"])))


def _tier_names(groups: list[Data]) -> dict[int, str]:
    """Returns what each tier's nodes are called, in the plural."""
    names = {0: "hosts", NVLINK_TIER: "NVSwitches"}
    for (tier,), own in group_by(groups, "tier").items():
        prefix, *others = {name.rstrip("0123456789") for group in own for name in group["nodes"]}
        usual = None if others else _PLURALS.get(prefix)
        names.setdefault(tier, usual if usual and usual not in names.values() else f"tier {tier}")
    return names


def _name(group: Data, tier: str) -> str:
    """Returns a name with a space in it, which no node's name has."""
    pods = _pods(group)
    return f"pods {pods} {tier}" if "-" in pods else f"pod {pods} {tier}" if pods else f"all {tier}"


def _lay_out(groups: list[Data], tier_names: dict[int, str], is_mesh: bool) -> Data:
    """Puts each pod in a column, or a mesh's pods in a circle. The groups of no pod span all columns."""
    tiers = sorted({group["tier"] for group in groups})
    columns = list(dict.fromkeys(_pods(group) for group in groups if group["pods"]))
    is_mesh = is_mesh and len(columns) > 2
    nodes: list[Data] = []
    captions = {"pod": (0.0, 0.03)}
    for group in groups:
        row, tier, pods = tiers.index(group["tier"]), tier_names[group["tier"]], _pods(group)
        across = (columns.index(pods) + 0.5) / len(columns) if pods else 0.5
        x, y = 0.12 + 0.88 * across, 0.04 + 0.96 * (row + 0.5) / len(tiers)
        caption = "NVLink" if group["tier"] == NVLINK_TIER else tier  # "NVSwitches" is wider than the margin
        captions |= {caption: (0, y), pods: (x, 0.03)}
        if is_mesh:
            radius = (0.44 - 0.3 * row / len(tiers)) * bool(pods)
            x, y = 0.5 + radius * math.cos(math.tau * across), 0.5 + radius * math.sin(math.tau * across)
        nodes.append(
            {"name": _name(group, tier), "label": str(len(group["nodes"])), "x": x, "y": y, "crowd": len(columns)}
            | {"role": _ROLES.get(group["tier"], "switch"), "members": group["nodes"]}
            | {"isWide": not pods and not is_mesh}
        )
    texts = [{"text": text, "x": x, "y": y} for text, (x, y) in captions.items() if text and not is_mesh]
    return {"nodes": nodes, "rows": len(tiers), "isMesh": is_mesh, "aspect": 1, "captions": texts}
