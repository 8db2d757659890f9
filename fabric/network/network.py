"""Builds the devices of a layout, and wires them."""

from collections.abc import Collection, Iterable
from functools import cache

from fabric.cluster.base_network import BaseNetwork, LogEntry
from fabric.engine.clock import Clock
from fabric.engine.event_queue import EventQueue
from fabric.link.credits import CreditedArrival, CreditFlowControl
from fabric.link.pfc import PriorityFlowControl
from fabric.link.port import Port
from fabric.link.wire import Wire
from fabric.network.control_plane import ControlPlane
from fabric.network.internal_port import InternalPort
from fabric.network.pause_renewal import renew_pauses
from fabric.network.switch_queues import open_accounts, set_up_queues
from fabric.network.tracing import Tracer
from fabric.nic.nic import Nic
from fabric.nic.ns3_order import Arrivals, Ns3Port, order_as_ns3
from fabric.nic.port import NicPort
from fabric.nic.queue_pair import QueuePair
from fabric.server.nvlink import NvPort
from fabric.settings.settings import CNP_RESERVE_PER_PORT, Settings
from fabric.switch.ingress import Ingress
from fabric.switch.port import SwitchPort
from fabric.switch.switch import Switch
from protocols.balancing import Balancer
from protocols.classes import ClassScheduler
from protocols.link.buffer import SharedBuffer
from protocols.link.credits import UPDATE_BYTES
from protocols.units import NEVER
from protocols.wire.flow_hash import FlowHash
from protocols.wire.packet import Packet
from topologies.layout import Layout, LinkEnd

PLAIN_WINDOWS = 8
_FRAMES_OF_SLACK = 4  # by which other classes may hold a limited one back, without lowering its rate


class Network(BaseNetwork):
    def __init__(self, layout: Layout, settings: Settings, linked_hosts: Collection[str] = ()) -> None:
        """The `linked_hosts` share one event queue, so that an event at one can act on another at once."""
        super().__init__(layout, settings, Clock(_fastest_crossing(layout, settings)))
        self._linked = dict.fromkeys(linked_hosts, EventQueue())
        self.ports: dict[LinkEnd, Port] = {}
        self.wires: dict[LinkEnd, Wire] = {}  # by the end that sends into each
        self.queue_pairs: list[QueuePair] = []
        self.moved_flows: set[int] = set()  # those that a balancer has moved to another path, unless it sprays
        self.device_log: list[LogEntry] = []  # what devices log within a window, and so in the order of the nodes
        # Hosts' NICs, and under a switch's name its aggregation node once a tree needs one.
        self.nics = {name: self._build_nic(name) for name in layout.hosts}
        self.switches = {name: self._build_switch(name) for name in layout.switches}
        self.clock.devices += [*self.nics.values(), *self.switches.values()]
        self._leapfrog_if_possible()
        self._internal_ports: dict[LinkEnd, InternalPort] = {}
        for end, port in self.ports.items():
            port.wire = self.wires[end] = self._build_wire(end)
        for end in self.ports if settings.layer.has_credits else ():
            self._add_credits(end)
        for switch in self.switches.values() if settings.wire.tie_order == "ns3" else ():
            self._order_as_ns3(switch)
        self.address_of = cache(layout.address)
        self._tracer = Tracer(layout.ends, self.switches, self.framing, settings.switch.latency, settings.nic.latency)
        self.crossing_time = self._tracer.crossing_time
        self.control_plane = ControlPlane(layout, settings, list(self.switches.values()), self.random)
        self.control_plane.install(self.routes, self.dead)

    def converge(self, now: int) -> None:
        super().converge(now)
        self.control_plane.install(self.routes, self.dead)

    def expect_faults(self, sender: LinkEnd) -> None:
        self.wires[sender].may_fail = True

    def set_up(self, senders: list[LinkEnd], up: bool, now: int) -> None:
        for end in senders:
            self.wires[end].set_up(up)
            self.ports[end].flow_control.on_link_change(now)
        for end in senders if up else ():
            renew_pauses(self, end, now, restarts=True)

    def set_rates(self, rates: dict[LinkEnd, int], now: int) -> None:
        for end, rate in rates.items():
            self.ports[end].set_rate(rate, now)
        link = next(iter(rates))
        ports = [self.ports[end] for end, _ in self.both_directions(link)]
        for port in ports:
            port.pause_rate = min(each.rate for each in ports)
        renew_pauses(self, link, now, restarts=False)

    def bypass_plain_wires(self) -> None:
        """Speeds up the wires that have neither a carrier nor a fault. Call it once those are known."""
        window, frame = self.clock.window, self.settings.max_frame_bytes
        for end, port in self.ports.items():
            # An event queue that serves several devices runs with the inbox of only one.
            if not isinstance(port, NvPort) and end.peer not in self._linked:
                port.bypass_plain_wire(PLAIN_WINDOWS * window - self.framing.time(frame, port.rate))

    def _leapfrog_if_possible(self) -> None:
        if not self._linked and self.settings.gpus_per_server == 1 and (sides := self.layout.bipartition()):
            devices = {device.name: device for device in self.clock.devices}
            self.clock.leapfrog(*([devices[name] for name in side] for side in sides))

    def _build_nic(self, name: str) -> Nic:
        nic = Nic(name, self._linked.get(name) or EventQueue())
        for end in self.layout.ends[name]:
            kind = Ns3Port if self.settings.wire.tie_order == "ns3" and end.peer in self.layout.prefix_of else NicPort
            address, pause_acks = self.layout.address(end), self.settings.nic.pause_acks
            nic.ports.append(kind(nic.event_queue, end.port, end.rate, self.framing, address, pause_acks))
            self._add_port(end, nic.ports[-1])
        return nic

    def _add_port(self, end: LinkEnd, port: NicPort | SwitchPort) -> None:
        self.ports[end], port.dscp_map = port, self.settings.dscp_map
        if self.settings.has_classes:
            slack = self.framing.time(_FRAMES_OF_SLACK * self.settings.max_frame_bytes, end.rate)
            port.set_classes(ClassScheduler(self.settings.service_classes, slack))
        if not self.settings.layer.has_credits:
            port.flow_control = PriorityFlowControl(port)

    def _build_switch(self, name: str) -> Switch:
        settings, ends = self.settings, self.layout.ends[name]
        # Credits keep each virtual lane within its own buffer.
        pool = NEVER if settings.layer.has_credits else settings.pool(ends)
        ingress = Ingress(SharedBuffer(pool, CNP_RESERVE_PER_PORT * len(ends)), settings.nic.pause_acks)
        flow_hash, random = self.seed_switch(name)
        balancer = self._build_balancer(name, flow_hash)
        switch = Switch(name, EventQueue(), self.layout.prefix_of[name], ingress, balancer)
        for end in ends:
            port = SwitchPort(switch.event_queue, end.port, end.rate, self.framing, ingress, settings.telemetry_units)
            switch.ports.append(port)
            self._add_port(end, port)
            open_accounts(switch, port, self.layout, settings)
        set_up_queues(switch, self.layout, settings, self.clock, random)
        switch.dscp_map = settings.dscp_map
        switch.latest_choices = None if settings.balances_by_hash else {}
        switch.moved_flows = None if settings.sprays else self.moved_flows
        return switch

    def _build_balancer(self, name: str, flow_hash: FlowHash) -> Balancer:
        chosen, random = self.settings.balancer, self.random(f"balance/{name}")
        balancer = chosen.cls(chosen.params, self.settings.switch, name, flow_hash, random)
        balancer.start(0)
        return balancer

    def _add_credits(self, end: LinkEnd) -> None:
        port, settings = self.ports[end], self.settings
        siblings = self.switches[end.node].ingress.credits if end.node in self.switches else []
        credits = CreditFlowControl(
            port, self.wires[end], siblings, settings.link.lane_buffer, settings.max_frame_bytes
        )
        port.flow_control = credits
        arriving = self.wires[self.layout.far_end(end)]
        arriving.carrier = CreditedArrival(arriving, credits)
        if end.node in self.switches:
            siblings.append(credits)

    def _order_as_ns3(self, switch: Switch) -> None:
        arrivals = Arrivals(switch.event_queue, list(switch.ports))
        for end in self.layout.ends[switch.name]:
            host_end = self.layout.far_end(end)
            if isinstance(port := self.ports[host_end], Ns3Port):
                order_as_ns3(port, self.wires[host_end], self.wires[end], arrivals)

    def _build_wire(self, end: LinkEnd) -> Wire:
        if end.peer in self.switches:
            return Wire(self.switches[end.peer], end.peer_port, end.delay, self.settings.switch.latency)
        return Wire(self.nics[end.peer], end.peer_port, end.delay, self.settings.nic.latency)

    def nic_port(self, end: LinkEnd) -> NicPort:
        """Returns a host's port, or the port by which a switch's aggregation node feeds one of the switch's own."""
        if end.node not in self.switches:
            return self.nics[end.node].ports[end.port]
        if end not in self._internal_ports:
            switch = self.switches[end.node]
            if end.node not in self.nics:
                switch.aggregation_node = self.nics[end.node] = Nic(end.node, switch.event_queue)
            nic = self.nics[end.node]
            number = len(switch.ports) + len(nic.ports)
            port = InternalPort(switch.event_queue, number, self.layout.address(end), switch.ports[end.port])
            open_accounts(switch, port, self.layout, self.settings)
            nic.ports.append(port)
            self._internal_ports[end] = port
        return self._internal_ports[end]

    def probe(self, near: LinkEnd, far: LinkEnd, src_port: int = 0, dest_qp: int = 0) -> Packet:
        """Returns a packet with the headers that routing reads."""
        probe = Packet(0)
        probe.src, probe.dst = self.address_of(near), self.address_of(far)
        probe.src_port, probe.dest_qp = src_port, dest_qp
        return probe

    def trace(self, near: LinkEnd, far: LinkEnd, src_port: int = 0, dest_qp: int = 0) -> list[LinkEnd]:
        return self._tracer.trace(near, far.node, self.probe(near, far, src_port, dest_qp))

    def both_directions(self, end: LinkEnd) -> Iterable[tuple[LinkEnd, Wire]]:
        return [(sender, self.wires[sender]) for sender in (end, self.layout.far_end(end))]


def _fastest_crossing(layout: Layout, settings: Settings) -> int:
    framing = settings.framing
    smallest = UPDATE_BYTES if settings.layer.has_credits else framing.smallest()
    fastest = min(end.delay + framing.time(smallest, end.rate) for end in layout.links)
    return min(fastest, settings.server.nvlink_delay + 1) if settings.gpus_per_server > 1 else fastest
