"""The built-in transport: a requester and a responder, with a congestion controller and a notification point."""

from typing import Any, ClassVar, Final

from mypy_extensions import i64, mypyc_attr

from protocols.cc.base import Controller
from protocols.rc.notification import ALREADY_DUE, cnp, notification_point
from protocols.rc.pacer import Pacer
from protocols.rc.reordering import ReorderingResponder
from protocols.rc.requester import NO_DEADLINE, Requester
from protocols.rc.responder import Responder
from protocols.rc.selective_repeat import SelectiveRequester, SelectiveResponder
from protocols.transport import CONTROLLER_TIMER, DEFAULT_TIMEOUT, Endpoint
from protocols.units import NEVER
from protocols.wire.framing import Framing
from protocols.wire.message import Message
from protocols.wire.opcodes import ACK_NO_CREDIT_LIMIT, ACKNOWLEDGE, CNP, NAK_SEQUENCE_ERROR
from protocols.wire.packet import CE, Packet
from protocols.wire.telemetry import Units
from protocols.work_queues import ReceiveQueue, SendQueue

_RETRY_TIMER: Final = "rc/retry"
_NAK_TIMER: Final = "rc/nak"
_TIMEOUT_REMEDY: Final = "if no link on its path is dead, raise nic.timeout or nic.retries"
_LIVELOCK_REMEDY: Final = "if a full buffer drops it each time, raise nic.nak_interval or use PFC or a controller"


@mypyc_attr(allow_interpreted_subclasses=True)
class ReliableConnection(Endpoint):
    required_hooks: ClassVar[tuple[str, ...]] = ()
    uses_controller: ClassVar[bool] = True
    unread_keys: ClassVar[tuple[str, ...]] = ("spray",)

    def __init__(
        self,
        params: dict[str, Any],
        settings: Any,
        controller: Controller,
        framing: Framing,
        units: Units,
        shared: dict[str, Any],
    ) -> None:
        super().__init__(params, settings, controller, framing, units, shared)
        requester, responder = self.send_queue, self.receive_queue
        assert isinstance(requester, Requester) and isinstance(responder, Responder)
        self.requester: Final = requester
        self.responder: Final = responder
        self._pacer: Final = Pacer(self, requester, framing, units)
        self._own_header: i64 = self.header_bytes
        self._retry_timer_is_set = False
        self._nak_timer_at: i64 = NEVER
        self._notification = notification_point(controller, shared)

    def _new_queues(self) -> tuple[SendQueue, ReceiveQueue]:
        nic = self.settings
        timeout = nic.timeout or DEFAULT_TIMEOUT
        if nic.recovery == "selective-repeat":
            selective = SelectiveRequester(self.mtu, nic.ack_every, timeout, nic.retries, nic.first_psn)
            return selective, SelectiveResponder(nic.first_psn)
        requester = Requester(self.mtu, nic.ack_every, timeout, nic.retries, nic.first_psn)
        if nic.recovery == "reorder":
            return requester, ReorderingResponder(nic.first_psn, nic.reorder_timeout)
        return requester, Responder(nic.first_psn, nic.nak_interval)

    def on_post(self, now: i64, message: Message) -> None:
        if not self._controller._running:
            self._pacer.start(now)

    def ready_at(self) -> i64:
        return self._pacer.due if self.requester.can_send() else i64(NEVER)

    def next_packet(self, now: i64) -> Packet:
        pacer = self._pacer
        packet = self.requester.next_packet(now)
        if pacer.telemetry:
            packet.telemetry = []
        if packet.ack_request and not self._retry_timer_is_set:
            self._set_retry_timer()
        pacer.on_sent(pacer.framing.size(packet.opcode, packet.payload_bytes, pacer.telemetry, self._own_header), now)
        return packet

    def on_packet(self, now: i64, packet: Packet) -> None:
        if packet.opcode == ACKNOWLEDGE:
            self._on_response(packet, now)
        elif packet.opcode == CNP:
            self._pacer.on_cnp(now)
        else:
            self._on_data(packet, now)

    def _on_data(self, packet: Packet, now: i64) -> None:
        if packet.ecn == CE and self._notification is not None:
            due = self._notification.on_mark(now)
            if due != ALREADY_DUE:
                self.reply(cnp(), float(due))
        response = self.responder.on_data(packet, now)
        if response is not None:
            self.reply(response)
        if self.responder.nak_due < self._nak_timer_at:
            self._on_nak_timer(now)

    def _on_nak_timer(self, now: i64) -> None:
        # Filling a gap does not touch the timer, so it often fires early.
        responder = self.responder
        if responder.nak_due <= now:
            self.reply(responder.nak(now))
        self._nak_timer_at = responder.nak_due
        if responder.nak_due != NEVER:
            self._add_timer(_NAK_TIMER, responder.nak_due)

    def _on_response(self, packet: Packet, now: i64) -> None:
        if packet.syndrome > ACK_NO_CREDIT_LIMIT and packet.syndrome != NAK_SEQUENCE_ERROR:
            self.fail(f"was refused with NAK syndrome {packet.syndrome:#04x}", False)
            return
        found_loss = self.requester.on_response(packet, now)
        self._pacer.on_ack(packet, now)
        if found_loss:
            self._pacer.on_loss(False, now)
            if self.requester.is_livelocked(now):
                naks = self.requester.naks_in_a_row
                self.fail(f"made no progress: {naks} NAKs in a row asked for the same packet; {_LIVELOCK_REMEDY}")

    def on_timer(self, now: i64, name: str) -> None:
        if name == _RETRY_TIMER:
            self._on_retry_timer(now)
        elif name == _NAK_TIMER:
            self._on_nak_timer(now)
        elif name.startswith(CONTROLLER_TIMER):
            self._pacer.on_timer(name, now)

    def _set_retry_timer(self) -> None:
        self._retry_timer_is_set = True
        self._add_timer(_RETRY_TIMER, self.requester.deadline)

    def _on_retry_timer(self, now: i64) -> None:
        # ACKs move the deadline without touching the timer, so it often fires early.
        requester = self.requester
        self._retry_timer_is_set = False
        if requester.deadline == NO_DEADLINE:
            return
        if requester.deadline > now:
            self._set_retry_timer()
        elif requester.on_timeout():
            self._pacer.on_loss(True, now)
        else:
            self.fail(f"got no ACK after {requester.retries} retries, and so makes no progress; {_TIMEOUT_REMEDY}")

    def _prefetch(self) -> i64:
        if self.requester.posted:
            return self._now + self.requester.to_send + self.requester.rtt + self._pacer.due
        return self._now + self.responder.accepted + self.responder.nak_due

    def _window(self) -> float:
        return self._pacer.window()

    def _try_again(self) -> bool:
        self.requester.timeouts_in_a_row = self.requester.naks_in_a_row = 0
        return True
