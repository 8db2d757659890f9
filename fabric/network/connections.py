"""Opens connections on a network."""

from collections import Counter
from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from fabric.cluster.base_network import NoRouteError
from fabric.cluster.cluster import Path
from fabric.network.network import Network
from fabric.nic.port import NicPort
from fabric.nic.queue_pair import QueuePair
from fabric.settings.settings import Settings
from fabric.switch.forwarding import key_of
from protocols.cc.base import FlowInfo
from protocols.rc.read_endpoints import Reader, ReadTarget
from protocols.transport import Endpoint
from protocols.wire.opcodes import ACKNOWLEDGE, MIDDLE, WRITE
from topologies.layout import LinkEnd

_MAX_BDP = 2**45  # so that the window of a channel's queue pairs together fits into 64 bits
_RATE = attrgetter("rate")


class Numbers(NamedTuple):
    """A connection's place in the order of opening, and the numbers of its two queue pairs."""

    order: int
    near_qp: int
    far_qp: int


class Connection(NamedTuple):
    order: int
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

    def is_quiet(self) -> bool:
        """Returns whether every frame has arrived and neither end will act again unless it is given a message."""
        near, far = self.near, self.far
        if near.frames_sent != far.frames_received or far.frames_sent != near.frames_received:
            return False
        # A port's pacer goes on granting credit outside the connection's own events.
        return not (near.has_pending_timer() or far.has_pending_timer() or near.endpoint._controller.uses_credits)

    def reversed(self) -> "Connection":
        return Connection(self.order, self.far, self.near, self.return_path, self.path)


class Connector:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._frame_bytes: dict[str, tuple[int, int]] = {}  # of each traffic entry's data and ACKs
        in_switches = network.settings.in_switches
        self._in_switches = in_switches and network.settings.with_connections(in_switches)
        self.connections: list[Connection] = []
        self.opened = 0  # with those that are reserved or released
        # For each sender, the paths out and back that it has used, each with the bytes that it had sent by their end.
        self._history: dict[QueuePair, list[tuple[int, list[LinkEnd], list[LinkEnd]]]] = {}
        self._released: Counter[str] = Counter()
        network.before_convergence.append(self._note_all_paths)

    def next_numbers(self, near: str, far: str) -> Numbers:
        self.opened += 1
        return Numbers(
            self.opened - 1, self.network.nics[near].reserve_number(), self.network.nics[far].reserve_number()
        )

    def join(
        self,
        traffic: str,
        near: LinkEnd,
        far: LinkEnd,
        dscp: int,
        size: int | None = None,
        pinned: Path = (),
        reads: bool = False,
        numbers: Numbers | None = None,
    ) -> Connection:
        """Opens a connection between two ports. At a switch's port, it ends in the aggregation node.

        With `reads`, the far end reads from the near one.
        """
        network = self.network
        near_port, far_port = network.nic_port(near), network.nic_port(far)
        order, near_qp, far_qp = numbers or self.next_numbers(near.node, far.node)
        src_port = network.source_port(near_qp, far_qp)
        if pinned:
            network.control_plane.pin(key_of(network.layout.address(far), far_qp), list(pinned), network.dead)
        path, return_path = network.trace(near, far, src_port, far_qp), network.trace(far, near, src_port, near_qp)
        settings = network.settings.for_traffic(traffic)
        if self._in_switches and settings.transport.cls.is_lossy and {near.node, far.node} & network.switches.keys():
            settings = self._in_switches
        a = self._open(
            traffic, settings, near_port, near_qp, dscp, path, return_path, size, ReadTarget if reads else None
        )
        b = self._open(traffic, settings, far_port, far_qp, dscp, return_path, path, size, Reader if reads else None)
        a.connect(b, src_port, settings.seed)
        b.connect(a, src_port, settings.seed)
        self.connections.append(Connection(order, a, b, path, return_path))
        return self.connections[-1]

    def _open(
        self,
        traffic: str,
        settings: Settings,
        port: NicPort,
        number: int,
        dscp: int,
        path: list[LinkEnd],
        back: list[LinkEnd],
        size: int | None,
        kind: type[Endpoint] | None,
    ) -> QueuePair:
        network, end, table = self.network, path[0], settings.nic
        controller_kind, transport = settings.controller, settings.transport
        base_rtt = table.base_rtt or self.idle_round_trip(traffic, path, back)
        shared_by_all = (end, back[0]) if transport.cls.sprays else path
        bdp = min(table.bdp or base_rtt * min(map(_RATE, shared_by_all)) / 8e12, _MAX_BDP)
        flow = FlowInfo(end.node, back[0].node, size)
        controller = controller_kind.cls(
            controller_kind.params, float(end.rate), float(base_rtt), float(bdp), table.mtu, flow
        )
        endpoint = (kind or transport.cls)(
            transport.params, table, controller, network.framing, settings.telemetry_units, port.shared
        )
        queue_pair = QueuePair(traffic, end.node, number, port, settings.dscp_on_wire(dscp), network.clock, endpoint)
        network.nics[end.node].set_queue_pair(number, queue_pair)
        network.queue_pairs.append(queue_pair)
        return queue_pair

    def release(self, connections: Collection[Connection]) -> None:
        """Forgets connections on which nothing will ever arrive again, and keeps only their counts."""
        network = self.network
        gone = {queue_pair for each in connections for queue_pair in (each.near, each.far)}
        for queue_pair in gone:
            network.nics[queue_pair.node].set_queue_pair(queue_pair.number, None)
            self._history.pop(queue_pair, None)
        self._released.update(self._counts_of(gone))
        network.queue_pairs = [each for each in network.queue_pairs if each not in gone]
        self.connections = [each for each in self.connections if each.near not in gone]
        if not network.settings.balances_by_hash:
            keys = {key_of(each.address, each.number) for each in gone}
            network.moved_flows -= keys
            for choices in filter(None, (switch.latest_choices for switch in network.switches.values())):
                for key in choices.keys() & keys:
                    del choices[key]

    def counts(self) -> dict[str, int]:
        """Returns the delivered bytes, the CNPs and the retransmissions of all the connections so far."""
        return {name: count + self._released[name] for name, count in self._counts_of(self.network.queue_pairs).items()}

    def _counts_of(self, queue_pairs: Collection[QueuePair]) -> dict[str, int]:
        switches = self.network.switches
        return {
            "delivered_bytes": sum(
                [each.receive_queue.received_bytes for each in queue_pairs if each.node not in switches]
            ),
            "cnps": sum([each.cnps_sent for each in queue_pairs]),
            "retransmits": sum([each.send_queue.retransmits for each in queue_pairs]),
        }

    def retraced(self, connection: Connection) -> Connection:
        """Returns a connection with the paths that the routes give it now, or raises NoRouteError."""
        sender, (near, far), trace = connection.near, connection.ports, self.network.trace
        path, back = (
            trace(near, far, sender.src_port, sender.peer_number),
            trace(far, near, sender.src_port, sender.number),
        )
        return Connection(connection.order, sender, connection.far, path, back)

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
        if not self._history and self.network.settings.balances_by_hash:
            return connection.path, connection.return_path
        self.note_paths(connection)
        sender, best = connection.near, ((False, 0), connection.path, connection.return_path)
        sent_before = 0
        for sent, path, back in self._history.get(sender, ()):
            lossy = sender.send_queue.retransmits > 0 and any(self.network.wires[link].lost for link in path + back)
            if path and (lossy, sent - sent_before) > best[0]:
                best = (lossy, sent - sent_before), path, back
            sent_before = sent
        return best[1:]

    def idle_round_trip(self, traffic: str, path: list[LinkEnd], return_path: list[LinkEnd]) -> int:
        (data, ack), crossing_time = self._frames_of(traffic), self.network.crossing_time
        return crossing_time(path, data) + crossing_time(return_path, ack)

    def ack_time(self, traffic: str, return_path: list[LinkEnd]) -> int:
        return self.network.crossing_time(return_path, self._frames_of(traffic)[1])

    def _frames_of(self, traffic: str) -> tuple[int, int]:
        if traffic not in self._frame_bytes:
            own = self.network.settings.for_traffic(traffic)
            self._frame_bytes[traffic] = own.frame_bytes(WRITE + MIDDLE, own.nic.mtu), own.frame_bytes(ACKNOWLEDGE, 0)
        return self._frame_bytes[traffic]
