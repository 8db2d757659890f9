"""The `[[traffic]]` table of a training job: its checks, and its estimate from the program that its GPUs will run."""

from collections.abc import Iterator
from typing import ClassVar, Self

from experiments.scenario.entries import Context, Estimate
from experiments.scenario.kinds import ALGORITHMS
from experiments.scenario.registry import Choice
from experiments.scenario.schema import Config
from experiments.scenario.topologies.base import Extent
from experiments.support.errors import InputError, suggest
from experiments.support.user_code import split_reference
from experiments.workloads.collectives.choosing import choose_algorithm
from experiments.workloads.collectives.nccl.checks import check_rails
from experiments.workloads.training.estimate import estimate_job
from experiments.workloads.training.hugging_face import read_model
from experiments.workloads.training.job import TrainingJob
from experiments.workloads.training.keys import TrainingKeys
from experiments.workloads.training.memory import GPU_MEMORY, memory_warning
from experiments.workloads.training.model import PRESETS
from fabric.cluster.cluster import Cluster

_BUILT_IN_ALGORITHMS = ("auto", "nccl", "ring", "tree", "halving-doubling", "hierarchical")
_GATHER_AND_SCATTER = ("all-gather", "reduce-scatter")


class Training(TrainingKeys):
    host_keys: ClassVar[tuple[str, ...]] = ("ranks",)
    file_keys: ClassVar[tuple[str, ...]] = ("model",)
    built_in_files: ClassVar[tuple[str, ...]] = tuple(PRESETS)
    computes: ClassVar[bool] = True
    _algorithms: dict[str, Choice] | None = None  # by key, without those that are "auto"; it is set by `check`

    def check(self, context: Context) -> Self:
        key = f"traffic.{self.name}"
        if self.enabled and self.uses_nccl(context.settings):
            check_rails(context)
        checked = self._with_model(context).model_copy(update={"ranks": self._ranks(context)})
        if not self.flash_attention and self.gpu_memory_rate is None:
            checked = checked.model_copy(update={"gpu_memory_rate": self._presets_memory_rate(context)})
        if (self.checkpoint_every or self.sample_size) and not context.layout.storage_nodes:
            raise InputError(f"{key}: checkpoints and data loading need storage; set storage.nodes")
        if self.simulated_gpus != "all" and self.enabled:
            self._check_gpus_are_alike(context)
        if self.enabled:
            context.warnings += [key + each for each in checked._warnings(context)]
        checked._algorithms = dict(self._choose_algorithms(context))
        for choice in checked._algorithms.values():
            checked = checked.model_copy(update=choice.own_table())
        return checked

    def _with_model(self, context: Context) -> Self:
        key = f"traffic.{self.name}"
        if self.model.lower() in PRESETS:
            return self.model_copy(update={"model": self.model.lower()})
        if not self.model.lower().endswith(".json") and not (context.files.folder / self.model).is_file():
            raise InputError(
                f"{key}.model: {self.model!r} is neither a built-in model nor a Hugging Face config.json on this "
                f"computer; {suggest(self.model, PRESETS)}"
            )
        model = read_model(context.files.find(f"{key}.model", self.model))
        checked = self.model_copy(update={"sequence": self.sequence or model.sequence})
        checked._model_in_file = model
        try:
            checked.check_split()
        except ValueError as error:
            raise InputError(f"{key}.{error}") from None
        return checked

    def _presets_memory_rate(self, context: Context) -> int:
        if (memory := GPU_MEMORY.get(context.settings.server.preset)) is None:
            raise InputError(
                f"traffic.{self.name}.flash_attention: false needs the bandwidth of the GPU's memory; "
                "set server.preset or gpu_memory_rate"
            )
        return memory.rate

    def _ranks(self, context: Context) -> list[str]:
        key, layout = f"traffic.{self.name}", context.layout
        jobs = [entry for entry in context.traffic if entry.computes and entry.enabled]
        taken = {host for entry in jobs for host in entry.named_hosts()["ranks"]}
        ranks = self.ranks or [host for host in layout.gpus if host not in taken]
        if len(ranks) < self.gpus and not (self.enabled or self.ranks):  # it takes no GPU from the jobs that run
            ranks = list(layout.gpus)
        if len(ranks) < self.gpus:
            raise InputError(
                f"{key}: data x tensor x {'context x ' * (self.context_parallel > 1)}pipeline is {self.gpus} GPUs, and "
                + (f"`ranks` lists {len(ranks)}" if self.ranks else f"the fabric has {len(ranks)} free")
            )
        if stray := set(ranks) & set(layout.storage_nodes):
            raise InputError(f"{key}.ranks: {min(stray)} is a storage node, and has no GPU")
        if self.enabled and (shared := [host for host in ranks[: self.gpus] if host in taken]):
            warning = f"traffic: several training jobs have {shared[0]}, and each computes as if it were alone there"
            context.warnings.append(warning)
        return ranks[: self.gpus]

    def _check_gpus_are_alike(self, context: Context) -> None:
        if context.fidelity != "flow":
            raise self._needs_all_gpus("the packet model")
        for key in ("expert_skew", "checkpoint_every", "sample_size"):
            if getattr(self, key):
                raise self._needs_all_gpus(f"`{key}`")

    def _needs_all_gpus(self, what: str) -> InputError:
        return InputError(f'traffic.{self.name}.simulated_gpus: {what} needs every GPU to run; set it to "all"')

    def _warnings(self, context: Context) -> Iterator[str]:
        """Yields sentences, each without the entry's own key at its start."""
        if self.scale < 1:
            yield (
                ".scale: a smaller job has less time to congest, so its results can differ much from the real "
                'one\'s; remove `scale`, and set fidelity = "flow" to run the real size'
            )
        if self.simulated_gpus != "all":
            yield (
                ".simulated_gpus: only the groups of each stage's first GPU send, so the step is that of a fabric on "
                "which groups never compete, and the ports show only a part of the job's traffic"
            )
        if self.expert_skew and self.expert_parallel == 1:
            yield ".expert_skew: has no effect while each GPU holds every expert; raise expert_parallel"
        if self.checkpoint_dscp is not None and not self.checkpoint_every:
            yield ".checkpoint_dscp: has no effect without checkpoints; set checkpoint_every"
        if self.gpu_memory_rate is not None and self.flash_attention:
            yield ".gpu_memory_rate: has no effect unless flash_attention is false"
        if self.tensor_overlap and self.tensor_parallel == 1:
            yield ".tensor_overlap: has no effect without tensor traffic; raise tensor_parallel"
        if self.heads and self.kv_heads is None and (model := self.shape).heads % model.kv_heads:
            yield (
                f".heads: {model.heads} heads cannot share the {model.kv_heads} key and value heads of {self.model} "
                f"evenly; set kv_heads too, which is {model.heads} for plain multi-head attention"
            )
        if self._model_in_file is not None and (family := self._model_in_file.unknown_family):
            yield (
                f".model: the model_type {family!r} is not a known one, so it is read as a decoder like Llama's; "
                f"check that the model has about {self._model_in_file.parameters / 1e9:,.4g} billion parameters"
            )
        if too_large := memory_warning(self, context.settings.server.preset):
            yield f": {too_large}"

    def _choose_algorithms(self, context: Context) -> Iterator[tuple[str, Choice]]:
        # Each key, with the setting that turns its all-reduce into an all-gather and a reduce-scatter.
        causes = {
            "tensor_algorithm": "tensor_overlap" if self.tensor_overlap else "",
            "data_algorithm": f'sharding = "{self.sharding}"' if self.sharding != "none" else "",
        }
        for key, cause in causes.items():
            name, where = getattr(self, key), f"traffic.{self.name}.{key}"
            if name.lower() not in _BUILT_IN_ALGORITHMS and not split_reference(name):
                raise InputError(f"{where}: must be {', '.join(_BUILT_IN_ALGORITHMS)} or file.py:Name, not {name!r}")
            if name.lower() == "auto":
                continue
            if cause:
                choice = ALGORITHMS.choose(where, name, self, context.files)
                if missing := [kind for kind in _GATHER_AND_SCATTER if kind not in choice.cls.collectives]:
                    raise InputError(
                        f"{where}: {choice.table_name} cannot run {' or '.join(missing)}, which {cause} needs"
                    )
            yield key, choose_algorithm(where, name, "all-gather" if cause else "allreduce", self, context)

    def dscps(self) -> set[int]:
        if self.checkpoint_every and self.checkpoint_dscp is not None:
            return {self.dscp, self.checkpoint_dscp}
        return {self.dscp}

    def estimate(self, config: Config, extent: Extent) -> Estimate:
        return estimate_job(self, config)

    def install(self, cluster: Cluster, config: Config) -> TrainingJob:
        if self.simulated_gpus != "all" and any(host in cluster.stragglers for host in self.ranks or ()):
            raise self._needs_all_gpus("a straggler")
        return TrainingJob(self, cluster, config.storage, self._algorithms or {})
