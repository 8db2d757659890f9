"""Records what a controller decides during a run, and makes the same decisions in another run without its code.

A run is deterministic, so the same decisions at the same calls of the hooks give the same results. Code that has
changed the simulator in its own process gains nothing, since only its decisions leave that process.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from experiments.scenario.plan import Plan
from fabric.settings.settings import Chosen
from protocols.cc import Ack, Controller
from protocols.units import TIME

GRADED_TRAFFIC = "long"

_Duration = Annotated[float, Meta(ge=0, le=TIME.largest)]


class Decision(Struct, array_like=True):
    call: int  # counts the calls of all hooks, from 0 for `start`
    rate: float
    window: float
    timers: list[tuple[str, int]]


class Sender(Struct):
    calls: int = 0
    decisions: list[Decision] = []


class Cnps(Struct):
    """How a controller has asked receivers to send CNPs."""

    cnp_interval: _Duration
    cnp_delay: _Duration
    cnp_interval_per: Literal["port", "qp"]


class Recording(Struct):
    telemetry: bool
    cnps: Cnps | None
    senders: dict[str, Sender] = {}


class _Relay(Controller):
    """Passes the call of each hook to `_relay`."""

    def _relay(self, hook: str, now: int, *arguments: object) -> None:
        raise NotImplementedError

    def _apply(self, decision: Decision) -> None:
        self.rate, self.window = decision.rate, decision.window
        for name, time in decision.timers:
            self.set_timer(time, name)

    def on_ack(self, now: int, ack: Ack) -> None:
        self._relay("on_ack", now, ack)

    def on_cnp(self, now: int) -> None:
        self._relay("on_cnp", now)

    def on_loss(self, now: int, timed_out: bool) -> None:
        self._relay("on_loss", now, timed_out)

    def on_sent(self, now: int, size: int) -> None:
        self._relay("on_sent", now, size)

    def on_timer(self, now: int, name: str) -> None:
        self._relay("on_timer", now, name)


def recording_plan(plan: Plan, load: Callable[[], Chosen[Controller]]) -> tuple[Plan, Recording]:
    """Returns a plan that runs the controller, and the recording that its run will fill.

    The controller is loaded anew for each sender, since real NICs share no variables either.
    """
    first = load()
    params, cnps = first.params, None
    if first.cls.needs_cnps:
        cnps = Cnps(float(params["cnp_interval"]), float(params.get("cnp_delay", 0)), params["cnp_interval_per"])
    recording = Recording(bool(first.cls.telemetry), cnps)

    class Recorder(_Relay):
        def start(self, now: int) -> None:
            chosen = load()
            self.inner = chosen.cls(chosen.params, self.line_rate, self.base_rtt, self.bdp, self.mtu, self.flow)
            self.inner._running = True
            self.sender = recording.senders[self.flow.src] = Sender()
            self._relay("start", now)

        def _relay(self, hook: str, now: int, *arguments: object) -> None:
            inner = self.inner
            inner._now = now
            getattr(inner, hook)(now, *arguments)
            if inner._changed:
                timers = [(str(name), time) for name, time in inner._timers]
                decision = Decision(self.sender.calls, float(inner._rate), float(inner._window), timers)
                self.sender.decisions.append(decision)
                self._apply(decision)
                inner._changed, inner._timers = False, []
            self.sender.calls += 1

    return _with_controller(plan, Recorder, recording), recording


def replaying_plan(plan: Plan, recording: Recording) -> tuple[Plan, dict[str, int]]:
    """Returns a plan that makes the recorded decisions, and the count of each sender's calls that its run will fill."""
    calls: dict[str, int] = {}

    class Replayer(_Relay):
        def start(self, now: int) -> None:
            self.waiting = recording.senders.get(self.flow.src, Sender()).decisions[::-1]
            calls[self.flow.src] = 0
            self._relay("start", now)

        def _relay(self, hook: str, now: int, *arguments: object) -> None:
            if self.waiting and self.waiting[-1].call == calls[self.flow.src]:
                self._apply(self.waiting.pop())
            calls[self.flow.src] += 1

    return _with_controller(plan, Replayer, recording), calls


def _with_controller(plan: Plan, cls: type[_Relay], recording: Recording) -> Plan:
    cnps, settings = recording.cnps, plan.settings
    cls.telemetry, cls.needs_cnps = recording.telemetry, cnps is not None
    params: dict[str, Any] = {key: getattr(cnps, key) for key in Cnps.__struct_fields__} if cnps else {}
    chosen: Chosen[Controller] = Chosen(cls, params)
    by_traffic = settings.by_traffic | {GRADED_TRAFFIC: settings.by_traffic[GRADED_TRAFFIC]._replace(controller=chosen)}
    return replace(plan, settings=replace(settings, controller=chosen, by_traffic=by_traffic))
