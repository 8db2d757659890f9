"""Shortest-path routes between switches."""

from __future__ import annotations

from typing import final

from topologies.distances import UNREACHABLE, Neighbours, distances_from, distances_from_nearest

# `tables[switch][destination]` lists the equal-cost ports. Equal lists are one object.
Tables = list[list[list[int]]]


def ports_toward(switch: int, distances: list[int], neighbours: Neighbours) -> list[int]:
    """Returns the ports of `switch` that lead one hop closer to the origin of `distances`."""
    return [
        port
        for port, neighbour in enumerate(neighbours[switch])
        if neighbour != UNREACHABLE and distances[neighbour] == distances[switch] - 1
    ]


def spanning_tree(neighbours: Neighbours, far_ports: list[list[int]]) -> Neighbours:
    """Returns the neighbours in a shortest-path tree of each plane, rooted at the plane's last switch."""
    kept = [[UNREACHABLE] * len(ports) for ports in neighbours]
    done = [False] * len(neighbours)
    for root in reversed(range(len(neighbours))):
        if done[root]:
            continue
        distances = distances_from(root, neighbours)
        for switch, distance in enumerate(distances):
            done[switch] = done[switch] or distance != UNREACHABLE
            if distance > 0:
                port = ports_toward(switch, distances, neighbours)[0]
                parent = kept[switch][port] = neighbours[switch][port]
                kept[parent][far_ports[switch][port]] = switch
    return kept


@final
class ShortestPaths:
    """Works out the entries of `route_tables` on demand, since a large fabric's traffic uses few of them."""

    def __init__(self, neighbours: Neighbours, twins: dict[int, int]) -> None:
        self.neighbours = neighbours
        self.twins = twins
        self._toward: dict[int, _Toward] = {}
        self._by_neighbours: dict[frozenset[int], _Toward] = {}

    def ports(self, switch: int, destination: int) -> list[int]:
        twin = self.twins.get(destination, destination)
        if destination not in self._toward:
            # The leaves of a pod have the same neighbours, so one search from those serves them all.
            around = frozenset(self.neighbours[destination] + self.neighbours[twin]) - {UNREACHABLE, destination, twin}
            if around not in self._by_neighbours:
                self._by_neighbours[around] = _Toward(distances_from_nearest(list(around), self.neighbours))
            self._toward[destination] = self._by_neighbours[around]
        toward = self._toward[destination]
        if toward.distances[switch] == 0:
            return [port for port, peer in enumerate(self.neighbours[switch]) if peer in (destination, twin)]
        if switch not in toward.ports:
            toward.ports[switch] = ports_toward(switch, toward.distances, self.neighbours)
        return toward.ports[switch]


@final
class _Toward:
    """Each switch's distance to the nearest neighbour of a destination, and the ports that lead there."""

    def __init__(self, distances: list[int]) -> None:
        self.distances = distances
        self.ports: dict[int, list[int]] = {}
