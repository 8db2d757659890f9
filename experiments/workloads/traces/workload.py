"""The `[[traffic]]` table of a replayed trace."""

from __future__ import annotations

from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from experiments.scenario.entries import Context, Estimate
from experiments.scenario.schema import Config
from experiments.scenario.topologies.base import Extent
from experiments.support.errors import InputError
from experiments.workloads.collectives.nccl.checks import check_rails
from experiments.workloads.traces.keys import TraceKeys
from experiments.workloads.traffic import Traffic
from fabric.cluster.cluster import Cluster

if TYPE_CHECKING:
    from experiments.workloads.traces.schedule import Schedule


@lru_cache(maxsize=2)
def _schedule(path: Path, version: tuple[int, ...]) -> Schedule:
    """The runs of a study share it, for as long as the file's `version` stays the same."""
    # Every command imports this module, and few need the rest of the package.
    from experiments.workloads.traces.schedule import make_schedule
    from experiments.workloads.traces.trace import read_trace

    return make_schedule(read_trace(path))


class TraceWorkload(TraceKeys):
    host_keys: ClassVar[tuple[str, ...]] = ("ranks",)
    file_keys: ClassVar[tuple[str, ...]] = ("file",)
    computes: ClassVar[bool] = True
    _schedule: Any = None  # set by `check`

    def check(self, context: Context) -> Self:
        key, layout = f"traffic.{self.name}", context.layout
        if self.enabled and self.uses_nccl(context.settings):
            check_rails(context)
        path = context.files.find(f"{key}.file", self.file)
        try:
            status = path.stat()
            schedule = _schedule(path, (status.st_ino, status.st_size, status.st_mtime_ns))
        except InputError as error:
            raise InputError(f"{key}.file: {error}") from None
        count = len(schedule.trace.ranks)
        jobs = [entry for entry in context.traffic if entry.computes and entry.enabled and self.enabled]
        taken = {host for entry in jobs for host in entry.named_hosts()["ranks"]}
        ranks = self.ranks or [host for host in layout.gpus if host not in taken][:count]
        if len(ranks) != count:
            have = f"`ranks` lists {len(ranks):,}" if self.ranks else f"the fabric has {len(ranks):,} GPUs free"
            raise InputError(f"{key}: the trace has {count:,} ranks, and {have}")
        if stray := set(ranks) & set(layout.storage_nodes):
            raise InputError(f"{key}.ranks: {min(stray)} is a storage node, and has no GPU")
        if shared := [host for host in ranks if host in taken]:
            context.warnings.append(f"traffic: several jobs have {shared[0]}, and each computes as if it were alone")
        is_changed = self.gpu_tflops != TraceKeys.model_fields["gpu_tflops"].default
        if self.enabled and is_changed and not any(node.flops for graph in schedule.graphs for node in graph.nodes):
            context.warnings.append(
                f"{key}.gpu_tflops: has no effect, since the trace has its own times; gpu_speedup changes those"
            )
        checked = self.model_copy(update={"ranks": ranks})
        checked._schedule = schedule
        return checked

    def estimate(self, config: Config, extent: Extent) -> Estimate:
        from experiments.workloads.traces.estimate import estimate_replay

        if self._schedule is None:
            return Estimate()
        return estimate_replay(self._schedule, self.steps, self.traced, config)

    def preload(self, config: Config) -> None:
        import_module("experiments.workloads.traces.replay")

    def install(self, cluster: Cluster, config: Config) -> Traffic:
        from experiments.workloads.traces.replay import Replay  # NumPy is slow to import

        return Replay(self, self._schedule, cluster)
