"""Opens connections on a network."""

from dataclasses import dataclass

from fabric.cluster.base_network import NoRouteError
from fabric.cluster.cluster import Path
from fabric.network.network import Network
from fabric.nic.queue_pair import QueuePair
from fabric.switch.forwarding import key_of
from protocols.cc.base import FlowInfo
from protocols.rc.read_endpoints import Reader, ReadTarget
from protocols.transport import Endpoint
from protocols.wire.opcodes import ACKNOWLEDGE, MIDDLE, WRITE
from topologies.layout import LinkEnd

_MAX_BDP = 2**45  # so that the window of a channel's queue pairs together fits into 64 bits


@dataclass(frozen=True, slots=True)
class Connection:
    near: QueuePair
    far: QueuePair
    path: list[LinkEnd]
    return_path: list[LinkEnd]

    @property
    def ports(self) -> tuple[LinkEnd, LinkEnd]:
        return self.path[0], self.return_path[0]

    @property
    def requester(self) -> QueuePair:
        """The end at which messages are posted and completed: the sender, or the reader."""
        return self.far if self.far.endpoint.issues_reads else self.near

    def reversed(self) -> "Connection":
        return Connection(self.far, self.near, self.return_path, self.path)


class Connector:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._frame_bytes: dict[str, tuple[int, int]] = {}  # of each traffic entry's data and ACKs
        in_switches = network.settings.in_switches
        self._in_switches = in_switches and network.settings.with_connections(in_switches)
        self.connections: list[Connection] = []
        # For each sender, the paths out and back that it has used, each with the bytes that it had sent by their end.
        self._history: dict[QueuePair, list[tuple[int, list[LinkEnd], list[LinkEnd]]]] = {}
        network.before_convergence.append(self._note_all_paths)

    def join(
        self,
        traffic: str,
        near: LinkEnd,
        far: LinkEnd,
        dscp: int,
        size: int | None = None,
        pinned: Path = (),
        reads: bool = False,
    ) -> Connection:
        """Opens a connection between two ports. At a switch's port, it ends in the aggregation node.

        With `reads`, the far end reads from the near one.
        """
        network = self.network
        for end in (near, far):
            network.nic_port(end)
        near_qp, far_qp = (network.nics[end.node].reserve_number() for end in (near, far))
        src_port = network.source_port(near_qp, far_qp)
        if pinned:
            network.control_plane.pin(key_of(network.layout.address(far), far_qp), list(pinned), network.dead)
        path, return_path = network.trace(near, far, src_port, far_qp), network.trace(far, near, src_port, near_qp)
        a = self._open(traffic, near_qp, dscp, path, return_path, size, ReadTarget if reads else None)
        b = self._open(traffic, far_qp, dscp, return_path, path, size, Reader if reads else None)
        a.connect(b, src_port, network.settings.seed)
        b.connect(a, src_port, network.settings.seed)
        self.connections.append(Connection(a, b, path, return_path))
        return self.connections[-1]

    def _open(
        self,
        traffic: str,
        number: int,
        dscp: int,
        path: list[LinkEnd],
        back: list[LinkEnd],
        size: int | None,
        kind: type[Endpoint] | None,
    ) -> QueuePair:
        network, settings, end = self.network, self.network.settings.for_traffic(traffic), path[0]
        if self._in_switches and settings.transport.cls.is_lossy and {end.node, back[0].node} & network.switches.keys():
            settings = self._in_switches
        nic, port, table = network.nics[end.node], network.nic_port(end), settings.nic
        base_rtt = table.base_rtt or self.idle_round_trip(traffic, path, back)
        shared_by_all = (end, back[0]) if settings.transport.cls.sprays else path
        bdp = min(table.bdp or base_rtt * min(link.rate for link in shared_by_all) / 8e12, _MAX_BDP)
        flow = FlowInfo(end.node, back[0].node, size)
        controller = settings.controller.cls(
            settings.controller.params, float(end.rate), float(base_rtt), float(bdp), table.mtu, flow
        )
        endpoint = (kind or settings.transport.cls)(
            settings.transport.params, table, controller, network.framing, settings.telemetry_units, port.shared
        )
        dscp = settings.dscp_on_wire(dscp)
        queue_pair = QueuePair(traffic, end.node, number, port, dscp, network.clock, endpoint)
        nic.set_queue_pair(number, queue_pair)
        network.queue_pairs.append(queue_pair)
        return queue_pair

    def retraced(self, connection: Connection) -> Connection:
        """Returns a connection with the paths that the routes give it now, or raises NoRouteError."""
        sender, (near, far), trace = connection.near, connection.ports, self.network.trace
        path, back = (
            trace(near, far, sender.src_port, sender.peer_number),
            trace(far, near, sender.src_port, sender.number),
        )
        return Connection(sender, connection.far, path, back)

    def _note_all_paths(self) -> None:
        for connection in self.connections:
            self.note_paths(connection)
            self.note_paths(connection.reversed())

    def note_paths(self, connection: Connection) -> None:
        """Notes the paths that the near end's packets have taken since the last note. Call it before they change."""
        sender = connection.near
        history = self._history.setdefault(sender, [])
        if sender.tx_bytes > (history[-1][0] if history else 0):
            try:
                current = self.retraced(connection)
                history.append((sender.tx_bytes, current.path, current.return_path))
            except NoRouteError:  # these packets reached nobody
                history.append((sender.tx_bytes, [], []))

    def paths_taken(self, connection: Connection) -> tuple[list[LinkEnd], list[LinkEnd]]:
        """Returns the paths out and back on which the near end lost packets, or else on which it sent the most."""
        sender, best = connection.near, ((False, 0), connection.path, connection.return_path)
        if self._history or not self.network.settings.balances_by_hash:
            self.note_paths(connection)
        sent_before = 0
        for sent, path, back in self._history.get(sender, ()):
            lossy = sender.send_queue.retransmits > 0 and any(self.network.wires[link].lost for link in path + back)
            if path and (lossy, sent - sent_before) > best[0]:
                best = (lossy, sent - sent_before), path, back
            sent_before = sent
        return best[1:]

    def idle_round_trip(self, traffic: str, path: list[LinkEnd], return_path: list[LinkEnd]) -> int:
        return self.network.crossing_time(path, self._frames_of(traffic)[0]) + self.ack_time(traffic, return_path)

    def ack_time(self, traffic: str, return_path: list[LinkEnd]) -> int:
        return self.network.crossing_time(return_path, self._frames_of(traffic)[1])

    def _frames_of(self, traffic: str) -> tuple[int, int]:
        if traffic not in self._frame_bytes:
            own = self.network.settings.for_traffic(traffic)
            self._frame_bytes[traffic] = own.frame_bytes(WRITE + MIDDLE, own.nic.mtu), own.frame_bytes(ACKNOWLEDGE, 0)
        return self._frame_bytes[traffic]
