"""Runs a list of flows, which may wait for each other's signals, and may repeat.

The flows of a long list are opened in batches, shortly before they start, so that memory follows the flows in progress.
"""

from array import array
from collections import Counter
from dataclasses import dataclass
from heapq import nlargest
from operator import attrgetter

from experiments.support.measurements import FlowRecord
from experiments.workloads.traffic import Traffic
from fabric.cluster.cluster import Cluster, FlowSender, Path
from fabric.engine.event_queue import EventQueue, Timer
from protocols.wire.opcodes import READ

OPENED_AT_ONCE = 1024  # flows of each list, before time zero
BATCH = 256


@dataclass(frozen=True, slots=True)
class FlowSpec:
    src: str
    dst: str
    size: int
    start: int
    dscp: int
    signals: str = ""  # when it ends
    waits_for: str = ""
    needs: int = 1  # how often that must have been signalled
    path: Path = ()  # if it is empty, the routes decide

    def requester(self, operation: int) -> str:
        """Returns the host at which the flow starts and ends."""
        return self.dst if operation == READ else self.src


class FlowTraffic(Traffic):
    def __init__(
        self, name: str, cluster: Cluster, flows: list[FlowSpec], operation: int, start: int, watched: int
    ) -> None:
        """Of the largest flows, `watched` may be in the time series, which needs them from time zero."""
        super().__init__(name, cluster)
        self._operation = operation
        self._by_start = sorted(flows, key=attrgetter("start"))
        self._largest = set(nlargest(watched, range(len(flows)), lambda number: self._by_start[number].size))
        self._turn = 0
        # For each reserved flow: its place in `_by_start`, its reservation and its timer's age.
        self._later = array("I")
        self._opened_later = 0
        self.in_progress: set[Transfer] = set()
        self._signals: Counter[str] = Counter()
        self._waiting: dict[tuple[str, int], list[Transfer]] = {}
        open_next = self._open_or_reserve_next
        for flow in self._by_start:
            cluster.open_in_turn(flow.start, open_next)
        self._running = len(flows)
        self._latest_end = 0
        self._total_bytes = sum(flow.size for flow in flows)
        self._finished_bytes = 0
        if not flows:
            cluster.clock.globals.call_at(start, self.end)

    def _open_or_reserve_next(self) -> None:
        number, flow, cluster = self._turn, self._by_start[self._turn], self.cluster
        self._turn += 1
        is_late = number >= OPENED_AT_ONCE and flow.start > self._by_start[0].start
        can_wait = is_late and not (flow.waits_for or flow.path or number in self._largest)
        if can_wait and (reservation := cluster.reserve_flow(self.name, flow.src, flow.dst)) is not None:
            if not self._later:
                cluster.clock.globals.call_at(flow.start, self._open_batch)
            self._later.extend((number, reservation, self._event_queue(flow).next_age()))
        else:
            channel = cluster.open_flow(self.name, flow.src, flow.dst, flow.dscp, flow.size, self._operation, flow.path)
            self._begin(Transfer(self, flow, channel, self._event_queue(flow)))

    def _event_queue(self, flow: FlowSpec) -> EventQueue:
        return self.cluster.event_queue(flow.requester(self._operation))

    def _open_batch(self, now: int) -> None:
        batch = self._later[self._opened_later : self._opened_later + 3 * BATCH]
        self._opened_later += len(batch)
        for number, reservation, age in zip(batch[::3], batch[1::3], batch[2::3], strict=True):
            flow = self._by_start[number]
            channel = self.cluster.open_reserved(
                reservation, self.name, flow.src, flow.dst, flow.dscp, flow.size, self._operation
            )
            self._begin(Transfer(self, flow, channel, self._event_queue(flow), age))
        if self._opened_later < len(self._later):
            self.cluster.clock.globals.call_at(self._by_start[self._later[self._opened_later]].start, self._open_batch)

    def _begin(self, transfer: "Transfer") -> None:
        flow = transfer.flow
        if flow.waits_for:
            self._waiting.setdefault((flow.waits_for, flow.needs), []).append(transfer)
        else:
            transfer.release(0)

    def transfer_ended(self, transfer: "Transfer", now: int) -> None:
        self.in_progress.remove(transfer)
        self._finished_bytes += transfer.flow.size
        self._running -= 1
        self._latest_end = max(self._latest_end, now)
        if signal := transfer.flow.signals:
            self._signals[signal] += 1
            for waiting in self._waiting.pop((signal, self._signals[signal]), ()):
                waiting.release(now)
        if not self._running:
            self.end(self._latest_end)

    def progress(self) -> float:
        if self.repeating:
            return 1.0  # the traffic that it waits for sets the pace
        acknowledged = sum(each.channel.acked_bytes() for each in self.in_progress)
        return min(1.0, (self._finished_bytes + acknowledged) / max(1, self._total_bytes))

    def unfinished_flows(self) -> int:
        return self._running

    def left_at_stop(self) -> str:
        not_started = self._running - len(self.in_progress)
        among_them = f", and {not_started:,} of those not started" if not_started else ""
        return f"has {self._running:,} of its {len(self.flows) + not_started:,} flows unfinished{among_them}"

    def unfinished(self) -> str:
        waiting = [f"{flow.src} -> {flow.dst}" for flow in self.flows if flow.end is None]
        if not waiting:
            return "has flows that have not started"
        return f"has not finished the flow {min(waiting)}" + (f" and {len(waiting) - 1} more" if waiting[1:] else "")


class Transfer:
    """One flow of the list, from its release to its last repetition."""

    def __init__(
        self, traffic: FlowTraffic, flow: FlowSpec, channel: FlowSender, event_queue: EventQueue, age: int = -1
    ) -> None:
        self.traffic = traffic
        self.flow = flow
        self.channel = channel
        self._timer = Timer(event_queue, self._start, age)

    def release(self, now: int) -> None:
        self._timer.schedule(max(now, self.flow.start))

    def _start(self, now: int) -> None:
        flow, traffic = self.flow, self.traffic
        start = flow.start if now == flow.start else now  # one int for both saves a twentieth of what a flow keeps
        self._record = FlowRecord(traffic.name, flow.src, flow.dst, flow.size, start, self.channel.ideal_time)
        traffic.flows.append(self._record)
        traffic.in_progress.add(self)
        self.channel.send(self._finish, now)

    def _finish(self, now: int) -> None:
        self._record.end, self._record.ideal = now, self.channel.ideal_time
        if self.traffic.repeating:
            self._start(now)
        else:
            self.channel.close()
            self.traffic.transfer_ended(self, now)
