"""Calls a queue pair's controller, and turns what it sets into a window and the time of the next packet."""

import math
from typing import Final, final

from mypy_extensions import i64

from protocols.cc.base import Ack, Controller
from protocols.rc.requester import NO_WINDOW, Requester
from protocols.transport import CONTROLLER_TIMER, Endpoint
from protocols.units import NEVER
from protocols.wire.framing import Framing
from protocols.wire.packet import Packet
from protocols.wire.telemetry import Hop, Units

_BY_CONTROLLER: Final = 0
_UNLIMITED: Final = 1
_ONE_BDP: Final = 2
_BDP_BY_RATE: Final = 3
_WINDOW_RULES: Final = {"controller": _BY_CONTROLLER, "none": _UNLIMITED, "bdp": _ONE_BDP, "bdp-by-rate": _BDP_BY_RATE}


@final
class Pacer:
    def __init__(self, endpoint: Endpoint, requester: Requester, framing: Framing, units: Units) -> None:
        controller, settings = endpoint._controller, endpoint.settings
        self.due: i64 = 0
        self._rate = controller.line_rate
        self._last_start: i64 = 0
        self._last_bits = 0.0
        self.framing: Final = framing
        # These two hooks come with every packet, so they are called only where they do something.
        self.wants_acks = type(controller).on_ack is not Controller.on_ack
        self.wants_sent = type(controller).on_sent is not Controller.on_sent
        self.telemetry = bool(controller.telemetry)
        self.pace = bool(settings.pace)
        self.repace = bool(settings.repace)
        self.controller: Final = controller
        self.requester: Final = requester
        self.window_rule: i64 = _WINDOW_RULES[settings.window]
        self.units = units
        self.endpoint = endpoint
        self._reported_bytes: i64 = 0
        self._round_end: i64 = 0
        self._hops: list[Hop] = []
        requester.keeps_log = requester.keeps_log or self.wants_acks
        requester.rtt = requester.base_rtt = i64(controller.base_rtt)

    def start(self, now: i64) -> None:
        self.controller._running = True
        self.controller._now = now
        self.controller.start(now)
        self._apply()

    def on_sent(self, size: i64, now: i64) -> None:
        self._last_start = now
        self._last_bits = float(8 * (size + self.framing.gap))
        self._set_due()
        if self.wants_sent:
            self.controller._now = now
            self.controller.on_sent(now, size)
            self._follow()

    def on_ack(self, packet: Packet, now: i64) -> None:
        if not (self.wants_acks and self.controller._running):
            return
        requester = self.requester
        acked, sent = requester.acked_bytes, requester.to_send_bytes
        new_round = acked > self._round_end
        if new_round:
            self._round_end = sent
        if packet.telemetry is not None:
            self._hops = self.units.read(packet.telemetry, self._hops)
        ack = Ack(requester.rtt, packet.becn, acked - self._reported_bytes, acked, sent, new_round, self._hops)
        self._reported_bytes = acked
        self.controller._now = now
        self.controller.on_ack(now, ack)
        self._follow()

    def on_cnp(self, now: i64) -> None:
        if self.controller._running:
            self.controller._now = now
            self.controller.on_cnp(now)
            self._follow()

    def on_loss(self, timed_out: bool, now: i64) -> None:
        if self.controller._running:
            self.controller._now = now
            self.controller.on_loss(now, timed_out)
            self._follow()

    def on_timer(self, name: str, now: i64) -> None:
        self.controller._now = now
        self.controller.on_timer(now, name.removeprefix(CONTROLLER_TIMER))
        self._follow()

    def _follow(self) -> None:
        if self.controller._changed:
            self._apply()

    def _apply(self) -> None:
        controller = self.controller
        controller._changed = False
        if controller._timers:
            for name, time in controller._timers:
                self.endpoint._add_timer(CONTROLLER_TIMER + name, time)
            controller._timers.clear()
        window = self.window()
        self.requester.window = math.floor(window) if window < float(NO_WINDOW) else NO_WINDOW
        if controller._rate != self._rate and self.pace:
            stops_or_starts = controller._rate == 0 or self.due == NEVER
            self._rate = controller._rate
            if self.repace or stops_or_starts:
                self._set_due()

    def window(self) -> float:
        controller, rule = self.controller, self.window_rule
        if rule == _BY_CONTROLLER:
            return controller._window
        if rule == _BDP_BY_RATE:
            return controller.bdp * controller._rate / controller.line_rate
        return controller.bdp if rule == _ONE_BDP else math.inf

    def _set_due(self) -> None:
        """Makes the next packet due one packet time, at the current rate, after the last one began."""
        gap = self._last_bits * 1e12 / self._rate if self._rate else math.inf
        self.due = self._last_start + self.framing.pacing_time(gap) if gap < 1e18 else i64(NEVER)
