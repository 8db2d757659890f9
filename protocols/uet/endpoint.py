"""The UET transport: a sender and a receiver, with a controller, spraying, and perhaps the receiver's credit."""

import math
from typing import Any, ClassVar, Final

from mypy_extensions import i64, mypyc_attr

from protocols.cc.base import Controller
from protocols.transport import CONTROLLER_TIMER, DEFAULT_TIMEOUT, Endpoint, NicAccess
from protocols.uet.controllers import MAX_WINDOW_BDPS, UetController
from protocols.uet.credits import Claim, Credit, CreditPacer
from protocols.uet.receiver import Receiver
from protocols.uet.sender import Sender
from protocols.uet.spraying import Bitmap, Oblivious, Reps
from protocols.units import NEVER
from protocols.wire.framing import AS_BUILT, Framing
from protocols.wire.message import Message
from protocols.wire.opcodes import ACKNOWLEDGE
from protocols.wire.packet import Packet
from protocols.wire.telemetry import Units
from protocols.wire.uet_packet import (
    ACK,
    CONTROL,
    CONTROL_DSCP,
    CREDIT,
    CREDIT_REQUEST,
    NACK,
    REQUEST,
    REQUEST_WITH_TARGET,
    TRIMMED_AT_LAST_HOP,
    UetPacket,
    overhead_bytes,
)
from protocols.work_queues import ReceiveQueue, SendQueue

_TIMER: Final = "uet/timeout"
_FIRST_PORT: Final = 0xC000
_PORTS: Final = 0x4000
_NOT_YET: Final = -1
_NO_SPRAYING: Final = Oblivious(1, 0)


@mypyc_attr(allow_interpreted_subclasses=True)
class UltraEthernet(Endpoint):
    defaults: ClassVar[dict[str, object]] = {"entropies": 64, "ack_after": "16KiB", "reps_size": 8, "freeze": "10ms"}
    required_hooks: ClassVar[tuple[str, ...]] = ()
    reads_trimmed: ClassVar[bool] = True
    uses_controller: ClassVar[bool] = True
    controllers: ClassVar[str] = "uet"
    default_controller: ClassVar[str] = "nscc"
    builds_frames: ClassVar[bool] = True
    sprays: ClassVar[bool] = True
    is_lossy: ClassVar[bool] = True
    unread_keys: ClassVar[tuple[str, ...]] = (
        "ack_every", "recovery", "reorder_timeout", "nak_interval", "window", "pace", "repace",
    )  # fmt: skip

    def __init__(
        self,
        params: dict[str, Any],
        settings: Any,
        controller: Controller,
        framing: Framing,
        units: Units,
        shared: dict[str, Any],
    ) -> None:
        if not isinstance(controller, UetController):  # "none" is a fixed window
            given = controller
            controller = UetController({}, given.line_rate, given.base_rtt, given.bdp, given.mtu, given.flow)
        super().__init__(params, settings, controller, framing, units, shared)
        sender, receiver = self.send_queue, self.receive_queue
        assert isinstance(sender, Sender) and isinstance(receiver, Receiver)
        self.sender, self.receiver, self.controller = sender, receiver, controller
        self._framing = framing
        sender.kind = REQUEST_WITH_TARGET if controller.uses_credits else REQUEST
        sender.overhead = (framing.data_overhead or overhead_bytes(sender.kind)) + framing.gap
        controller.packet_bytes = float(sender.mtu + sender.overhead)
        controller.switches_trim = bool(params.get("switches_trim", True))
        self._most_credit: i64 = max(int(MAX_WINDOW_BDPS * controller.bdp), sender.mtu + sender.overhead)
        self.credit = Credit(self._most_credit, sender.mtu + sender.overhead) if controller.uses_credits else None
        self.spraying = _NO_SPRAYING
        self._claim: Claim | None = None
        self._timeout: i64 = settings.timeout or DEFAULT_TIMEOUT
        self._timer_is_set = False
        self._silent_since: i64 = _NOT_YET
        self._without_credit_since: i64 = _NOT_YET

    @classmethod
    def framing(cls, link: Framing, controller: type[Controller]) -> Framing:
        request = REQUEST_WITH_TARGET if controller.uses_credits else REQUEST
        data, ack = link.data_overhead or overhead_bytes(request), link.ack_bytes or overhead_bytes(ACK)
        return Framing(data, ack, link.pause_bytes, 0, link.gap, link.time_step, link.header_bytes)

    def check(self) -> None:
        count = self.params["entropies"]
        if type(count) is not int or not 1 <= count <= _PORTS or count & count - 1:
            raise ValueError(f"entropies must be a power of two, from 1 to {_PORTS}")
        if type(self.params["reps_size"]) is not int or not 1 <= self.params["reps_size"] <= 4096:
            raise ValueError("reps_size must be a whole number from 1 to 4096")

    def _new_queues(self) -> tuple[SendQueue, ReceiveQueue]:
        first_psn = self.settings.first_psn
        return Sender(self.mtu, first_psn), Receiver(first_psn, int(self.params["ack_after"]))

    def _access(self) -> NicAccess:
        assert self._nic is not None
        return self._nic

    def on_post(self, now: i64, message: Message) -> None:
        if not self.controller._running:
            params, seed = self.params, self._access().seed
            if self.settings.spray == "reps":
                self.spraying = Reps(params["entropies"], seed, params["reps_size"], int(params["freeze"]))
            else:
                self.spraying = (Bitmap if self.settings.spray == "bitmap" else Oblivious)(params["entropies"], seed)
            self._controller_at(now)._running = True
            self.controller.start(now)
        self._after_change(now)

    def ready_at(self) -> i64:
        credit = self.credit
        return i64(0) if (credit is None or credit.held > 0) and self._fits_window() else i64(NEVER)

    def _fits_window(self) -> bool:
        sender = self.sender
        size = sender.next_size()
        # With nothing outstanding, no ACK would ever open the window.
        return size > 0 and (float(sender.in_flight + size) <= self.controller._window or not sender.outstanding)

    def next_packet(self, now: i64) -> Packet:
        sender, credit, nic, ev = self.sender, self.credit, self._access(), self.spraying.next_ev(now)
        packet = sender.next_packet(ev, now)
        size = packet.payload_bytes + sender.overhead
        packet.src_port = _FIRST_PORT | (nic.src_port + ev) & _PORTS - 1
        packet.src_qp, packet.dscp, packet.frame_bytes = nic.number, nic.dscp, size - self._framing.gap
        if float(sender.in_flight + size) >= self.controller._window or not sender.next_size():
            packet.ack_request = True
        if credit is not None:
            credit.held -= size
            packet.ack_request = packet.ack_request or credit.held <= 0
            packet.count = self._target(credit)
            self._follow_credit(credit, now)
        self._set_timer(now + self._timeout)
        return packet

    def _target(self, credit: Credit) -> i64:
        sender, controller = self.sender, self.controller
        wanted = min(float(sender.backlog()), controller._window + controller.packet_bytes)
        return credit.raise_target(math.ceil(wanted), sender.sent < sender.posted, max(1, self._access().senders()))

    def on_packet(self, now: i64, packet: Packet) -> None:
        if not isinstance(packet, UetPacket):
            return
        if packet.opcode != ACKNOWLEDGE:
            answer = self.receiver.on_request(packet, packet.frame_bytes + self._framing.gap)
            if answer is not None:
                self._send_control(answer)
            if packet.kind == REQUEST_WITH_TARGET:
                self._on_target(packet, packet.trimmed, now)
        elif packet.kind == CONTROL and packet.code == CREDIT_REQUEST:
            self._on_target(packet, True, now)
        elif self.controller._running:
            self._on_feedback(packet, now)

    def _on_feedback(self, packet: UetPacket, now: i64) -> None:
        sender, credit = self.sender, self.credit
        if credit is not None:
            credit.stop_speculating()
            if packet.kind == CONTROL and packet.code == CREDIT:
                credit.on_grant(packet.count)
        if packet.kind != CONTROL or sender.acked == sender.sent:
            self._silent_since = _NOT_YET
        ev = (packet.src_port - self._access().src_port) & self.spraying.count - 1
        if packet.kind == ACK:
            rtt = sender.round_trip(packet, now)
            new_bytes = sender.on_ack(packet)
            self.spraying.on_ack(ev, packet.becn)
            self._controller_at(now).on_sack(now, new_bytes, packet.becn, rtt, sender.in_flight)
        elif packet.kind == NACK:
            self._on_nack(packet, ev, now)
        self._after_change(now)

    def _on_nack(self, nack: UetPacket, ev: i64, now: i64) -> None:
        sender, at_last_hop = self.sender, nack.code == TRIMMED_AT_LAST_HOP
        rtt = sender.round_trip(nack, now)
        sent = sender.mark_lost(sender.number_of(nack.psn))
        if sent is None:
            return
        self._resends_in_turn = True
        self._controller_at(now).on_trim(now, sent.size, at_last_hop, rtt, sender.in_flight)
        if at_last_hop:  # no other path would have done better
            self.spraying.on_ack(ev, nack.becn)
        else:
            self.spraying.on_trim(ev)

    def on_timer(self, now: i64, name: str) -> None:
        if name == _TIMER:
            self._on_timeout(now)
        else:
            self._controller_at(now).on_timer(now, name.removeprefix(CONTROLLER_TIMER))
        self._after_change(now)

    def _on_timeout(self, now: i64) -> None:
        # ACKs do not touch the timer, so it often fires early.
        sender, credit, is_silent = self.sender, self.credit, False
        self._timer_is_set = False
        if credit is not None and credit.held <= 0 and sender.next_size() and not sender.outstanding:
            self._ask_for_credit(credit)  # the last grant or request may have been lost
            is_silent = True
        while (sent := sender.oldest_outstanding()) is not None:
            if sent.time + self._timeout > now:
                self._set_timer(sent.time + self._timeout)
                break
            sender.mark_lost(sent.number)
            self._resends_in_turn = False
            self._controller_at(now).on_timeout(now, sent.size)
            self.spraying.on_timeout(now, sent.ev)
            is_silent = True
        if is_silent:
            self._give_up_if_unanswered(now)

    def _give_up_if_unanswered(self, now: i64) -> None:
        """Gives up no sooner than RoCE would, so that a connection outlasts the same faults."""
        retries: i64 = self.settings.retries
        if self._silent_since == _NOT_YET:
            self._silent_since = now
        elif (now - self._silent_since) // max(self._timeout, DEFAULT_TIMEOUT) > retries:
            self._silent_since = _NOT_YET
            self.fail(
                f"got no answer after {retries} retries, and so makes no progress; "
                "if no link on its path is dead, raise nic.retries"
            )

    def _set_timer(self, at: i64) -> None:
        if not self._timer_is_set and at < NEVER:
            self._timer_is_set = True
            self._add_timer(_TIMER, at)

    def _controller_at(self, now: i64) -> UetController:
        self.controller._now = now
        return self.controller

    def _after_change(self, now: i64) -> None:
        controller, credit = self.controller, self.credit
        if controller._changed:
            controller._changed = False
            for name, time in controller._timers:
                self._add_timer(CONTROLLER_TIMER + name, time)
            controller._timers.clear()
            if controller._rate != controller.line_rate:
                self.fail("has a controller that sets a rate, and UET does not pace; set the window", False)
        if credit is not None:
            self._follow_credit(credit, now)

    def _follow_credit(self, credit: Credit, now: i64) -> None:
        """Times the waits for credit, and asks for some if nothing else would bring it."""
        waits = credit.held <= 0 and self._fits_window()
        if self._without_credit_since != _NOT_YET:
            self._credit_wait += now - self._without_credit_since
        self._without_credit_since = now if waits else _NOT_YET
        if waits and not self.sender.outstanding:
            if credit.target <= credit.granted:
                self._ask_for_credit(credit)
            self._set_timer(now + self._timeout)

    def _ask_for_credit(self, credit: Credit) -> None:
        self._send_count(CREDIT_REQUEST, self._target(credit), self._access().src_port + self.spraying.random_ev())

    def _on_target(self, packet: UetPacket, always_answers: bool, now: i64) -> None:
        params = self.controller.params
        if self.credit is None:
            return
        if self._claim is None:
            self._claim = Claim(int(params["grant"]), self._most_credit, self._send_grant)
            if "uet/pacer" not in self.shared:
                self.shared["uet/pacer"] = CreditPacer(params["grant_share"] * self.line_rate, self._access().call_at)
        self._grant_port: i64 = packet.src_port  # a path that works, at least this way
        pacer: CreditPacer = self.shared["uet/pacer"]
        pacer.on_target(self._claim, packet.count, always_answers, now)

    def _send_grant(self, now: int, count: int) -> None:
        self._send_count(CREDIT, count, self._grant_port)
        self._access().collect(now)

    def _send_count(self, code: i64, count: i64, src_port: i64) -> None:
        packet = UetPacket(ACKNOWLEDGE, CONTROL)
        packet.code, packet.count, packet.src_port = code, count, _FIRST_PORT | src_port & _PORTS - 1
        self._send_control(packet)

    def _send_control(self, packet: UetPacket) -> None:
        size = self._framing.ack_bytes
        packet.frame_bytes = overhead_bytes(packet.kind) if size == AS_BUILT else size
        packet.src_qp, packet.dscp = self._access().number, CONTROL_DSCP
        self.reply(packet)

    def _as_on_wire(self, packet: Packet) -> Packet:
        return packet

    def _window(self) -> float:
        return self.controller._window
