"""Positions a fabric's nodes in a drawing.

A Clos stands in tiers, with a second plane below the hosts. A mesh, in which switches of one tier are linked, is drawn
so that distances match hops, which gives a dumbbell, a chain or a ring its own shape. A large mesh is a circle.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from experiments.results.figures import grouped
from topologies.hop_counts import hop_counts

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
    peers: dict[str, list[str]] = {host: [] for host in hosts}
    left_out = set(nvswitches)
    for a, b in (link for link in links if left_out.isdisjoint(link)):
        peers.setdefault(a, []).append(b)
        peers.setdefault(b, []).append(a)
    depths = hop_counts(peers, hosts)
    names = sorted(depths, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    order = {name: number for number, name in enumerate(names)}
    below = _second_planes({name: [x for x in peers[name] if depths[x]] for name in names if depths[name]})
    tiers = grouped(names, lambda name: -depths[name] if name in below else depths[name])
    is_mesh = any(depths[a] == depths.get(b) for a, b in links if a in depths)
    if nvswitches:
        tiers[min(tiers) - 1] = list(nvswitches)
    elif all(len(set(peers[host])) == 1 for host in hosts):  # each then stands beside its switch, whatever its name
        tiers[0].sort(key=lambda host: order[peers[host][0]])
    places = _in_tiers(tiers, is_mesh)
    if is_mesh and not nvswitches and len(hop_counts(peers, names[:1])) == len(places) <= _MAX_SHAPED:
        places, aspect = _by_hops({name: peers[name] for name in names}, set(hosts))
        return Positions(tiers, places, is_mesh, aspect)
    return Positions(tiers, places, is_mesh)


def _second_planes(peers: dict[str, list[str]]) -> set[str]:
    """Returns every other one of the sets of switches that only hosts join."""
    planes: list[set[str]] = []
    seen = set[str]()
    for switch in peers:
        if switch not in seen:
            planes.append(set(hop_counts(peers, [switch])))
            seen |= planes[-1]
    return set[str]().union(*planes[1::2])


def _in_tiers(tiers: Mapping[int, list[str]], in_circles: bool) -> Places:
    positions = {}
    for tier, names in tiers.items():
        height = (tier - min(tiers) + 0.5) / len(tiers)
        for number, name in enumerate(names):
            across, radius = (number + 0.5) / len(names), 0.47 - 0.25 * (tier - min(tiers)) / len(tiers)
            in_circle = (0.5 + radius * math.cos(math.tau * across), 0.5 + radius * math.sin(math.tau * across))
            positions[name] = in_circle if in_circles else (across, height)
    return positions


def _by_hops(peers: dict[str, list[str]], hosts: set[str]) -> tuple[Places, float]:
    """Returns Kamada and Kawai's layout, turned so that its longest side is level, and its aspect."""
    import networkx as nx  # slow to import, and few fabrics need it

    graph: nx.Graph[str] = nx.Graph([(name, peer) for name, own in peers.items() for peer in own])
    names = list(peers)
    for a, b, attributes in graph.edges(data=True):
        attributes["weight"] = _HOST_LINK if {a, b} & hosts else 1
    # From a circle in depth-first order, a ring does not end up twisted.
    start = nx.circular_layout(nx.path_graph(list(nx.dfs_preorder_nodes(graph, names[0]))))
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
