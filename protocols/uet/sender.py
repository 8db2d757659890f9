"""The sending half of reliable unordered delivery (RUD): what is in flight, what is lost, and what goes next.

Sizes are bytes on the wire. The bytes in flight fall by the growth of the receiver's total. The cumulative PSN and the
selective ACK (SACK) only cancel timeouts and retransmissions.
"""

from collections import deque
from heapq import heappop, heappush
from typing import final

from mypy_extensions import i64, mypyc_attr

from protocols.uet.controllers import NO_SAMPLE
from protocols.uet.credits import growth
from protocols.wire.message import Message
from protocols.wire.opcodes import data_opcode
from protocols.wire.uet_packet import MAX_PSN_RANGE, UET_PSN_MASK, UetPacket
from protocols.work_queues import SendQueue


@final
@mypyc_attr(acyclic=True)
class Sent:
    """A packet that has been sent, and is not known to have arrived."""

    def __init__(self, number: i64, size: i64) -> None:
        self.number = number
        self.size = size
        self.time: i64 = 0  # of its latest copy
        self.ev: i64 = 0
        self.copies: i64 = 0
        self.is_lost = False


@final
class Sender(SendQueue):
    def __init__(self, mtu: i64, first_psn: i64) -> None:
        super().__init__(mtu, first_psn)
        self.kind: i64 = 0  # of its requests' PDS header
        self.overhead: i64 = 0  # of each, with the gap
        # Packets `acked` to `sent`, by their numbers' low bits. A dict would miss the cache several times as often.
        self._ring: list[Sent | None] = [None]
        self.outstanding: i64 = 0  # how many of them are not lost
        self._first_unsettled: i64 = 0  # no first copy before this one is outstanding
        self._resent: deque[tuple[Sent, int]] = deque()  # the later copies with their counts, oldest first
        self._lost_numbers: list[int] = []  # a heap, which may hold some that are no longer lost
        self.lost_bytes: i64 = 0
        self.in_flight: i64 = 0
        self._received: i64 = 0
        self._current: Message | None = None  # holds packet `sent`
        self._sent_bytes: i64 = 0  # of payload

    def post(self, message: Message) -> None:
        super().post(message)
        if self._current is None:
            self._current = message

    def backlog(self) -> i64:
        """Returns the bytes that it has still to send or resend."""
        return self.lost_bytes + self.posted_bytes - self._sent_bytes + (self.posted - self.sent) * self.overhead

    def next_size(self) -> i64:
        """Returns the size of the next packet, or zero if there is none."""
        if self.lost_bytes:
            return self._first_lost().size
        message = self._current
        if message is None or self.sent - self.acked >= MAX_PSN_RANGE:
            return 0
        return self.overhead + min(self.mtu, message.first_byte + message.size - self._sent_bytes)

    def _find(self, number: i64) -> Sent | None:
        """Returns the packet with that number, unless it has arrived or was never sent."""
        return self._ring[number & len(self._ring) - 1] if self.acked <= number < self.sent else None

    def _first_lost(self) -> Sent:
        while (sent := self._find(self._lost_numbers[0])) is None or not sent.is_lost:
            heappop(self._lost_numbers)
        return sent

    def next_packet(self, ev: i64, now: i64) -> UetPacket:
        """Returns the lost packet with the lowest number, or else a new one."""
        if self.lost_bytes:
            sent = self._first_lost()
            sent.is_lost = False
            self.lost_bytes -= sent.size
            self.retransmits += 1
            self._resent.append((sent, sent.copies + 1))
            message = self.message_holding(sent.number)
        else:
            sent, message = Sent(self.sent, self.next_size()), self._current
            if self.sent - self.acked == len(self._ring):
                self._grow_ring()
            self._ring[self.sent & len(self._ring) - 1] = sent
            self.sent += 1
            self._sent_bytes += sent.size - self.overhead
            if message is not None and self.sent == message.end_packet:
                self._current = message.next
        assert message is not None
        sent.time, sent.ev, sent.copies = now, ev, sent.copies + 1
        self.outstanding += 1
        self.in_flight += sent.size
        return self._request(message, sent)

    def _grow_ring(self) -> None:
        ring: list[Sent | None] = [None] * (2 * len(self._ring))
        for sent in self._ring:
            if sent is not None:
                ring[sent.number & len(ring) - 1] = sent
        self._ring = ring

    def _request(self, message: Message, sent: Sent) -> UetPacket:
        offset, is_last = (sent.number - message.first_packet) * self.mtu, sent.number + 1 == message.end_packet
        packet = UetPacket(data_opcode(message.operation, offset == 0, is_last, False), self.kind)
        packet.psn = (self.first_psn + sent.number) & UET_PSN_MASK
        packet.cumulative = (self.first_psn + self.acked - 1) & UET_PSN_MASK
        packet.resent = sent.copies > 1
        packet.ack_request = is_last or packet.resent
        packet.msn = message.first_packet & 0xFFFF
        packet.address, packet.message_bytes, packet.message_offset = message.address, message.size, offset
        packet.immediate = message.immediate
        packet.payload_bytes = sent.size - self.overhead
        if message.data:
            packet.payload = message.part(offset, packet.payload_bytes)
        return packet

    def number_of(self, psn: i64) -> i64:
        """Returns the number of the packet with that PSN, which may lie before or after the last acknowledged one."""
        half: i64 = 1 << 31
        return self.acked + ((psn - self.first_psn - self.acked + half) & UET_PSN_MASK) - half

    def round_trip(self, answer: UetPacket, now: i64) -> i64:
        """Returns the time since the packet that drew an ACK or NACK was sent, if it is clear which copy that was."""
        sent = self._find(self.number_of(answer.psn))
        if sent is None or sent.is_lost or sent.copies != (2 if answer.resent else 1):
            return NO_SAMPLE
        return now - sent.time

    def on_ack(self, ack: UetPacket) -> i64:
        """Returns the bytes that the receiver has newly got."""
        new_bytes = growth(self._received, ack.count)
        self._received += new_bytes
        self.in_flight -= new_bytes
        in_order = min(self.number_of(ack.cumulative) + 1, self.sent)
        for number in range(self.acked, in_order):
            self._arrived(number)
        base, bits = self.number_of(ack.sack_base), ack.sack_bits
        for place in range(min(i64(64), self.sent - base) if bits else i64(0)):
            if bits >> place & 1:
                self._arrived(base + place)
        self._arrived(self.number_of(ack.psn))
        self.acknowledge(in_order)
        return new_bytes

    def _arrived(self, number: i64) -> None:
        sent = self._find(number)
        if sent is None:
            return
        self._ring[number & len(self._ring) - 1] = None
        if sent.is_lost:
            self.lost_bytes -= sent.size
            self.in_flight += sent.size  # its loss took it off once, and the receiver's total does so again
        else:
            self.outstanding -= 1

    def mark_lost(self, number: i64) -> Sent | None:
        """Queues a packet to be sent again, and returns it. One that is not outstanding is left alone."""
        sent = self._find(number)
        if sent is None or sent.is_lost:
            return None
        sent.is_lost = True
        heappush(self._lost_numbers, number)
        self.outstanding -= 1
        self.lost_bytes += sent.size
        self.in_flight -= sent.size
        return sent

    def oldest_outstanding(self) -> Sent | None:
        """Returns the outstanding packet whose latest copy was sent first."""
        self._first_unsettled = max(self._first_unsettled, self.acked)
        while self._first_unsettled < self.sent and not self._is_outstanding(self._first_unsettled, 1):
            self._first_unsettled += 1
        while self._resent and not self._is_outstanding(self._resent[0][0].number, self._resent[0][1]):
            self._resent.popleft()
        first = self._find(self._first_unsettled)
        if self._resent and (first is None or self._resent[0][0].time < first.time):
            return self._resent[0][0]
        return first

    def _is_outstanding(self, number: i64, copy: i64) -> bool:
        sent = self._find(number)
        return sent is not None and not sent.is_lost and sent.copies == copy
