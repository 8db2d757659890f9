"""The packet that devices exchange: the fields of its frame, and nothing about its flow or route."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64, mypyc_attr

from protocols.wire.opcodes import extension_bytes
from protocols.wire.telemetry import Stamp

ROCE_PORT: Final = 4791
HEADER_BYTES: Final = 62  # Ethernet 14, IPv4 20, UDP 8, BTH 12, ICRC 4, FCS 4
GAP_BYTES: Final = 20  # preamble and inter-frame gap: time on the wire, but no buffer
MIN_FRAME_BYTES: Final = 64
PSN_MASK: Final = 0xFFFFFF
PSN_HALF: Final = 0x800000
PRIORITIES: Final = 8

NOT_ECT: Final = 0
ECT0: Final = 2
CE: Final = 3

CNP_DSCP: Final = 48
CNP_PRIORITY: Final = 6
NOT_ROCE: Final = -1  # the opcode of a frame without a BTH

# The BTH has seven reserved bits before the PSN. The first announces telemetry, and we use the others as follows.
TRIMMED_FLAG: Final = 0x20
HEADER_WORDS_MASK: Final = 0x1F  # the length of the transport's own header, in words of four bytes


@mypyc_attr(acyclic=True, free_list_len=1)
class Packet:
    def __init__(self, opcode: i64) -> None:
        # What switches read comes first, to share cache lines.
        # The first two are scratch space of whichever device holds the packet, and mean nothing to the next one.
        self.ingress_key: i64 = 0  # its ingress port times PRIORITIES, plus its priority there
        self.arrival: i64 = 0
        self.frame_bytes: i64 = MIN_FRAME_BYTES
        # IPv4 and UDP. Ethernet addresses belong to the link.
        self.src: i64 = 0
        self.dst: i64 = 0
        self.dscp: i64 = 0
        self.ttl: i64 = 64
        self.src_port: i64 = 0
        self.ecn: i64 = NOT_ECT
        self.telemetry: list[Stamp] | None = None  # None without that header
        # BTH
        self.opcode = opcode
        self.dest_qp: i64 = 0
        self.psn: i64 = 0
        self.ack_request = False
        self.becn = False
        self.trimmed = False  # a switch has cut off its payload
        # AETH, RETH and ImmDt. The syndrome fills the gap after the flags, which keeps a packet at 208 bytes.
        self.syndrome: i32 = 0
        self.msn: i64 = 0
        self.address: i64 = 0
        self.rkey: i64 = 0
        self.message_bytes: i64 = 0
        self.immediate: i64 = 0
        # An empty `payload` stands for `payload_bytes` zeros.
        self.payload = b""
        self.payload_bytes: i64 = 0
        self.header = b""  # the transport's own, which comes just before the payload
        self.next: Packet | None = None  # chains an endpoint's replies until its NIC takes them

    @final
    def prefetch(self) -> i64:
        """Reads a field from each cache line that a switch needs. The call itself reads the reference count."""
        return self.frame_bytes + self.opcode


NO_PACKET: Final = Packet(NOT_ROCE)  # fills the unused slots of arrays


@final
@mypyc_attr(acyclic=True)
class PauseFrame(Packet):
    def __init__(self, quanta: dict[int, int]) -> None:
        super().__init__(NOT_ROCE)
        self.quanta = quanta  # by enabled priority; zero resumes it (XON)

    def stops_any(self) -> bool:
        return any(quanta > 0 for quanta in self.quanta.values())


class PacketQueue:
    """A FIFO of packets in a ring, which doubles when it is full."""

    def __init__(self) -> None:
        self.bytes: i64 = 0
        self.count: i64 = 0
        self._first: i64 = 0
        self._ring = vec[Packet]()

    @final
    def at(self, place: i64) -> Packet:
        """Returns the packet that has `place` others before it."""
        return self._ring[self._first + place & len(self._ring) - 1]

    @final
    def packets(self) -> list[Packet]:
        return [self.at(place) for place in range(self.count)]

    @final
    def push(self, packet: Packet) -> None:
        if self.count == len(self._ring):
            self._grow()
        self._ring[self._first + self.count & len(self._ring) - 1] = packet
        self.count += 1
        self.bytes += packet.frame_bytes

    def _grow(self) -> None:
        self._ring = vec[Packet](self.packets() + [NO_PACKET] * max(4, self.count))
        self._first = 0

    @final
    def pop(self) -> Packet:
        packet = self._take(self._first)
        # An empty queue begins again at the start of its ring, which is more likely to be in the cache.
        self._first = self._first + 1 & len(self._ring) - 1 if self.count else i64(0)
        return packet

    @final
    def pop_last(self) -> Packet:
        return self._take(self._first + self.count - 1 & len(self._ring) - 1)

    @final
    def _take(self, slot: i64) -> Packet:
        packet = self._ring[slot]
        self._ring[slot] = NO_PACKET
        self.count -= 1
        self.bytes -= packet.frame_bytes
        return packet

    @final
    def prefetch(self, most_bytes: i64) -> i64:
        """Reads about that many bytes of its first packets, so that they are in the cache when their turn comes."""
        ring = self._ring
        total: i64 = 0
        for place in range(min(self.count, 2 + most_bytes * self.count // (self.bytes + 1))):
            total += ring[self._first + place & len(ring) - 1].prefetch()
        return total


def priority_of(dscp: i64) -> i64:
    return dscp >> 3


def frame_bytes(opcode: i64, payload_bytes: i64, extra_bytes: i64 = 0, header_bytes: i64 = HEADER_BYTES) -> i64:
    """Returns a frame's size from its first header to its last checksum, with the payload padded to whole words."""
    size: i64 = header_bytes + extension_bytes(opcode) + extra_bytes + ((payload_bytes + 3) & ~3)
    return i64(MIN_FRAME_BYTES) if size == HEADER_BYTES else size  # only an empty SEND is too short for Ethernet


def source_port(local_qp: int, remote_qp: int) -> int:
    """Returns the UDP source port that Linux derives from a connection's two QP numbers."""
    label = local_qp * remote_qp
    label ^= label >> 20
    label ^= label >> 40
    label &= 0xFFFFF
    return (label & 0x3FFF) ^ (label >> 14) | 0xC000
