"""Positions a fabric's nodes in a drawing.

A Clos stands in tiers, with a second plane below the hosts. A mesh, in which switches of one tier are linked, is drawn
so that distances match hops, which gives a dumbbell, a chain or a ring its own shape. A large mesh is a circle.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import networkx as nx

from experiments.results.figures import grouped

Places = dict[str, tuple[float, float]]

_MAX_SHAPED = 64  # nodes: with more, the shape gets tangled and slow to find
_HOST_LINK = 0.6  # of the length of a link between switches
_MARGIN = 0.07


@dataclass(frozen=True)
class Positions:
    tiers: dict[int, list[str]]  # by their distance from the hosts, negative in a second plane
    xy: Places  # from 0 to 1 on both axes
    is_mesh: bool
    aspect: float = 1  # the height over the width at which a mesh is not stretched


def arrange(links: list[tuple[str, str]], hosts: list[str], nvswitches: Sequence[str] = ()) -> Positions:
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
    is_mesh = any(depths[a] == depths.get(b) for a, b in links if a in depths)
    if nvswitches:
        tiers[min(tiers) - 1] = list(nvswitches)
    elif all(graph.degree[host] == 1 for host in hosts):  # each then stands beside its switch, whatever its name
        tiers[0].sort(key=lambda host: order[next(iter(graph[host]))])
    places = _in_tiers(tiers, is_mesh)
    if is_mesh and not nvswitches and len(places) <= _MAX_SHAPED and nx.is_connected(graph):
        places, aspect = _by_hops(graph, names, set(hosts))
        return Positions(tiers, places, is_mesh, aspect)
    return Positions(tiers, places, is_mesh)


def _in_tiers(tiers: Mapping[int, list[str]], in_circles: bool) -> Places:
    positions = {}
    for tier, names in tiers.items():
        height = (tier - min(tiers) + 0.5) / len(tiers)
        for number, name in enumerate(names):
            across, radius = (number + 0.5) / len(names), 0.47 - 0.25 * (tier - min(tiers)) / len(tiers)
            in_circle = (0.5 + radius * math.cos(math.tau * across), 0.5 + radius * math.sin(math.tau * across))
            positions[name] = in_circle if in_circles else (across, height)
    return positions


def _by_hops(graph: "nx.Graph[str]", names: list[str], hosts: set[str]) -> tuple[Places, float]:
    """Returns Kamada and Kawai's layout, turned so that its longest side is level, and its aspect."""
    for a, b, attributes in graph.edges(data=True):
        attributes["weight"] = _HOST_LINK if {a, b} & hosts else 1
    # From a circle in depth-first order, a ring does not end up twisted.
    start = nx.circular_layout(list(nx.dfs_preorder_nodes(graph, names[0])))
    found = nx.kamada_kawai_layout(graph, pos=start)
    points = {name: complex(*found[name]) for name in names}
    turn = math.atan2((moment := sum(point**2 for point in points.values())).imag, moment.real) / 2
    points = {name: point * complex(math.cos(turn), -math.sin(turn)) for name, point in points.items()}
    xs, ys = [point.real for point in points.values()], [point.imag for point in points.values()]
    first = points[min(hosts, key=names.index)]  # goes to the upper left
    xs, ys = [x if first.real <= fmean(xs) else -x for x in xs], [y if first.imag >= fmean(ys) else -y for y in ys]
    width = max(xs) - min(xs)
    height = max(max(ys) - min(ys), 0.1 * width)
    middle = (max(ys) + min(ys)) / 2
    places = {
        name: (_MARGIN + (1 - 2 * _MARGIN) * (x - min(xs)) / width, 0.5 + (1 - 2 * _MARGIN) * (y - middle) / height)
        for name, x, y in zip(names, xs, ys, strict=True)
    }
    return places, height / width
