"""Positions a fabric's nodes in a drawing: in tiers, with a second plane below the hosts, or a mesh in a circle."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from experiments.results.figures import grouped


@dataclass(frozen=True)
class Positions:
    tiers: dict[int, list[str]]  # by their distance from the hosts, negative in a second plane
    xy: dict[str, tuple[float, float]]  # from 0 to 1 on both axes
    is_mesh: bool


def arrange(links: list[tuple[str, str]], hosts: list[str], nvswitches: Sequence[str] = ()) -> Positions:
    import networkx as nx  # slow to import, and a run without plots draws no fabric

    graph = nx.Graph(links)
    graph.remove_nodes_from(nvswitches)
    depths = {name: depth for depth, names in enumerate(nx.bfs_layers(graph, hosts)) for name in names}
    names = sorted(depths, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    order = {name: number for number, name in enumerate(names)}
    planes = sorted(
        nx.connected_components(graph.subgraph(depths.keys() - hosts)), key=lambda own: min(order[x] for x in own)
    )
    below = {name for plane in planes[1::2] for name in plane}
    tiers = grouped(names, lambda name: -depths[name] if name in below else depths[name])
    if nvswitches:
        tiers[min(tiers) - 1] = list(nvswitches)
    is_mesh = any(depths[a] == depths.get(b) for a, b in links if a in depths)
    return Positions(tiers, _positions(tiers, is_mesh), is_mesh)


def _positions(tiers: Mapping[int, list[str]], is_mesh: bool) -> dict[str, tuple[float, float]]:
    positions = {}
    for tier, names in tiers.items():
        height = (tier - min(tiers) + 0.5) / len(tiers)
        for number, name in enumerate(names):
            across, radius = (number + 0.5) / len(names), 0.47 - 0.25 * (tier - min(tiers)) / len(tiers)
            in_circle = (0.5 + radius * math.cos(math.tau * across), 0.5 + radius * math.sin(math.tau * across))
            positions[name] = in_circle if is_mesh else (across, height)
    return positions
