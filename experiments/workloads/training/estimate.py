"""Estimates a training job's traffic and memory from the program of its middle stage."""

from math import prod

from experiments.scenario.entries import Estimate
from experiments.scenario.schema import Config
from experiments.workloads.collectives.algorithms import AsNccl, Direct, Ring
from experiments.workloads.collectives.estimate import collective_estimate
from experiments.workloads.training.instructions import SEND
from experiments.workloads.training.keys import TrainingKeys
from experiments.workloads.training.program import Stage

# Measured as the growth of peak resident memory, on 64-bit CPython 3.11.
_GPU_BYTES = 4000
_PASS_BYTES = 250  # in a stage's program
_SPAN_BYTES = 750  # in the timeline, once that is written
_ROW_BYTES = 2000  # of steps.csv
_STRIPE_BYTES = 250  # of a message that waits to be sent


def estimate_job(job: TrainingKeys, config: Config) -> Estimate:
    gpus = job.gpus if job.simulated_gpus == "all" else job.pipeline_parallel
    if not job.has_shape:
        return Estimate(connections=gpus)
    stage, passes = Stage(job, job.pipeline_parallel // 2), 2 * job.batches * job.virtual_stages
    talk, files = _of_exchanges(job, stage, config), _of_files(job, stage, config)
    # The flow model merges a pass's all-reduces within a server, unless other exchanges come between them.
    is_plain = job.expert_parallel == job.context_parallel == 1 and job.sharding != "full" and not job.tensor_overlap
    merges = config.fidelity == "flow" and is_plain and job.tensor_parallel <= config.gpus_per_server
    exchanges = sum(count for each, count in stage.exchange_counts.items() if each.group != "tensor" or not merges)
    spans = min(job.traced, job.data_parallel) * job.pipeline_parallel * (passes + 2 * stage.exchange_counts.total())
    programs = job.pipeline_parallel * (job.expert_parallel if job.expert_skew else 1)
    return Estimate(
        packets=gpus * (talk.packets + files.packets),
        connections=gpus * (talk.connections + files.connections),
        other_bytes=gpus * (talk.other_bytes + files.other_bytes + _GPU_BYTES) + programs * passes * _PASS_BYTES,
        transfers=gpus * (exchanges + 2 * passes),
        row_bytes=spans * _SPAN_BYTES + _ROW_BYTES,
        time=stage.compute_time + talk.time,
    ).repeated(job.steps)


def _of_exchanges(job: TrainingKeys, stage: Stage, config: Config) -> Estimate:
    """Returns one GPU's share of a step's collectives and sends."""
    packets = memory = time = 0.0
    connections: dict[str, float] = {}  # by group, whose collectives share them
    per_server = config.gpus_per_server
    for (group, (kind, size, *_)), count in stage.call_counts.items():
        ranks, span = job.group_sizes.get(group, 2), _span(job, group)
        collective, algorithm = "broadcast" if kind == SEND else kind, Direct if kind == "all-to-all" else Ring
        sent = collective_estimate(collective, algorithm, ranks, ranks if span <= per_server else 1, size, config)
        packets += count * sent.packets / ranks
        time = max(time, sent.time)
        together = min(ranks, max(1, per_server * ranks // span))
        laid_out = AsNccl if per_server > 1 and kind != SEND else algorithm
        opened = collective_estimate(collective, laid_out, ranks, together, size, config)
        connections[group] = max(connections.get(group, 0), opened.connections / ranks / (2 if kind == SEND else 1))
        # With uneven experts, each layer has all-to-alls of its own.
        layouts = len(stage.layers) if job.expert_skew and kind == "all-to-all" else 1
        memory += layouts * opened.other_bytes / ranks
    return Estimate(packets, sum(connections.values()), memory, time=time)


def _of_files(job: TrainingKeys, stage: Stage, config: Config) -> Estimate:
    """Returns one GPU's share of a step's checkpoints and samples."""
    saved = stage.checkpoint_bytes if job.checkpoint_every else 0
    loaded = Stage(job, 0).loaded_bytes / job.pipeline_parallel
    storage, size = config.storage, saved / (job.checkpoint_every or 1) + loaded
    connections = 2 * min(storage.stripe_count, storage.nodes) * bool(size)
    stripes = max(saved, loaded) / storage.stripe if config.fidelity == "packet" else 0
    return Estimate(size / config.nic.mtu, connections, stripes * _STRIPE_BYTES)


def _span(job: TrainingKeys, group: str) -> int:
    """Returns the number of neighbouring ranks within which a group lies, or more."""
    names = list(job.degrees)
    return prod(list(job.degrees.values())[: names.index(group) + 1]) if group in names else job.gpus
