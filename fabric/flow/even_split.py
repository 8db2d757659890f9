"""Spraying and adaptive routing, as an even split over each switch's equal-cost ports.

Across a large fat-tree that spreads a connection over thousands of links. Most of them carry the same load as many
others at all times, so one link of each such class stands for all of it.
"""

from collections import Counter

from fabric.cluster.errors import NoRouteError
from fabric.flow.network import FlowNetwork
from fabric.flow.sharing import Link
from topologies.layout import LinkEnd
from topologies.symmetry import switch_colours


class EvenSplit:
    def __init__(self, network: FlowNetwork, is_symmetric: bool) -> None:
        """Call it once all faults are known. `is_symmetric` is false if some traffic picks its links itself."""
        self.network = network
        layout = network.layout
        self.stand_ins = list(network.links)  # for each link, the one that stands for its class
        self._colours = dict(layout.switch_numbers)
        if is_symmetric and not network.settings.layer.is_bridged:
            pinned = {name for pin in network.settings.pins for name in pin.via}
            self._colours = colours = switch_colours(layout, pinned, network.may_fail)
            classes: dict[object, Link] = {}
            for link, end in zip(network.links, network.ends, strict=True):
                if network.is_between_switches(link) and end not in network.may_fail:
                    alike = colours[end.node], colours[end.peer], end.rate, end.delay
                    self.stand_ins[link.number] = classes.setdefault(alike, link)
        self._class_sizes = Counter(
            link for own, link in zip(network.links, self.stand_ins, strict=True) if link is not own
        )
        self._between_switches: dict[tuple[str, str], dict[Link, float]] = {}
        network.before_convergence.append(self._between_switches.clear)

    def shares(self, near: LinkEnd, far: LinkEnd) -> dict[Link, float]:
        """Returns the share of a connection's bytes that each link carries."""
        network, layout = self.network, self.network.layout
        first, last = network.link(near), network.link(layout.far_end(far))
        if first is last:
            return {first: 1.0}
        if network.settings.pins or layout.twins:  # then two switches do not decide the paths
            return {first: 1.0} | self._follow_routes(near, far)
        if (key := (near.peer, far.peer)) not in self._between_switches:
            self._between_switches[key] = self._follow_routes(near, far)
            del self._between_switches[key][last]
        return {first: 1.0, last: 1.0} | self._between_switches[key]

    def _follow_routes(self, near: LinkEnd, far: LinkEnd) -> dict[Link, float]:
        network, layout, shares = self.network, self.network.layout, dict[Link, float]()
        src, dst = layout.address(near), layout.address(far)
        arriving = [(near, 1.0)]  # a link into each class of switches, with the share that the whole class gets
        for _ in layout.switches:
            onward: dict[object, tuple[LinkEnd, float]] = {}
            for came_by, share in arriving:
                ports = network.routes.ports(layout.switch_numbers[came_by.peer], came_by.peer_port, src, dst, 0)
                if not ports:
                    raise NoRouteError(f"{came_by.peer} has no route to {far.node}")
                for end in (layout.ends[came_by.peer][port] for port in ports):
                    link, part = self.stand_ins[network.link(end).number], share / len(ports)
                    shares[link] = shares.get(link, 0.0) + part / (self._class_sizes[link] + 1)
                    if end.peer != far.node:
                        key = end if layout.is_dragonfly else self._colours[end.peer]  # there the way in matters
                        onward[key] = end, onward.get(key, (end, 0.0))[1] + part
            if not (arriving := list(onward.values())):
                return shares
        raise NoRouteError(f"the routes from {near.node} to {far.node} run in a loop")
