"""All the paths that a balancer may give a connection, as a list of hops."""

from functools import cache
from typing import NamedTuple

from fabric.network.connections import Connection
from fabric.network.network import Network
from protocols.units import NEVER
from topologies.distances import distances_from
from topologies.layout import LinkEnd


class PathHop(NamedTuple):
    """The links of which a packet takes one at some step of its path."""

    links: frozenset[LinkEnd]
    capacity: int  # the rate at which they can carry packets together
    rate: int  # of the fastest
    latency: int  # of the shortest


class Multipath:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._between_switches: dict[object, tuple[list[PathHop], list[LinkEnd]]] = {}
        self._only = cache(lambda link: self._hop([link]))
        network.before_convergence.append(self._between_switches.clear)

    def _hop(self, links: list[LinkEnd]) -> PathHop:
        rates = [link.rate for link in links]
        return PathHop(
            frozenset(links), sum(rates), max(rates), min(self.network.wires[link].latency for link in links)
        )

    def hops_of(self, connection: Connection) -> tuple[list[PathHop], list[PathHop]]:
        """Returns the hops out and back of a connection between two hosts."""
        if self.network.settings.balances_by_hash and not connection.near.endpoint.sprays:
            return list(map(self._only, connection.path)), list(map(self._only, connection.return_path))
        near, far = connection.ports
        return self._hops(near, far), self._hops(far, near)

    def _hops(self, near: LinkEnd, far: LinkEnd) -> list[PathHop]:
        network = self.network
        if near.peer == far.node:
            return [self._only(near)]
        by_address = network.settings.pins or network.dead
        key = (near, far) if by_address else (near.peer, far.peer)
        if key not in self._between_switches:
            search = self._across_dragonfly if network.layout.is_dragonfly else self._follow_routes
            self._between_switches[key] = search(near, far)
        hops, arrivals = self._between_switches[key]
        last_switches = {link.peer for link in arrivals} or {near.peer}
        last = [network.layout.ends[name][far.peer_port] for name in last_switches]
        return [self._only(near), *hops, self._hop(last)]

    def _follow_routes(self, near: LinkEnd, far: LinkEnd) -> tuple[list[PathHop], list[LinkEnd]]:
        """Returns the hops between switches, and the links of the last of them."""
        network, probe, hops = self.network, self.network.probe(near, far), list[PathHop]()
        links, arrivals = [near], list[LinkEnd]()
        while True:
            links = [
                network.layout.ends[name][port.number]
                for name, came_by in {link.peer: link.peer_port for link in links}.items()
                for port in network.switches[name].candidates(probe, came_by)
            ]
            if any(link.peer == far.node for link in links):
                return hops, arrivals
            hops.append(self._hop(arrivals := links))

    def _across_dragonfly(self, near: LinkEnd, far: LinkEnd) -> tuple[list[PathHop], list[LinkEnd]]:
        """Does the same for a dragonfly, whose paths differ in length.

        Any of their links may serve at any hop. One hop stands for their narrowest cut, and the others do not limit.
        """
        layout, numbers = self.network.layout, self.network.layout.switch_numbers
        source, destination = numbers[near.peer], numbers[far.peer]
        if source == destination:
            return [], [far]
        if self.network.settings.balancer.cls.takes_detours and layout.groups[source] != layout.groups[destination]:
            links = [link for name in layout.switches for link in layout.ends[name] if link.peer in numbers]
            cut = min(sum(link.rate for link in layout.ends[end.peer] if link.peer in numbers) for end in (near, far))
        else:
            import networkx as nx  # slow to import

            links = self._links_on_routes(near, far)
            graph: nx.DiGraph[str] = nx.DiGraph()
            for link in links:
                before = graph.get_edge_data(link.node, link.peer, {"capacity": 0})["capacity"]
                graph.add_edge(link.node, link.peer, capacity=before + link.rate)
            cut = int(nx.maximum_flow_value(graph, near.peer, far.peer))
        hop, count = self._hop(links), distances_from(source, layout.neighbours)[destination]
        return [hop._replace(capacity=cut)] + [hop._replace(links=frozenset(), capacity=NEVER)] * (count - 1), [far]

    def _links_on_routes(self, near: LinkEnd, far: LinkEnd) -> list[LinkEnd]:
        """Returns the links between switches that the routes may lead a packet over."""
        network, probe, found = self.network, self.network.probe(near, far), [near]
        for link in found:
            for port in network.switches[link.peer].candidates(probe, link.peer_port):
                if (onward := network.layout.ends[link.peer][port.number]).peer != far.node and onward not in found:
                    found.append(onward)
        return found[1:]
