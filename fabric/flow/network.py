"""A layout's links as capacities, and the paths that its routes and hashes give."""

from collections.abc import Callable
from itertools import count

from fabric.cluster.base_network import BaseNetwork
from fabric.cluster.errors import NoRouteError
from fabric.engine.clock import GLOBAL_DELAY, Clock
from fabric.flow.ports import PortParts, capacity_of
from fabric.flow.profile import Profile
from fabric.flow.sharing import Link, Sharing
from fabric.settings.settings import Settings
from protocols.units import SECOND
from protocols.wire.packet import Packet
from topologies.layout import Layout, LinkEnd


def rate_of(capacity: float) -> int:
    return round(capacity * 8 * SECOND)


class FlowNetwork(BaseNetwork):
    def __init__(self, layout: Layout, settings: Settings, priorities: set[int]) -> None:
        """`priorities` are those in which the traffic leaves its hosts."""
        super().__init__(layout, settings, Clock(GLOBAL_DELAY))
        self.priorities = priorities
        self._profiles = {name: Profile(settings.for_traffic(name)) for name in settings.dscps}
        self.profiles = list(self._profiles.values()) or [Profile(settings)]
        self._in_switches = settings.in_switches and Profile(settings.with_connections(settings.in_switches))
        self.sharing = Sharing(self.clock.globals, self.profiles[0].timeout)
        self.parts = PortParts(settings, priorities, self.sharing)
        self._target_utilisation = max(each.utilisation for each in self.profiles)
        self.ends: list[LinkEnd] = []  # by the number of their Link, with NVLink's after the network's
        self.links: list[Link] = []
        self._first_link: dict[str, int] = {}
        for name in (*layout.hosts, *layout.switches):
            self._first_link[name] = len(self.links)
            for end in layout.ends[name]:
                self.add_link(end)
        self.network_links = len(self.links)
        self.host_links = sum(len(layout.ends[host]) for host in layout.hosts)  # they come first
        self.may_fail: set[LinkEnd] = set()
        self.version = 0  # grows whenever paths or latencies may have changed
        self.on_new_version: dict[Callable[[int], None], None] = {}  # of the transfers in progress
        self.after_convergence.append(self.new_version)
        self._other_numbers = count(-1, -1)
        self._rates: dict[LinkEnd, int] = {}
        self._hashes = [self.seed_switch(name)[0] for name in layout.switches]

    def profile(self, traffic: str, near: LinkEnd, far: LinkEnd) -> Profile:
        """Returns that of a connection. One that ends in a switch may not be able to use its traffic's."""
        own, switches = self._profiles.get(traffic, self.profiles[0]), self.layout.switch_numbers
        if (
            self._in_switches
            and own.settings.transport.cls.is_lossy
            and (near.node in switches or far.node in switches)
        ):
            return self._in_switches
        return own

    def on_parts(self, loads: dict[Link, float], dscp: int, utilisation: float) -> dict[Link, float]:
        """Returns a flow's loads with those on ports moved to its class, and added to its controller's target."""
        parts, has_own_target = self.parts, utilisation < self._target_utilisation
        if not parts.has_priorities and not has_own_target:
            return loads
        moved, priority = dict[Link, float](), self.settings.priority_of(dscp)
        for link, load in loads.items():
            is_port = 0 <= link.number < self.network_links
            for each in parts.of_priority(link, priority) if is_port and parts.has_priorities else [link]:
                moved[each] = load
            if has_own_target and is_port and link.number >= self.host_links:
                moved[parts.of_utilisation(link, utilisation / self._target_utilisation)] = load
        return moved

    def add_link(self, end: LinkEnd) -> Link:
        self.ends.append(end)
        self.links.append(Link(len(self.links), capacity_of(end.rate) * self.usable_share(end)))
        return self.links[-1]

    def usable_share(self, end: LinkEnd) -> float:
        """Returns the share of a link that flows may fill. Controllers may leave some of each switch port unused."""
        return self._target_utilisation if end.node in self.layout.switch_numbers else 1.0

    def best_capacity(self, link: Link, utilisation: float) -> float:
        """Returns what a flow alone gets of a link that has no fault, if its controller aims at this utilisation."""
        if link.number < 0:
            return link.capacity
        is_at_switch = self.host_links <= link.number < self.network_links
        return capacity_of(self.ends[link.number].rate) * (utilisation if is_at_switch else 1.0)

    def add_limit(self, capacity: float) -> Link:
        """Returns a capacity that is no port's, such as that of a GPU's copies. Its number is negative."""
        return Link(next(self._other_numbers), capacity)

    def link(self, end: LinkEnd) -> Link:
        return self.links[self._first_link[end.node] + end.port]

    def is_between_switches(self, link: Link) -> bool:
        number = link.number
        return self.host_links <= number < self.network_links and self.ends[number].peer in self.layout.switch_numbers

    def latency(self, path: list[LinkEnd], frame_bytes: int, with_slowest: bool) -> int:
        """Returns a frame's time on an idle path. Without its slowest link, that is what the path adds to a message."""
        settings, time = self.settings, self.framing.time
        times = [time(frame_bytes, end.rate) for end in path]
        at_devices = (len(path) - 1) * settings.switch.latency
        at_devices += settings.switch.latency if path[-1].peer in self.layout.switch_numbers else settings.nic.latency
        return sum([end.delay for end in path]) + at_devices + sum(times) - (0 if with_slowest else max(times))

    def trace(self, near: LinkEnd, far: LinkEnd, src_port: int = 0, dest_qp: int = 0) -> list[LinkEnd]:
        layout, probe, path = self.layout, Packet(0), [near]
        src, dst = layout.address(near), layout.address(far)
        probe.src, probe.dst, probe.src_port, probe.dest_qp = src, dst, src_port, dest_qp
        while (node := path[-1].peer) != far.node:
            switch = layout.switch_numbers[node]
            ports = self.routes.ports(switch, path[-1].peer_port, src, dst, src_port)
            if not ports or len(path) > len(layout.switches):  # such a path runs in a loop
                raise NoRouteError(f"{node} has no route to {far.node}")
            path.append(layout.ends[node][ports[self._hashes[switch].of(probe) % len(ports)]])
        return path

    def new_version(self, now: int) -> None:
        self.version += 1
        for follow in list(self.on_new_version):
            follow(now)

    def expect_faults(self, sender: LinkEnd) -> None:
        self.may_fail.update((sender, self.layout.far_end(sender)))

    def set_up(self, senders: list[LinkEnd], up: bool, now: int) -> None:
        for end in senders:
            capacity = capacity_of(self.rate_now(end) if up else 0) * self.usable_share(end)
            for link, own in self.parts.with_capacity(self.link(end), capacity):
                self.sharing.set_capacity(link, own, now)

    def set_rates(self, rates: dict[LinkEnd, int], now: int) -> None:
        self._rates |= rates
        self.set_up([end for end in rates if self.is_up(end)], True, now)

    def rate_now(self, end: LinkEnd) -> int:
        """Returns the rate of a direction of a link for as long as it is up."""
        return self._rates.get(end, end.rate)
