"""The packet engine's cluster: channels over queue pairs, over NVLink, and through host memory."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from fabric.cluster.cluster import Cluster, Path
from fabric.engine.event_queue import EventQueue
from fabric.link.wire import Wire
from fabric.network.connection_group import ConnectionGroup
from fabric.network.connections import Connector
from fabric.network.flow_channel import FlowChannel
from fabric.network.losses import Losses
from fabric.network.multipath import Multipath
from fabric.network.network import Network
from fabric.network.read_group import ReadGroup
from fabric.network.reservations import Reservations
from fabric.network.staged_flow import StagedFlow
from fabric.network.staged_read import StagedRead
from fabric.nic.queue_pair import QueuePair
from fabric.server.channel import Channel, OnMessage
from fabric.server.host_memory import CopyEngine, StagedChannel
from fabric.server.nvlink import NVSWITCH, NvChannel, NvNode, NvPort
from protocols.wire.opcodes import READ
from topologies.layout import LinkEnd

_FLOWS_BETWEEN_RELEASES = 256


class PacketCluster(Cluster):
    moves_packets = True
    network: Network

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.losses = Losses(network)
        self.copy_engines: dict[tuple[str, bool], CopyEngine] = {}  # by host, and whether they copy out of its GPU
        self.connector = Connector(network)
        self.flows: list[FlowChannel] = []
        self.senders: dict[str, list[QueuePair]] = defaultdict(list)  # the hosts' queue pairs, by traffic
        self.on_release: Callable[[list[FlowChannel]], None] | None = None
        self.has_reservations = False
        self._reservations = Reservations(self.connector)
        self._opened_late: list[FlowChannel] = []
        self._next_release = _FLOWS_BETWEEN_RELEASES  # at this length of `_opened_late`
        self._multipath = Multipath(network)
        self._nodes: dict[str, NvNode] = {}
        for nvswitch, gpus in self.nvlink_domains.items():
            self._build_domain(nvswitch, gpus)

    def _build_domain(self, name: str, gpus: list[str]) -> None:
        network, rate, delay = self.network, self.settings.server.nvlink_rate, self.settings.server.nvlink_delay
        switch = self._nodes[name] = NvNode(name, EventQueue(), NVSWITCH, [])
        network.clock.devices.append(switch)
        for place, host in enumerate(gpus):
            gpu = self._nodes[host] = NvNode(host, self.event_queue(host), place, switch.channels)
            number = len(network.layout.ends[host])
            for node, own, peer, far in ((gpu, number, switch, place), (switch, place, gpu, number)):
                end = LinkEnd(node.name, own, peer.name, far, rate, delay)
                port = network.ports[end] = NvPort(node.event_queue, own, rate)
                port.wire = network.wires[end] = Wire(peer, far, delay, 0)
                node.ports.append(port)

    def event_queue(self, host: str) -> EventQueue:
        return self.network.nics[self.nic_of(host)].event_queue

    def open(
        self,
        traffic: str,
        src: str,
        dst: str,
        dscp: int,
        on_message: OnMessage,
        keep_data: bool,
        queue_pairs: int | None = None,
    ) -> Channel:
        if efficiency := self.nvlink_efficiency(src, dst):
            return NvChannel(self._nodes[src], self._nodes[dst], self.settings.server.transfer, efficiency, on_message)
        nics, receive = (self.nic_of(src), self.nic_of(dst)), self.into_gpu(dst, on_message)
        group = ConnectionGroup(self.connector, traffic, *nics, dscp, receive, keep_data, queue_pairs=queue_pairs)
        self.senders[traffic] += group.channel.senders
        return self.out_of_gpu(src, group.channel)

    def open_flow(
        self, traffic: str, src: str, dst: str, dscp: int, size: int, operation: int, path: Path = ()
    ) -> FlowChannel:
        outward, inward = self._engine(src, outward=True), self._engine(dst, outward=False)
        if operation == READ:
            group: ConnectionGroup = ReadGroup(self.connector, traffic, src, dst, dscp, size, path, outward, ())
        else:
            group = ConnectionGroup(self.connector, traffic, src, dst, dscp, size=size, path=path)
        if outward is None and inward is None:
            flow = FlowChannel(group, self._multipath, size, operation)
        else:
            flow = (StagedRead if group.reads else StagedFlow)(group, self._multipath, size, operation, outward, inward)
        self.flows.append(flow)
        self.senders[traffic] += flow.senders
        return flow

    def reserve_flow(self, traffic: str, src: str, dst: str) -> int | None:
        # A change of routes also acts on flows that have not started, and a copy engine's timer has its own age.
        if self.network.routes_may_change or self.copy_periods.get(src) or self.copy_periods.get(dst):
            return None
        self.has_reservations = True
        return self._reservations.reserve(traffic, src, dst)

    def open_reserved(
        self, reservation: int, traffic: str, src: str, dst: str, dscp: int, size: int, operation: int
    ) -> FlowChannel:
        if len(self._opened_late) >= self._next_release:
            self._release_ended_flows()
        reserved = self._reservations.claim(reservation, src, dst)
        if operation == READ:
            group: ConnectionGroup = ReadGroup(self.connector, traffic, src, dst, dscp, size, (), None, reserved)
        else:
            group = ConnectionGroup(self.connector, traffic, src, dst, dscp, size=size, reserved=reserved)
        self.flows.append(flow := FlowChannel(group, self._multipath, size, operation))
        self._opened_late.append(flow)
        return flow

    def _release_ended_flows(self) -> None:
        ended = dict.fromkeys(flow for flow in self._opened_late if flow.group.is_over())
        if self.on_release is not None:
            self.on_release(list(ended))
        self.connector.release([connection for flow in ended for connection in flow.group.connections])
        self._opened_late = [flow for flow in self._opened_late if flow not in ended]
        self.flows = [flow for flow in self.flows if flow not in ended]
        # This walks all that stays open, so the more there is of that, the longer until the next time.
        self._next_release = len(self._opened_late) + max(_FLOWS_BETWEEN_RELEASES, len(self.network.queue_pairs) // 16)

    def out_of_gpu(self, host: str, channel: Channel) -> Channel:
        engine = self._engine(host, outward=True)
        return channel if engine is None else StagedChannel(channel, engine)

    def into_gpu(self, host: str, on_message: OnMessage) -> OnMessage:
        engine = self._engine(host, outward=False)
        return on_message if engine is None else partial(engine.receive, on_message)

    def copy_latency(self, host: str) -> int:
        """Returns the longest latency that a copy through a host's memory will have."""
        engine = self._engine(host, outward=True)
        return 0 if engine is None else engine.longest_latency

    def _engine(self, host: str, outward: bool) -> CopyEngine | None:
        if not (periods := self.copy_periods.get(host)):
            return None
        if (host, outward) not in self.copy_engines:
            server = self.settings.server
            engine = CopyEngine(self.event_queue(host), server.copy_rate, server.copy_latency, periods)
            self.copy_engines[host, outward] = engine
        return self.copy_engines[host, outward]
