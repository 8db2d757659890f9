"""The keys of a training job: its model, its parallelism and its batches."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from experiments.scenario.entries import Workload
from experiments.workloads.training.hugging_face import MAX_COUNT, MAX_WIDTH
from experiments.workloads.training.model import PRESETS, Model
from fabric.settings.fields import Bytes, PositiveSizeOrAuto, Rate, TableWithPlugins, written

MAX_PASSES = 2_000_000  # layers times micro-batches

Degree = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]

_SHAPE_KEYS = (
    "layers", "hidden", "ffn", "heads", "kv_heads", "vocabulary", "sequence", "experts", "top_k", "gated_mlp",
    "tied_embeddings",
)  # fmt: skip


class TrainingKeys(Workload, TableWithPlugins):
    kind: Literal["training"]
    model: Annotated[str, Field(min_length=1)] = "dense-70b"
    """The name of a [built-in model, or the path of a Hugging Face `config.json`](#models)."""
    layers: Degree | None = None
    """These override the model's shape. In order, they are its layers, its hidden width, the width of an MLP, its
    attention heads, its key and value heads, the size of its vocabulary, the tokens in a sequence, its experts, and the
    experts that each token goes to."""
    hidden: Width | None = None
    ffn: Width | None = None
    heads: Degree | None = None
    kv_heads: Degree | None = None
    vocabulary: Width | None = None
    sequence: Width | None = None
    experts: Degree | None = None
    top_k: Degree | None = None
    gated_mlp: bool | None = None
    """Whether an MLP has three matrices and not two. By default the model decides."""
    tied_embeddings: bool | None = None
    """Whether the output layer shares the input's embedding. By default the model decides."""
    data_parallel: Degree = 1
    """The degree of each [kind of parallelism](#how-a-job-is-split). Their product is the number of GPUs."""
    tensor_parallel: Degree = 1
    context_parallel: Degree = 1
    pipeline_parallel: Degree = 1
    expert_parallel: Degree = 1
    """How many neighbouring replicas divide the experts among them. It must divide `data_parallel`."""
    expert_skew: Annotated[float, Field(ge=0, le=10)] = 0.0
    """How [uneven the experts' loads](#uneven-experts) are, as the exponent of Zipf's law. With 0 they are even."""
    virtual_stages: Degree = 1
    """The chunks of layers in each pipeline stage. More than one gives an [interleaved pipeline](#the-pipeline)."""
    micro_batches: Degree = 8
    """The micro-batches that each replica processes in a step."""
    micro_batch_size: Degree = 1
    """The sequences in each micro-batch."""
    global_batch: Width | None = None
    """The sequences in a step, over all replicas. If it is given, it takes the place of `micro_batches`."""
    sharding: Literal["none", "optimizer", "gradients", "full"] = "none"
    """Which state the replicas [divide among them](#sharding): `"none"`, `"optimizer"`, `"gradients"` or `"full"`."""
    recompute: Literal["none", "selective", "full"] = "none"
    """What the backward pass [computes again](#recomputation): `"none"`, attention with `"selective"`, or whole layers
    with `"full"`."""
    precision: Literal["bf16", "fp8"] = "bf16"
    """The number format of the multiplications by weights: `"bf16"` or [`"fp8"`](#fp8)."""
    flash_attention: bool = True
    """Set it to `false` for older software, whose [attention scores](#attention-without-flashattention) pass through
    the GPU's memory."""
    placement: list[Literal["tensor", "context", "data", "pipeline"]] = written(["tensor", "data", "pipeline"])
    """The order in which the kinds of parallelism are laid over the GPUs. Groups of the first kind get neighbouring
    GPUs. Unless `"context"` is listed, it comes right after `"tensor"`."""
    ranks: Annotated[list[str], Field(min_length=1)] | None = None
    """The GPUs of the job. By default it takes the first GPUs that no earlier job uses, so two jobs can share a
    fabric."""
    gpu_tflops: Annotated[float, Field(ge=0.001, le=1e9)] = 400.0
    """The TFLOP/s that a GPU sustains in bfloat16 while it computes, which is less than its peak. [Fit
    it](#fit-the-gpus-speed) to one run of your software."""
    fp8_speedup: Annotated[float, Field(ge=1, le=4)] = 1.5
    """How many times as fast a matrix multiplication is in FP8 as in bfloat16."""
    gpu_memory: PositiveSizeOrAuto = written("auto")
    """A GPU's memory, which is used only for the [warning](#memory) that a job would not fit. By default it follows
    `server.preset`."""
    gpu_memory_rate: Rate | None = None
    """The bandwidth of that memory, such as `"16Tbps"`. It is used only with `flash_attention = false`. By default it
    follows `server.preset`."""
    overlap: bool = True
    """Whether gradients and sharded weights travel while the GPU computes."""
    tensor_overlap: bool = False
    """Whether the [traffic of tensor parallelism](#overlapped-tensor-traffic) travels while the GPU computes."""
    tensor_algorithm: str = "auto"
    """The algorithm for the collectives of tensor groups and of data groups: `nccl`, `ring`, `tree`,
    `halving-doubling`, `hierarchical` or [your own](extending.md#a-collective-algorithm). `auto` means [NCCL](nccl.md)
    if the fabric has servers, and a ring otherwise."""
    data_algorithm: str = "auto"
    steps: Degree = 1
    """How many steps run, one after another."""
    scale: Annotated[float, Field(ge=1e-9, le=1)] = 1.0
    """A factor that [shrinks the job](#the-scale-factor), so that the packet model can run it."""
    simulated_gpus: Literal["all", "one-per-stage"] = "all"
    """With [`"one-per-stage"`](#large-jobs), one GPU of each pipeline stage runs and stands for the others."""
    checkpoint_every: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The steps from one checkpoint to the next. With 0 the job writes none."""
    checkpoint_bytes_per_parameter: Annotated[int, Field(ge=1, le=1000)] = 14
    """A checkpoint's bytes for each parameter. The default covers a weight in bfloat16 and the three float32 values of
    the Adam optimizer."""
    checkpoint_dscp: Annotated[int, Field(ge=0, le=63)] | None = None
    """The DSCP of [checkpoints](#checkpoints), which can give them a priority of their own. By default it is the job's
    `dscp`."""
    sample_size: Bytes = 0
    """The bytes that are read from [storage](scenarios.md#storage) for each sequence."""
    traced: Annotated[int, Field(ge=0)] = 1
    """How many replicas the timeline shows. It has one GPU from each of their stages."""

    _model_in_file: Model | None = None  # it is set by `check`

    @property
    def has_shape(self) -> bool:
        """Whether its model is built in, or its file has been read."""
        return self._model_in_file is not None or self.model.lower() in PRESETS

    @property
    def shape(self) -> Model:
        given = {key: value for key in _SHAPE_KEYS if (value := getattr(self, key)) is not None}
        model = replace(self._model_in_file or PRESETS[self.model.lower()], **given)
        is_another = model.tied_embeddings or not model.gated_mlp
        return replace(model, multiplies_embedding=False) if is_another else model

    @property
    def degrees(self) -> dict[str, int]:
        """The size of each dimension, with the one whose ranks are neighbours first."""
        names = list[str](self.placement)
        if "context" not in names:
            names.insert(names.index("tensor") + 1, "context")
        return {name: getattr(self, f"{name}_parallel") for name in names}

    @property
    def gpus(self) -> int:
        return self.data_parallel * self.tensor_parallel * self.context_parallel * self.pipeline_parallel

    @property
    def group_sizes(self) -> dict[str, int]:
        """The ranks of each kind of group. The GPUs of a context group hold the same weights, as replicas do."""
        copies = self.data_parallel * self.context_parallel
        return {
            "tensor": self.tensor_parallel,
            "context": self.context_parallel,
            "expert": self.expert_parallel,
            "data": copies,
            "expert data": copies // self.expert_parallel,
        }

    @property
    def batches(self) -> int:
        """The micro-batches of each replica in a step."""
        if self.global_batch is None:
            return self.micro_batches
        return self.global_batch // (self.data_parallel * self.micro_batch_size)

    @model_validator(mode="after")
    def _degrees_fit(self) -> Self:
        at_once, stages = self.data_parallel * self.micro_batch_size, self.pipeline_parallel
        if sorted(self.placement) not in (["data", "pipeline", "tensor"], ["context", "data", "pipeline", "tensor"]):
            raise ValueError(
                f"placement: must name tensor, data and pipeline once each, and may name context, not {self.placement}"
            )
        if self.global_batch is not None and self.global_batch % at_once:
            raise ValueError(f"global_batch: must be a multiple of data_parallel x micro_batch_size, {at_once}")
        if self.virtual_stages > 1 and stages == 1:
            raise ValueError("virtual_stages: there is no pipeline to interleave; raise pipeline_parallel")
        if self.virtual_stages > 1 and self.batches % stages:
            raise ValueError(
                f"virtual_stages: interleaving takes micro-batches in rounds of pipeline_parallel, {stages}, "
                f"and a replica has {self.batches}"
            )
        if self.has_shape:
            self.check_split()
        return self

    def check_split(self) -> None:
        """Raises ValueError if the model cannot be shared out among the GPUs in this way."""
        model, tensor, stages = self.shape, self.tensor_parallel, self.pipeline_parallel
        if stages > model.layers:
            raise ValueError(f"pipeline_parallel: {model.layers} layers cannot fill {stages} stages")
        if stages * self.virtual_stages > model.layers:
            raise ValueError(
                f"virtual_stages: {model.layers} layers cannot fill {stages} stages of {self.virtual_stages} chunks"
            )
        if model.heads % tensor:
            raise ValueError(f"tensor_parallel: {model.heads} heads cannot be split evenly over {tensor} GPUs")
        if model.kv_heads % tensor and tensor % model.kv_heads:
            raise ValueError(
                f"tensor_parallel: {model.kv_heads} key and value heads (kv_heads) can be neither split nor copied "
                f"evenly over {tensor} GPUs"
            )
        if width := next((each for each in (model.ffn, model.dense_ffn, model.shared_ffn) if each % tensor), 0):
            raise ValueError(f"tensor_parallel: an MLP {width} wide (ffn) cannot be split evenly over {tensor} GPUs")
        if model.sequence % self.context_parallel:
            raise ValueError(
                f"context_parallel: a sequence of {model.sequence} tokens cannot be split evenly over "
                f"{self.context_parallel} GPUs"
            )
        if self.tensor_overlap and (tokens := model.sequence // self.context_parallel) % tensor:
            raise ValueError(f"tensor_overlap: {tokens} tokens of a sequence cannot be split evenly over {tensor} GPUs")
        if model.top_k > model.experts:
            raise ValueError(f"top_k: a token cannot go to {model.top_k} of {model.experts} experts")
        if model.experts % self.expert_parallel or self.data_parallel % self.expert_parallel:
            raise ValueError(
                f"expert_parallel: {self.expert_parallel} must divide both the model's {model.experts} expert(s) "
                f"and data_parallel, {self.data_parallel}"
            )
        if self.expert_skew and model.experts == 1:
            raise ValueError("expert_skew: the model has no experts")
        if model.layers * self.batches > MAX_PASSES:
            raise ValueError(f"layers x micro-batches is at most {MAX_PASSES}")
