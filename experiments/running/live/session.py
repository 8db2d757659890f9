"""A running fabric, as scripts and the shell control it."""

import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from experiments.results.reading import Result
from experiments.running.live.experiment import LiveExperiment
from experiments.scenario.overrides import flatten
from experiments.support.errors import FabriclabWarning, InputError, suggest
from experiments.support.interrupts import stop_plugin_in
from experiments.workloads.faults.outage import CONVERGENCE, LinkChange
from fabric.backends.frame_carrier import WireError
from fabric.backends.live import vendor_counters
from fabric.backends.live.backend import LiveBackend
from fabric.backends.live.driver import Driver
from fabric.backends.live.pace import Pace
from fabric.engine.clock import Failure
from protocols.units import NEVER, NS, TIME

MAX_SLOWDOWN = 10**9
_POLL_SECONDS = 0.01
_QUIET_SECONDS = 10.0  # between two warnings that the clock is behind


def checked_slowdown(slowdown: object) -> float:
    if isinstance(slowdown, bool) or not isinstance(slowdown, int | float) or not 1 <= slowdown <= MAX_SLOWDOWN:
        raise InputError(f"the slow-down must be a number from 1 to {MAX_SLOWDOWN}, not {slowdown!r}")
    return slowdown


def _duration(text: str) -> int:
    try:
        return TIME.parse(text)
    except ValueError as error:
        raise InputError(str(error)) from None


class Session:
    """The running fabric that `open_live` yields. docs/python.md describes it."""

    result: Result  # once it is closed

    def __init__(self, experiment: LiveExperiment, backend: LiveBackend, slowdown: float, folder: Path) -> None:
        self.experiment = experiment
        self.backend = backend
        self.network = experiment.network
        self.net = backend.net
        self.folder = folder
        self.pace = Pace(slowdown, self._on_lag)
        self.driver = Driver(backend, self.pace, self._on_failure, self._on_crash, stop_plugin_in)
        self._why_ended = "the fabric is closed"
        self._warned_at = -_QUIET_SECONDS
        self.net.on_link = self._set_link
        for switch in self.net.switches:
            switch.on_power = partial(self._set_switch, switch.name)

    @property
    def now_ns(self) -> float:
        return self.driver.call(lambda: self.network.clock.now) / NS

    @property
    def paused(self) -> bool:
        return self.network.clock.now >= self.pace.limit

    def describe_slowdown(self) -> str:
        layout, slowdown = self.network.layout, self.pace.slowdown
        fastest = max(end.rate for host in layout.hosts for end in layout.ends[host])
        return (
            f"a slow-down of {slowdown:,.0f}: to programs, 1 us lasts {slowdown / 1000:g} ms and "
            f"{fastest / 1e9:g} Gb/s is {fastest / slowdown / 1e6:.4g} Mb/s."
        )

    def start(self, kind: str, /, **keys: Any) -> str:
        """Starts traffic with the keys of a `[[traffic]]` table, and returns its name."""
        return self.driver.call(lambda: self.experiment.add_traffic(keys | {"kind": kind}))

    def set(self, overrides: Mapping[str, Any]) -> None:
        self.driver.call(lambda: self.experiment.adjust(flatten(overrides)))

    def pause(self) -> None:
        self.driver.call(lambda: self.pace.stop_at(self.network.clock.now))

    def resume(self) -> None:
        self._run_for(NEVER)

    def step(self, duration: str = "1us") -> None:
        """Runs the clock for exactly that long, and leaves it paused."""
        self._run_for(_duration(duration))
        try:
            self._wait_until(lambda: self.paused)
        finally:
            self.pause()

    def wait(self, duration: str | None = None) -> None:
        """Waits for that much virtual time, or else until all traffic has ended."""
        clock = self.network.clock
        end = None if duration is None else self.driver.call(lambda: clock.now) + _duration(duration)
        self._wait_until(lambda: not self.experiment.running() if end is None else clock.now >= end)

    def set_slowdown(self, slowdown: float) -> None:
        def change() -> None:
            self.pace.run_until(self.pace.limit, self.network.clock.now, time.monotonic())
            self.pace.slowdown = checked_slowdown(slowdown)
            self.network.record(self.network.clock.now, "slowdown", "", f"{slowdown:g}")

        self.driver.call(change)

    def counters(self, node: str, port: int | None = None) -> dict[str, int]:
        """Returns the counters of one port, or else the node's own and the sums over its ports."""
        own, ports = self.counter_tables(node)
        if port is None:
            return own | {name: sum(each.get(name, 0) for each in ports) for each in ports for name in each}
        if not 0 <= port < len(ports):
            raise InputError(f"{node} has the ports 0 to {len(ports) - 1}, and no port {port}")
        return ports[port]

    def counter_tables(self, node: str) -> tuple[dict[str, int], list[dict[str, int]]]:
        if node not in self.network.layout.ends:
            raise InputError(f"unknown host or switch {node!r}; {suggest(node, self.network.layout.ends)}")
        read = vendor_counters.rdma_counters, vendor_counters.port_counters
        return self.driver.call(lambda: (read[0](self.backend, node), read[1](self.backend, node)))

    def queue_pairs(self) -> list[dict[str, Any]]:
        """Returns a dict for each queue pair that is sending."""
        return self.driver.call(
            lambda: [
                {
                    "traffic": each.traffic,
                    "src": each.node,
                    "dst": each.peer_node,
                    "src_ip": str(IPv4Address(each.port.address)),
                    "qp": each.number,
                    "dst_qp": each.peer_number,
                    "allowed_Gbps": each.endpoint._controller.rate / 1e9,
                    "acked_bytes": each.send_queue.acked_bytes,
                    "cnps": each.cnps_received,
                    "retransmits": each.send_queue.retransmits,
                }
                for each in self.network.queue_pairs
                if not each.closed and not each.is_done() and not each.endpoint.issues_reads
            ]
        )

    def _run_for(self, duration: int) -> None:
        def release() -> None:
            self._check_alive()
            now = self.network.clock.now
            self.pace.run_until(min(NEVER, now + duration), now, time.monotonic())

        self.driver.call(release)

    def _check_alive(self) -> None:
        if self.driver.has_ended:
            raise InputError(self._why_ended)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while True:
            done, paused = self.driver.call(lambda: (condition(), self.paused))
            self._check_alive()
            if done:
                return
            if paused:
                raise InputError("the clock is paused, so the wait would never end; use resume or step")
            time.sleep(_POLL_SECONDS)

    def _set_link(self, a: str, b: str, up: bool) -> None:
        change = LinkChange.model_validate({"kind": "link-up" if up else "link-down", "link": [a, b]})
        change.find_link(self.network.layout)

        def apply() -> None:
            for link in self.network.layout.between(a, b):
                self.backend.set_veth(link, up)
                self.experiment.cluster.outages.set_link(link, up, self.network.clock.now, change.convergence)

        self.driver.call(apply)
        self._let_routes_follow(change.convergence)

    def _set_switch(self, name: str, up: bool) -> None:
        convergence = TIME.parse(CONVERGENCE)
        self.driver.call(
            lambda: self.experiment.cluster.outages.set_switch(name, up, self.network.clock.now, convergence)
        )
        self._let_routes_follow(convergence)

    def _let_routes_follow(self, convergence: int) -> None:
        """Waits until the routes have converged, so that the user's next command finds the new ones."""
        if not self.paused:
            self.wait(TIME.format(convergence + 1))

    def _on_lag(self, actual: float, lost: float) -> None:
        words = f"ran at a slow-down of {actual:,.0f} in place of {self.pace.slowdown:,.0f}, and lost {lost:.1f} s"
        self.network.record(self.network.clock.now, "clock-behind", "", words)
        if time.monotonic() > self._warned_at + _QUIET_SECONDS:
            self._warned_at = time.monotonic()
            _warn(f"the clock cannot keep up: it {words}; raise the slow-down")

    def _on_failure(self, failure: Failure) -> None:
        self.experiment.note_failure(failure)
        _warn(failure.cause)

    def _on_crash(self, error: BaseException) -> None:
        cause = str(error) if isinstance(error, WireError) else self.experiment.plan.blame_plugin(error) or repr(error)
        self._why_ended = f"the model has stopped: {cause}"
        self._on_failure(Failure(self.network.clock.now, self._why_ended, ""))


def _warn(message: str) -> None:
    """Shows a warning without raising it, since the driver's thread must go on even where warnings are errors."""
    warnings.showwarning(FabriclabWarning(message), FabriclabWarning, __file__, 0, line="")
