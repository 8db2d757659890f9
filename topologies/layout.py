"""A fabric as tables of ports, for devices, routes and trees."""

from collections.abc import Collection
from typing import NamedTuple

from topologies import addresses
from topologies.cabling import Cabling
from topologies.distances import UNREACHABLE, Neighbours, distances_from

NO_GROUP = -1


class LinkEnd(NamedTuple):
    node: str
    port: int
    peer: str
    peer_port: int
    rate: int
    delay: int


class Layout:
    def __init__(self, cabling: Cabling) -> None:
        self.cabling, nodes = cabling, cabling.nodes
        self.hosts = cabling.with_role("host")
        self.storage_nodes = [name for name in self.hosts if nodes[name].get("storage")]
        self.gpus = [name for name in self.hosts if not nodes[name].get("storage")]
        self.switches = cabling.with_role("switch")
        self.switch_numbers = {name: number for number, name in enumerate(self.switches)}
        self.ends: dict[str, list[LinkEnd]] = {name: [] for name in nodes}
        for a, a_port, b, b_port, rate, delay in cabling.links:
            self.ends[a].append(LinkEnd(a, a_port, b, b_port, rate, delay))
            self.ends[b].append(LinkEnd(b, b_port, a, a_port, rate, delay))
        self.links = self._one_end_of_each_link()
        for ends in self.ends.values():
            ends.sort()
        self.neighbours = self.neighbours_without(())
        self.plane_of = self._find_planes()
        # Both ends of each link between two hosts, with its number. Such a link is a plane and a subnet of its own.
        direct = [
            end for end in self.links if end.node not in self.switch_numbers and end.peer not in self.switch_numbers
        ]
        self.back_to_back = {end: number for number, link in enumerate(direct) for end in (link, self.far_end(link))}
        self._front_end = {self.plane_of[name] for name in self.switches if nodes[name].get("front_end")}
        # The number in a switch's addresses: its own, or its twin's.
        self.prefix_of = {name: self.switch_numbers[nodes[name].get("twin_of", name)] for name in self.switches}
        self.twins = {own: number for number, own in enumerate(self.prefix_of.values()) if own != number}
        self.groups: list[int] = [nodes[name].get("group", NO_GROUP) for name in self.switches]
        self.is_dragonfly = any(group != NO_GROUP for group in self.groups)

    def _one_end_of_each_link(self) -> list[LinkEnd]:
        """Returns the links in networkx's order of edges: by their earlier node, and with parallel ones together."""
        links, done = [], set[str]()
        for name, ends in self.ends.items():
            by_peer: dict[str, list[LinkEnd]] = {}
            for end in ends:
                if end.peer not in done:
                    by_peer.setdefault(end.peer, []).append(end)
            links += [end for parallel in by_peer.values() for end in parallel]
            done.add(name)
        return links

    def neighbours_without(self, dead: Collection[LinkEnd]) -> Neighbours:
        """Returns the switches' neighbours without the links in `dead`, which holds both ends of each."""
        return [
            [
                UNREACHABLE if dead and end in dead else self.switch_numbers.get(end.peer, UNREACHABLE)
                for end in self.ends[name]
            ]
            for name in self.switches
        ]

    def _find_planes(self) -> dict[str, int]:
        """Returns each switch's plane. A plane is a set of switches that reach each other."""
        plane_of: dict[str, int] = {}
        for number, name in enumerate(self.switches):
            if name not in plane_of:
                distances = zip(self.switches, distances_from(number, self.neighbours), strict=True)
                plane = max(plane_of.values(), default=-1) + 1
                plane_of |= {switch: plane for switch, distance in distances if distance != UNREACHABLE}
        return plane_of

    def bipartition(self) -> list[list[str]]:
        """Returns the two sides of a bipartite fabric, or an empty list if it is not bipartite."""
        is_first: dict[str, bool] = {}
        for origin in self.ends:
            reached = [] if origin in is_first else [origin]
            is_first.setdefault(origin, True)
            for name in reached:
                for end in self.ends[name]:
                    if end.peer not in is_first:
                        is_first[end.peer] = not is_first[name]
                        reached.append(end.peer)
                    elif is_first[end.peer] == is_first[name]:
                        return []
        return [[name for name in self.ends if is_first[name] == side] for side in (True, False)]

    def far_end(self, end: LinkEnd) -> LinkEnd:
        return self.ends[end.peer][end.peer_port]

    def between(self, a: str, b: str) -> list[LinkEnd]:
        """Returns the ends at `a` of the links that join it to `b`."""
        return [end for end in self.ends[a] if end.peer == b]

    def address(self, end: LinkEnd) -> int:
        """Returns the address of a host's port, or of a switch's aggregation node."""
        if end.node in self.switch_numbers:
            return addresses.address(self.prefix_of[end.node], addresses.SWITCH_ITSELF)
        return addresses.address(
            self.prefix_at(end), int(end.node > end.peer) if end in self.back_to_back else end.peer_port
        )

    def prefix_at(self, end: LinkEnd) -> int:
        """Returns the number of the subnet that a host's port is in."""
        return len(self.switches) + self.back_to_back[end] if end in self.back_to_back else self.prefix_of[end.peer]

    def plane_at(self, end: LinkEnd) -> int:
        """Returns the plane that a host's port is in."""
        return len(self.switches) + self.back_to_back[end] if end in self.back_to_back else self.plane_of[end.peer]

    def ends_by_plane(self, host: str) -> dict[int, list[LinkEnd]]:
        by_plane: dict[int, list[LinkEnd]] = {}
        for end in self.ends[host]:
            by_plane.setdefault(self.plane_at(end), []).append(end)
        return by_plane

    def common_planes(self, hosts: list[str]) -> list[int]:
        """Returns the planes that all the hosts are in. The front end counts only if one of them is a storage node."""
        planes = set.intersection(*(set(self.ends_by_plane(host)) for host in hosts))
        if self._front_end and not any(host in self.storage_nodes for host in hosts):
            planes -= self._front_end
        return sorted(planes)

    def port_pairs(self, src: str, dst: str) -> list[tuple[LinkEnd, LinkEnd]]:
        """Pairs each port of `src` that can reach `dst` with a port of `dst` in the same plane."""
        if len(self.ends[src]) == len(self.ends[dst]) == 1 and not (self._front_end or self.back_to_back):
            (near_end,), (far_end,) = self.ends[src], self.ends[dst]  # the usual case, and five times as quick
            return [(near_end, far_end)] if self.plane_of[near_end.peer] == self.plane_of[far_end.peer] else []
        far = self.ends_by_plane(dst)
        planes = self.common_planes([src, dst]) if self._front_end else far
        return [
            (end, far[plane][index % len(far[plane])])
            for plane, ends in self.ends_by_plane(src).items()
            if plane in planes
            for index, end in enumerate(ends)
        ]

    def rate_of(self, host: str) -> int:
        """Returns the total rate of a host's links. A GPU's link to the front end does not count."""
        return sum(end.rate for plane in self.common_planes([host]) for end in self.ends_by_plane(host)[plane])
