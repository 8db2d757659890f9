"""The receiving half of a reliable connection: order, ACKs and NAKs.

As in Linux Soft-RoCE, a gap draws one NAK and then silence until the missing packet arrives, and a
duplicate is acknowledged again but never delivered again. Each response echoes the telemetry of the
packet that drew it, and sets BECN if a CE mark has come since the last response.
"""

from mypy_extensions import i32, i64

from protocols.units import NEVER
from protocols.wire.opcodes import ACK_NO_CREDIT_LIMIT, ACKNOWLEDGE, NAK_SEQUENCE_ERROR
from protocols.wire.packet import CE, PSN_HALF, PSN_MASK, Packet
from protocols.work_queues import ReceiveQueue


class Responder(ReceiveQueue):
    def __init__(self, first_psn: i64, nak_interval: i64 = 0) -> None:
        super().__init__()
        self.expected_psn = first_psn
        self.nak_interval = nak_interval  # if not zero, a gap that stays open is reported again
        self.nak_sent = False
        self.nak_due: i64 = NEVER  # when an open gap draws a NAK, whether or not another packet arrives
        self.marked = False

    def on_data(self, packet: Packet, now: i64) -> Packet | None:
        """Returns the ACK or NAK to send, if one is due."""
        self.marked = self.marked or packet.ecn == CE
        ahead = (packet.psn - self.expected_psn) & PSN_MASK
        if ahead == 0:
            self.accept(packet)
        if 0 < ahead < PSN_HALF:
            response = self._on_early_packet(packet, now)
        else:
            response = acknowledgement(ACK_NO_CREDIT_LIMIT, self.expected_psn - 1, self) if packet.ack_request else None
        if response is not None:
            response.telemetry = packet.telemetry
            response.becn, self.marked = self.marked, False
        return response

    def _on_early_packet(self, packet: Packet, now: i64) -> Packet | None:
        return None if self.nak_sent else self.nak(now)

    def nak(self, now: i64) -> Packet:
        """Returns the NAK that reports the open gap."""
        self.nak_sent = True
        self.nak_due = now + self.nak_interval if self.nak_interval else i64(NEVER)
        return acknowledgement(NAK_SEQUENCE_ERROR, self.expected_psn, self)

    def accept(self, packet: Packet) -> None:
        self.expected_psn = (self.expected_psn + 1) & PSN_MASK
        self.nak_sent = False
        self.nak_due = NEVER
        super().accept(packet)


def acknowledgement(syndrome: i32, psn: i64, received: ReceiveQueue) -> Packet:
    response = Packet(ACKNOWLEDGE)
    response.psn = psn & PSN_MASK
    response.syndrome = syndrome
    response.msn = received.messages & PSN_MASK
    return response
