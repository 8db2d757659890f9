"""The end that RDMA READs are served from: it cuts each answer into responses, and repeats what is asked for again.

It has no timeout, since the reader finds the losses. A standard responder hears nothing of its responses. Where a
controller needs ACKs or a window limits it, it sets AckReq on them, as IRN and HPCC add ACKs to READs.
"""

from typing import final

from mypy_extensions import i64

from protocols.rc.requester import NO_DEADLINE, NO_WINDOW, Requester, Transmission
from protocols.wire.message import Message
from protocols.wire.opcodes import response_opcode
from protocols.wire.packet import PSN_MASK, Packet


@final
class ReadResponder(Requester):
    """Holds the answers. With no timer, its `deadline` says only whether an ACK is awaited."""

    def __init__(self, mtu: i64, ack_every: i64, first_psn: i64, is_selective: bool) -> None:
        super().__init__(mtu, ack_every, 0, 0, first_psn)
        self.is_selective = is_selective  # whether the reader keeps what follows a gap
        self.requested: i64 = 0  # the count of responses up to the end of the latest request
        self._restart: i64 = -1  # the response at which it last went back
        self._repeats: list[tuple[int, int]] = []  # ranges of responses, which go before new ones
        self._repeated: i64 = 0  # of the first range

    def can_send(self) -> bool:
        return bool(self._repeats) or (self.to_send < self.requested and super().can_send())

    def next_packet(self, now: i64) -> Packet:
        if self._repeats:
            return self._next_repeat(now)
        message, number = self.current, self.to_send
        assert message is not None
        is_repeat, is_last = number < self.sent, number + 1 == message.end_packet
        response = self._response(message, number, number in (message.first_packet, self._restart), is_last)
        if self.keeps_log:
            self._log(Transmission(number, now, response.payload_bytes, is_repeat))
        self.to_send = number + 1
        self.to_send_bytes += response.payload_bytes
        if is_last:
            self.current = message.next
        if self._needs_acks() and (
            is_last or self.to_send - self.awaited >= self.ack_every or self.in_flight_bytes() >= self.window
        ):
            self._ask_for_ack(response, number, now)
        return response

    def _needs_acks(self) -> bool:
        return self.keeps_log or self.window != NO_WINDOW

    def _next_repeat(self, now: i64) -> Packet:
        start, end = self._repeats[0]
        number: i64 = start + self._repeated
        message = self.message_holding(number)
        assert message is not None
        response = self._response(message, number, number == start, number + 1 == end)
        self._repeated += 1
        if number + 1 == end:
            self._repeats.pop(0)
            self._repeated = 0
        if self._needs_acks():
            self._ask_for_ack(response, number, now)
        return response

    def _response(self, message: Message, number: i64, is_first: bool, is_last: bool) -> Packet:
        offset = (number - message.first_packet) * self.mtu
        response = Packet(response_opcode(is_first, is_last))
        response.psn = (self.first_psn + number) & PSN_MASK
        response.payload_bytes = min(self.mtu, message.size - offset)
        if message.data:
            response.payload = message.part(offset, response.payload_bytes)
        if number < self.sent:
            self.retransmits += 1
        else:
            self.sent = number + 1
        return response

    def on_duplicate(self, start: i64, end: i64) -> bool:
        """Takes a request for responses that were asked for before. Returns whether it will repeat any."""
        if end <= self.acked:
            return False
        start = max(start, self.acked)
        self.deadline = NO_DEADLINE  # the awaited ACK may be what was lost, so one packet may pass a full window
        if start >= self.to_send:
            self.requested = max(self.requested, end)
            return False
        self.log_head = self.log_tail = None  # the ACKs of what is in flight would time the recovery too
        if self.is_selective:
            if (repeat := (int(start), int(min(end, self.sent)))) not in self._repeats:
                self._repeats.append(repeat)
            return True
        # The reader asks again for each later READ too, so those wait for their own requests.
        message = self.current = self.message_holding(start)
        assert message is not None
        self.to_send = self.awaited = self._restart = start
        self.to_send_bytes = message.first_byte + (start - message.first_packet) * self.mtu
        self.requested = end
        return True

    def forget(self, count: i64, now: i64) -> None:
        """Notes that the reader must have the first `count` responses, since it has gone on to a later READ."""
        if self.acked < count <= self.sent:
            self._acknowledge(count, False, now)

    def drop_needless_repeats(self) -> None:
        """Call it when `acked` has grown, since the answers before that are let go."""
        if not self._repeats:
            return
        if self._repeats[0][1] <= self.acked:
            self._repeated = 0
        self._repeats = [each for each in self._repeats if each[1] > self.acked]
