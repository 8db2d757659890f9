"""How long frames are, and how long they take. The defaults are RoCEv2's on Ethernet."""

import math
from typing import Final, final

from mypy_extensions import i64

from protocols.wire.opcodes import ACKNOWLEDGE
from protocols.wire.packet import GAP_BYTES, HEADER_BYTES, MIN_FRAME_BYTES, NOT_ROCE, Packet, frame_bytes
from protocols.wire.telemetry import TELEMETRY_BYTES
from protocols.wire.uet_packet import TRIMMED_FRAME_BYTES, UetPacket

# All but the payload and the extension headers.
ROCE_V1_HEADER_BYTES: Final = 74  # Ethernet 14, GRH 40, BTH 12, ICRC 4, FCS 4
INFINIBAND_HEADER_BYTES: Final = 26  # LRH 8, BTH 12, ICRC 4, VCRC 2

AS_BUILT: Final = 0  # stands for the size that the frame's real headers give it


@final
class Framing:
    def __init__(
        self,
        data_overhead: i64 = AS_BUILT,
        ack_bytes: i64 = AS_BUILT,
        pause_bytes: i64 = MIN_FRAME_BYTES,
        telemetry_bytes: i64 = TELEMETRY_BYTES,
        gap: i64 = GAP_BYTES,
        time_step: i64 = 0,
        header_bytes: i64 = HEADER_BYTES,
        round_exact_times: bool = False,
    ) -> None:
        self.header_bytes = header_bytes
        self.data_overhead = data_overhead
        self.ack_bytes = ack_bytes
        self.pause_bytes = pause_bytes
        self.telemetry_bytes = telemetry_bytes
        self.gap = gap
        self.time_step = time_step  # if not zero, times are rounded down to a multiple of it
        self.round_exact_times = round_exact_times and time_step > 0  # even one that is a multiple loses a step

    def size(self, opcode: i64, payload_bytes: i64, telemetry: bool = False, own_header: i64 = 0) -> i64:
        extra = own_header + self.telemetry_bytes if telemetry else own_header
        if opcode == NOT_ROCE:
            return self.pause_bytes
        if opcode < ACKNOWLEDGE and self.data_overhead != AS_BUILT:
            return self.data_overhead + payload_bytes + extra
        if opcode == ACKNOWLEDGE and self.ack_bytes != AS_BUILT:
            return self.ack_bytes + extra
        return frame_bytes(opcode, payload_bytes, extra, self.header_bytes)

    def size_of(self, packet: Packet) -> i64:
        return self.size(packet.opcode, packet.payload_bytes, packet.telemetry is not None, len(packet.header))

    def trim(self, packet: Packet) -> None:
        """Cuts off a packet's payload."""
        size = packet.payload_bytes
        packet.trimmed, packet.payload, packet.payload_bytes = True, b"", 0
        if isinstance(packet, UetPacket):
            packet.cut_bytes, packet.frame_bytes = size, self.data_overhead or TRIMMED_FRAME_BYTES
        else:
            packet.frame_bytes = self.size_of(packet)

    def smallest(self) -> i64:
        return min(self.pause_bytes, self.size(ACKNOWLEDGE, 0), self.size(0, 0), MIN_FRAME_BYTES)

    def time(self, size: i64, rate: i64) -> i64:
        """Returns a frame's serialisation time. Without a time step it is rounded up, so no link beats its rate."""
        bit_picoseconds = (size + self.gap) * 8_000_000_000_000
        if not self.time_step:
            return (bit_picoseconds + rate - 1) // rate
        return max(1, self._round_down((bit_picoseconds - i64(self.round_exact_times)) // rate))

    def byte_time(self, rate: i64) -> i64:
        """Returns the time of one byte, or zero unless every frame's time is a whole multiple of it."""
        return i64(0) if self.time_step or 8_000_000_000_000 % rate else 8_000_000_000_000 // rate

    def pacing_time(self, time: float) -> i64:
        """Rounds the time between the starts of two frames."""
        return self._round_down(i64(math.ceil(time) - 1) if self.round_exact_times and time else i64(time))

    def _round_down(self, time: i64) -> i64:
        return time - time % self.time_step if self.time_step else time
