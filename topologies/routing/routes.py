"""All the routes of a fabric at one time, as port numbers. Both engines forward by them."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import product

from topologies.addresses import ANY_SOURCE, port_of, switch_of
from topologies.distances import UNREACHABLE, distances_from
from topologies.layout import Layout, LinkEnd
from topologies.routing.by_destination import DestinationTable, assign_routes
from topologies.routing.dragonfly import Paths, paths_to
from topologies.routing.pins import pinned_ports
from topologies.routing.shortest_paths import ShortestPaths, Tables, ports_toward, spanning_tree
from topologies.routing.tables import route_tables

Pin = tuple[str, str, Sequence[str]]  # the source, the destination, and the switches to pass


class Routes:
    def __init__(
        self, layout: Layout, dead: Collection[LinkEnd], pins: Iterable[Pin], is_bridged: bool, destination_tables: int
    ) -> None:
        """Routes around the `dead` links. With `destination_tables`, each destination has that many single routes."""
        self.layout = layout
        self.neighbours = layout.neighbours_without(dead) if dead else layout.neighbours
        self.blocked = self._keep_spanning_tree() if is_bridged else set()  # both ends of each link that it leaves out
        # For each switch, the ports by source and destination address. These come before all other routes.
        self.by_address: list[dict[tuple[int, int], list[int]]] = [{} for _ in layout.switches]
        self._withdraw_bonded_links(dead)
        self._pin_paths(pins, dead)
        self.across_dragonfly: list[list[tuple[Paths, Paths]]] = []  # by destination, and then by switch
        self.by_destination: list[DestinationTable] = []
        if layout.is_dragonfly and not is_bridged:
            self.across_dragonfly = [paths_to(n, self.neighbours, layout.groups) for n in range(len(layout.switches))]
        elif destination_tables:
            self._assign_by_destination(destination_tables)
        self._shortest = ShortestPaths(self.neighbours, layout.twins)
        self._prefixes = list(layout.prefix_of.values())

    @cached_property
    def tables(self) -> Tables:
        """The shortest paths from every switch to every other. `ports` works out only those that it is asked for."""
        return route_tables(self.neighbours, self.layout.twins)

    def ports(self, switch: int, came_by: int, src: int, dst: int, src_port: int) -> list[int]:
        """Returns the ports by which a switch may forward a packet with these addresses and this UDP source port."""
        own = self.by_address[switch]
        if own and (ports := own.get((src, dst), own.get((ANY_SOURCE, dst)))) is not None:
            return ports
        destination = switch_of(dst)
        if self.across_dragonfly and destination != switch:
            groups, previous = self.layout.groups, self.layout.neighbours[switch][came_by]
            after_local_link = previous != UNREACHABLE and groups[previous] == groups[switch]
            return self.across_dragonfly[destination][switch][after_local_link].ports
        if self.by_destination:
            table = self.by_destination[src_port % len(self.by_destination)]
            if (port := table[switch][destination][port_of(dst)]) != UNREACHABLE:
                return [port]
        return [port_of(dst)] if destination == self._prefixes[switch] else self._shortest.ports(switch, destination)

    def _keep_spanning_tree(self) -> set[LinkEnd]:
        layout = self.layout
        far_ports = [[end.peer_port for end in layout.ends[name]] for name in layout.switches]
        self.neighbours = spanning_tree(self.neighbours, far_ports)
        return {
            end
            for name, peers in zip(layout.switches, self.neighbours, strict=True)
            for end in layout.ends[name]
            if end.peer in layout.switch_numbers and peers[end.port] == UNREACHABLE
        }

    def _assign_by_destination(self, count: int) -> None:
        layout = self.layout
        host_ports = [
            [end.port for end in layout.ends[name] if end.peer not in layout.switch_numbers] for name in layout.switches
        ]
        for _ in range(count):
            avoiding = self.by_destination[-1] if self.by_destination else None
            self.by_destination.append(assign_routes(self.tables, self.neighbours, host_ports, avoiding))

    def _withdraw_bonded_links(self, dead: Collection[LinkEnd]) -> None:
        """Routes a bonded host that has lost its link to one switch of a pair through the other switch.

        One that has lost both has no route.
        """
        layout, withdrawn = self.layout, set[int]()
        for pair in layout.twins.items():
            for own, twin in (pair, pair[::-1]):
                lost = [end for end in layout.ends[layout.switches[own]] if end in dead]
                addresses = [
                    layout.address(layout.far_end(end)) for end in lost if end.peer not in layout.switch_numbers
                ]
                distances = distances_from(twin, self.neighbours) if addresses else []
                for (number, routes), address in product(enumerate(self.by_address), addresses):
                    if address in withdrawn:
                        routes[ANY_SOURCE, address] = []
                    elif number != twin:
                        routes[ANY_SOURCE, address] = ports_toward(number, distances, self.neighbours)
                withdrawn.update(addresses)

    def _pin_paths(self, pins: Iterable[Pin], dead: Collection[LinkEnd]) -> None:
        layout = self.layout
        for src, dst, via in pins:
            for near, far in layout.port_pairs(src, dst):
                for number, ports in pinned_ports(layout, self.neighbours, near, far, via).items():
                    if far not in dead:
                        self.by_address[number][layout.address(near), layout.address(far)] = ports
