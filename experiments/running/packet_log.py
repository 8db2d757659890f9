"""Records the frames of a small run as they arrive on each wire, for the explorer's ladder diagram."""

from experiments.results.record import MAX_FRAMES, FrameRecord
from experiments.scenario.limits import packets_to_send
from experiments.scenario.plan import Plan
from fabric.link.wire import Carrier
from fabric.network.network import Network
from protocols.link.credits import CreditUpdate
from protocols.units import NEVER
from protocols.wire import opcodes, uet_packet
from protocols.wire.packet import CE, Packet, PauseFrame
from protocols.wire.uet_packet import UetPacket
from topologies.layout import LinkEnd

MAX_PACKETS = 2000  # data packets, as estimated before the run
MAX_LINKS = 64

_UET_KINDS = {uet_packet.ACK: "ack", uet_packet.NACK: "nak", uet_packet.CONTROL: "credit"}
_RC_KINDS = {opcodes.CNP: "cnp", opcodes.READ: "read"}


def is_small(plan: Plan) -> bool:
    if len(plan.layout.links) > MAX_LINKS:
        return False
    return packets_to_send(plan.config, plan.shape.extent(), plan.layout) <= MAX_PACKETS


class PacketLog:
    """Taps every wire. Make it after the back end has put its own carriers on them."""

    def __init__(self, network: Network) -> None:
        layout = network.layout
        self.framing = network.framing
        self.node_of = {layout.address(end): name for name, ends in layout.ends.items() for end in ends}
        self.until = NEVER
        self._frames: list[FrameRecord] = []
        for end, wire in network.wires.items():
            if end.node in layout.ends and end.peer in layout.ends:  # NVLink carries no packets
                wire.carrier = _Tap(self, network, end)

    def add(self, frame: FrameRecord, now: int) -> None:
        self._frames.append(frame)
        if len(self._frames) == MAX_FRAMES:
            self.until = now  # other nodes may lag behind, so their taps go on up to this time

    def frames(self) -> list[FrameRecord]:
        """Returns the first frames, in the order of their arrival."""
        return sorted(self._frames)[:MAX_FRAMES]


class _Tap(Carrier):
    def __init__(self, log: PacketLog, network: Network, end: LinkEnd) -> None:
        self.log, self.end, self.port, self.wire = log, end, network.ports[end], network.wires[end]
        self.inner = self.wire.carrier

    def carry(self, packet: Packet, now: int) -> None:
        if now <= self.log.until:
            self.log.add(self._record(packet, now), now)
        else:
            self.wire.carrier = self.inner
        if self.inner is None:
            self.wire.deliver(packet, now)
        else:
            self.inner.carry(packet, now)

    def _record(self, packet: Packet, now: int) -> FrameRecord:
        log, end, size = self.log, self.end, packet.frame_bytes
        sent = max(0, now - self.wire.latency - log.framing.time(size, self.port.rate))
        frame = now - self.wire.receiver_latency, sent, end.node, end.port, end.peer, _kind(packet), size
        if packet.opcode < 0:
            return FrameRecord(*frame)
        ends = log.node_of.get(packet.src, ""), log.node_of.get(packet.dst, "")
        return FrameRecord(*frame, *ends, packet.dest_qp, packet.psn, int(packet.ecn == CE))


def _kind(packet: Packet) -> str:
    if isinstance(packet, PauseFrame):
        return "xoff" if packet.stops_any() else "xon"
    if packet.opcode < 0:
        return "credit" if isinstance(packet, CreditUpdate) else "other"
    if packet.trimmed:
        return "trimmed"
    if isinstance(packet, UetPacket):
        return _UET_KINDS.get(packet.kind, "data")
    if packet.opcode == opcodes.ACKNOWLEDGE:
        return "nak" if packet.syndrome >= opcodes.NAK_SEQUENCE_ERROR else "ack"
    return _RC_KINDS.get(packet.opcode, "data")
