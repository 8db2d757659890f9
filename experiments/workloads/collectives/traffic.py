"""Runs a collective's iterations, checks their results, and recovers when an aggregation tree breaks."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from experiments.scenario.registry import Choice
from experiments.support.errors import InputError
from experiments.support.measurements import CollectiveRecord, TensorCheck
from experiments.support.user_code import split_reference
from experiments.workloads.collectives.algorithm import Algorithm
from experiments.workloads.collectives.algorithms import AsNccl, Ring
from experiments.workloads.collectives.call import Call, ScheduledCall
from experiments.workloads.collectives.communicator import Running
from experiments.workloads.collectives.engines import InSwitches, aggregation_group_for, communicator_for
from experiments.workloads.collectives.executor import Combine
from experiments.workloads.collectives.nccl.library import Overrides, nccl_for
from experiments.workloads.collectives.tensors import prepare_tensors
from experiments.workloads.collectives.workload import Collective
from experiments.workloads.hardware import SWITCH, Bound, Hardware, by_server
from experiments.workloads.traffic import Traffic
from fabric.cluster.cluster import Cluster
from topologies.routing.trees import AggregationTree


class ScheduledGroup:
    """Runs a collective as a schedule among the ranks. An aggregation group does the same job in the switches."""

    def __init__(self, call: Call, on_done: Callable[[int, int], None]) -> None:
        self.call = call
        self.on_done = on_done
        self._operation = call.prepare()
        self._execution: Running | None = None

    def start_rank(self, rank: int, data: bytes, now: int) -> None:
        self._execution = self._operation.start(rank, data, partial(self.on_done, rank), now)

    def result_of(self, rank: int) -> bytes:
        return b"" if self._execution is None else self._execution.result_of(rank)

    def forget_results(self) -> None:
        self._execution = None

    def max_sent_bytes(self) -> int:
        return self.call.max_sent_bytes()

    def progress(self) -> float:
        return 0.0 if self._execution is None else self._execution.progress()


class CollectiveTraffic(Traffic):
    """All ranks start an iteration together, and it lasts until the last of them holds the result."""

    def __init__(self, entry: Collective, cluster: Cluster, choice: Choice, inputs: NDArray[Any] | None) -> None:
        super().__init__(entry.name, cluster)
        self.entry = entry
        self.ranks = entry.ranks or []
        seed = cluster.random(f"tensors/{entry.name}").getrandbits(64)
        self.size, self.element_bytes, self.tensors = prepare_tensors(
            entry if cluster.moves_packets else entry.model_copy(update={"tensors": False}), inputs, seed
        )
        self.sent_size = self.size or self.element_bytes  # a barrier sends one element
        self.combine: Combine | None = None if self.tensors is None else self.tensors.reduction.combine
        self.output: NDArray[Any] | None = None  # kept only for the user's own input
        self._started_at: int | None = None
        self._start_times = [0] * len(self.ranks)
        self._finish_times: dict[int, int] = {}
        self._choice, self._algorithm, self._recovery = choice, choice.table_name, ""
        self._calls: dict[str, Call] = {}  # for bounds, by the changes to the entry
        self._launch_latency = cluster.settings.server.launch_latency
        self._in_switches = choice.cls.runs_in_switches
        self._group: ScheduledGroup | InSwitches
        if self._in_switches:
            self._number = next(cluster.aggregation_numbers)
            self._group = self._aggregation_group(cluster.usable_trees(self.ranks, self._number))
            cluster.after_convergence.append(self._mend_trees)
        else:
            call = self._calls[repr({})] = self._lay_out(choice.cls, choice.params, {})
            self._group = ScheduledGroup(call, self.rank_finished)
            self._algorithm, self._launch_latency = call.algorithm, call.launch_latency
        cluster.clock.globals.call_at(entry.start, self._start_iteration)

    def _lay_out(self, cls: type[Algorithm], params: dict[str, Any], changes: dict[str, Any]) -> Call:
        """Returns an algorithm's call for the entry with these changes. It opens no channel."""
        if self.entry.local_algorithm == "auto":
            changes = changes | {"local_algorithm": "nvls" if self.cluster.settings.server.reduction else "ring"}
        entry = self.entry.model_copy(update=changes)
        ranks = entry.ranks or []
        servers = entry.parameter_servers or ranks[:1]
        communicator = communicator_for(self.cluster, entry.name, ranks, entry.dscp, servers, self.combine)
        root = ranks.index(entry.root or ranks[0])
        if cls is AsNccl:
            own = Overrides(entry.channels, entry.slice)
            return nccl_for(communicator).collective(
                communicator, entry.kind, self.sent_size, self.element_bytes, root, own
            )
        algorithm = cls(params, entry, entry.kind, communicator.team, root)
        algorithm.check()
        algorithm.start(0)
        chunks = algorithm.chunks(self.sent_size, self.element_bytes, entry.channels)
        volumes = communicator.volumes(chunks, entry.slice, self.element_bytes)
        return ScheduledCall(communicator, volumes, self._choice.table_name)

    def _aggregation_group(self, trees: list[AggregationTree]) -> InSwitches:
        if not trees:
            raise InputError(f"traffic.{self.name}: no aggregation tree joins its ranks; bring a link up first")
        group = self.name, self.entry.dscp, self.ranks, trees
        sizes = self.sent_size, self.element_bytes, self.entry.slots
        return aggregation_group_for(self.cluster, group, sizes, self.combine, self.rank_finished)

    def _mend_trees(self, now: int) -> None:
        """Replaces broken aggregation trees. An iteration that was under way begins again from the ranks' own data."""
        old, ranks = self._group, self.ranks
        if self.ended_at is not None or isinstance(old, ScheduledGroup) or not old.is_broken():
            return
        trees = self.cluster.usable_trees(ranks, self._number) if self.entry.on_failure == "rebuild" else []
        if not trees and not all(map(self.cluster.can_reach, ranks, ranks[1:] + ranks[:1])):
            return
        old.take_down()
        if trees:
            self._group, self._recovery = self._aggregation_group(trees), "rebuilt"
        else:
            self._group = ScheduledGroup(self._lay_out(Ring, {}, {"channels": 1}), self.rank_finished)
            self._recovery = self._algorithm = "ring"
        roots = " ".join(tree.root for tree in trees)
        self.cluster.record(now, "tree-rebuilt" if trees else "ring-fallback", roots, f'"{self.name}"')
        if self._started_at is not None:
            self._start_ranks(now)

    def one_iteration(self) -> tuple[Collective, int]:
        changes = {"iterations": 1, "start": 0} | ({} if self.entry.input else {"tensors": False})
        return self.entry.model_copy(update=changes), self.size // (1 if self._in_switches else len(self.ranks))

    def better_keys(self) -> dict[str, dict[str, Any]]:
        if split_reference(self.entry.algorithm):  # a user's algorithm may rely on its ranks and channels
            return {}
        ranks = by_server(self.ranks, self.cluster.nvswitch_of)
        order = {"rank-order": {"ranks": ranks}} if ranks != self.ranks else {}
        return order | ({"channels": {"channels": None}} if self.entry.channels else {})

    def lower_bound(self, changes: dict[str, Any], hardware: Hardware) -> Bound:
        if self._in_switches:
            both_ways = [ends for rank in self.ranks for ends in ((rank, SWITCH), (SWITCH, rank))]
            bound = hardware.of_transfers(dict.fromkeys(both_ways, self.sent_size))
            bound = max(bound, Bound(hardware.over_network(self.ranks[0], self.ranks[-1], 0), "latency"))
        else:
            if repr(changes) not in self._calls:
                self._calls[repr(changes)] = self._lay_out(self._choice.cls, self._choice.params, changes)
            bound = self._calls[repr(changes)].bound(hardware)
        return bound._replace(time=bound.time + self._launch_latency)

    def _start_iteration(self, now: int) -> None:
        self._started_at = now
        self._start_ranks(now)

    def _start_ranks(self, now: int) -> None:
        self._finish_times = {}
        for rank, host in enumerate(self.ranks):
            start = partial(self._start_rank, self._group, rank)
            if delay := self._launch_latency + self.cluster.stragglers.delay(host, now):
                self.cluster.event_queue(host).call_at(now + delay, start)
            else:
                start(now)

    def _start_rank(self, group: ScheduledGroup | InSwitches, rank: int, now: int) -> None:
        self._start_times[rank] = now
        group.start_rank(rank, b"" if self.tensors is None else self.tensors.input_of(rank), now)

    def rank_finished(self, rank: int, now: int) -> None:
        self._finish_times[rank] = now
        if len(self._finish_times) == len(self.ranks):
            self._finish_iteration(max(self._finish_times.values()))

    def _finish_iteration(self, time: int) -> None:
        entry, check = self.entry, self._check_results()
        assert self._started_at is not None
        late_by = max(self._start_times) - min(self._start_times)
        self.collectives.append(
            CollectiveRecord(
                self.name,
                entry.kind,
                self._algorithm,
                len(self.ranks),
                self.size,
                len(self.collectives),
                time - self._started_at,
                self._group.max_sent_bytes() if self.size else 0,
                check,
                self._recovery,
                self.ranks[self._start_times.index(max(self._start_times))] if late_by else "",
                late_by,
            )
        )
        self._started_at = None
        if check is not None and check.wrong and self.tensors is not None:
            self.cluster.clock.fail(
                time,
                f'traffic "{self.name}": {check.wrong} elements of the {entry.op} differ from NumPy\'s; '
                f"check whether a partial result overflows {self.tensors.dtype.name}",
                self.name,
            )
        elif len(self.collectives) < entry.iterations:
            self.cluster.clock.schedule_global(time, self._start_iteration)
        else:
            self.tensors = None  # the network's cycles would keep them, and the results, to the end of the process
            if isinstance(self._group, ScheduledGroup):
                self._group.forget_results()
            self.end(time)

    def _check_results(self) -> TensorCheck | None:
        if self.tensors is None:
            return None
        ranks = range(len(self.ranks))
        if self.entry.input is not None:
            self.output = self.tensors.as_array(list(map(self._group.result_of, ranks)))
        return self.tensors.check(map(self._group.result_of, ranks))

    def saved_tensors(self) -> bytes | None:
        if self.output is None:
            return None
        content = io.BytesIO()
        np.save(content, self.output)
        return content.getvalue()

    def progress(self) -> float:
        current = 0 if self._started_at is None else self._group.progress()
        return min(1.0, (len(self.collectives) + current) / self.entry.iterations)

    def unfinished(self) -> str:
        return f"has finished {len(self.collectives)} of its {self.entry.iterations} iterations"
