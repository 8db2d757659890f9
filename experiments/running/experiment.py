"""One run in memory: the network of a plan with its traffic and faults, from time zero to its end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import process_time
from typing import Any

from experiments.running.garbage import collecting_new_garbage, not_collecting
from experiments.scenario.entries import Workload
from experiments.scenario.plan import Plan
from experiments.support.errors import InputError
from experiments.support.interrupts import Abandoned
from experiments.workloads.traffic import Traffic
from fabric.backends.base import Backend
from fabric.backends.frame_carrier import WireError
from fabric.backends.pcap import CaptureError
from fabric.cluster.cluster import Cluster
from fabric.cluster.sampling import Sampling
from fabric.engine.clock import GLOBAL_DELAY
from protocols.units import NEVER, TIME

_FEW_EVENTS = 200  # between checks for Ctrl-C, since one event of the flow model can touch every link


class Experiment(ABC):
    open_ended = False  # whether traffic and faults may be added as it runs

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.status = "interrupted"
        self.cause = ""
        self.stopped = ""  # if `stop_time` cut traffic short: a sentence that says what was left
        self.end_time = 0
        self.engine_cpu_seconds = 0.0
        self.traffic: list[Traffic] = []
        with self.blaming_plugins():
            self._build()
        self.sampler = self._start_sampling()
        self.clock.schedule_global(plan.config.time_limit, self._on_time_limit)
        if not self.open_ended:
            self._look_for_stalls(0)
        if plan.config.stop_time is not None and plan.config.stop_time <= plan.config.time_limit:
            self.clock.globals.call_at(plan.config.stop_time, self._on_stop_time)
        if not self.traffic:
            self.clock.schedule_global(0, self._on_traffic_ended)

    @abstractmethod
    def _build_cluster(self) -> Cluster: ...

    @abstractmethod
    def _start_sampling(self) -> Sampling[Any]: ...

    def _look_for_stalls(self, now: int) -> None:  # noqa: B027
        """Fails the run if a connection has stalled, and otherwise looks again later."""

    def _stall_before(self, time: int) -> str | None:
        """Returns a sentence on a connection that has made no progress since before that time."""
        return None

    def _before_running(self) -> None:  # noqa: B027
        """Prepares the engine, once its back end is attached."""

    def _close_connections(self) -> None:  # noqa: B027
        """Keeps them from sending more, once all traffic has ended."""

    def _leaves_garbage(self) -> bool:
        """Returns whether it lets go of connections as it runs."""
        return False

    def _latest_time(self) -> int:
        """Returns how far any node has come."""
        return self.clock.now

    def _build(self) -> None:
        plan = self.plan
        entries = [entry for entry in plan.config.traffic if entry.enabled]
        self.cluster = self._build_cluster()
        self.network, self.clock = self.cluster.network, self.cluster.clock
        for fault in plan.config.fault:
            if fault.enabled:
                fault.install(self.cluster, plan.config)
        installed = {entry.name: self.install(entry) for entry in sorted(entries, key=lambda entry: entry.start)}
        self.cluster.open_deferred()
        self.traffic = [installed[entry.name] for entry in entries]
        for entry, traffic in zip(entries, self.traffic, strict=True):
            self.link_background(entry, traffic, self.traffic)

    def install(self, entry: Workload) -> Traffic:
        self.cluster.open_deferred(entry.start)
        traffic: Traffic = entry.install(self.cluster, self.plan.config)
        traffic.after_end.append(self._on_traffic_ended)
        self.traffic.append(traffic)
        return traffic

    @staticmethod
    def link_background(entry: Workload, traffic: Traffic, others: list[Traffic]) -> None:
        for other in others if entry.background_of() else ():
            if other.name == entry.background_of():
                traffic.repeat_until(other)

    @contextmanager
    def blaming_plugins(self) -> Iterator[None]:
        """Turns an error in a user's plug-in, while something is being built, into bad input with its file and line."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError | MemoryError) or (cause := self.plan.blame_plugin(error)) is None:
                raise
            raise InputError(cause) from None

    def _unfinished_by(self, time: int) -> list[Traffic]:
        return [traffic for traffic in self.traffic if traffic.ended_at is None or traffic.ended_at > time]

    def _on_traffic_ended(self, now: int) -> None:
        """Closes the queue pairs once all traffic has ended. What is in flight then drains."""
        ended_at = now - GLOBAL_DELAY
        if self.network.finished or self._unfinished_by(ended_at):
            return
        self.network.finished = True
        self.end_time = ended_at
        self.sampler.finish(now)
        self._close_connections()

    def _on_stop_time(self, now: int) -> None:
        if not self.network.finished:
            self.network.finished = True
            self.sampler.finish(now)
            self.end_time = max((now if each.ended_at is None else each.ended_at for each in self.traffic), default=0)
            if left := [f'"{each.name}" {each.left_at_stop()}' for each in self._unfinished_by(now)]:
                self.stopped = f"at the stop time of {TIME.format(now)}, traffic {'; '.join(left)}"
        self.clock.stop(now)

    def _on_time_limit(self, now: int) -> None:
        limit = self.plan.config.time_limit
        if late := self._unfinished_by(limit):
            stall = self._stall_before(min(limit // 2, limit - self.plan.settings.timeout))
            slow = f'traffic "{late[0].name}" {late[0].unfinished()}; raise time_limit if it needs longer'
            self.clock.fail(limit, f"at the time limit of {TIME.format(limit)}, {stall or slow}")
        self.clock.stop(now)

    def progress(self) -> float:
        return min((traffic.progress() for traffic in self.traffic), default=1.0)

    def run(self, backend: Backend | None = None, should_go_on: Callable[[], bool] = lambda: True) -> None:
        """Runs it to its end. It needs a back end only where frames have to be built."""
        self._before_running()
        with collecting_new_garbage() if self._leaves_garbage() else not_collecting():
            self._run_clock(backend, should_go_on)

    def _run_clock(self, backend: Backend | None, should_go_on: Callable[[], bool]) -> None:
        started = process_time()
        try:
            while should_go_on() and self.clock.run(backend.events_per_batch() if backend else _FEW_EVENTS):
                if backend:
                    backend.between_windows()
            if not self.network.finished:
                self.sampler.finish(self.clock.now)
        except Abandoned as error:
            if not (place := self.plan.place_in_plugin(error)):
                raise
            self.end_time, self.cause = self._latest_time(), f"the plug-in was still running at {place}"
            return
        except WireError as error:
            self.clock.fail(self.clock.now, str(error))
        except (Exception, SystemExit) as error:
            if isinstance(error, MemoryError | CaptureError) or (cause := self.plan.blame_plugin(error)) is None:
                raise
            self.clock.fail(self._latest_time(), cause)
        finally:
            self.engine_cpu_seconds = process_time() - started
        self._conclude()

    def _conclude(self) -> None:
        if self.clock.failure is not None:
            self.status = "failed"
            self.end_time, self.cause, _ = self.clock.failure
        elif self.network.finished and (self.clock.stopped or self.clock.next_node_event() == NEVER):
            self.status = "complete"
        else:
            self.end_time = self.clock.now
