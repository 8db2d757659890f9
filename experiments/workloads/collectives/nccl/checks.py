"""Checks that the rails fit the servers, and that the `[nccl]` table leaves the tuner something that can run."""

from experiments.scenario.entries import Context
from experiments.support.errors import InputError
from experiments.workloads.collectives.algorithm import Team
from experiments.workloads.collectives.nccl.placement import Placement
from experiments.workloads.collectives.nccl.tuner import Tuner
from fabric.settings.nccl import ALGOS, allowed
from fabric.settings.settings import Settings
from topologies.layout import Layout

_WHAT_IT_RUNS = {
    "tree": "tree runs only an all-reduce",
    "nvls": "nvls runs within one server, on three or more GPUs",
    "nvlstree": "nvlstree runs only an all-reduce over several servers, with three or more GPUs of each",
    "collnet": "collnet runs only an all-reduce over several servers, with as many GPUs of each",
    "pat": "pat runs only an all-gather or a reduce-scatter, with one GPU of each server",
}
_FULL_SERVER = 8


def check_rails(context: Context) -> None:
    """Warns where `server.gpus` cuts a rail topology into other servers than it names. Without spines, refuses it."""
    layout, gpus = context.layout, context.settings.gpus_per_server
    rails = layout.cabling.rails or gpus
    if gpus == rails or (gpus > _FULL_SERVER and not gpus % rails):  # the latter is a rack of trays, as in an NVL72
        return
    hosts = len(layout.gpus)
    found = (
        f"topology.rails: is {rails} and a server has {gpus} GPU(s), so the {hosts:,} GPUs form "
        f"{-(-hosts // gpus):,} server(s), and not the {hosts // rails:,} of topology.servers; "
        "give topology.rails and server.gpus the same value"
    )
    if gpus < rails and not layout.common_planes(layout.gpus):
        raise InputError(found)
    found += f", or for {gpus} GPUs that share {rails} NIC(s), set server.nics = {rails}" * (not gpus % rails)
    if found not in context.warnings:
        context.warnings.append(found)


def check_variables(key: str, kind: str, ranks: list[str], settings: Settings, layout: Layout) -> list[str]:
    """Returns the warnings, or raises InputError if the hardware lacks what the table asks for."""
    table, algos = settings.nccl, allowed(settings.nccl.algo, ALGOS)
    if set(algos) <= {"nvls", "nvlstree"} and not (settings.server.reduction and table.nvls_enable):
        cause = "nccl.nvls_enable" if settings.server.reduction else "server.reduction"
        raise InputError(f'nccl.algo: "{table.algo}" needs an NVSwitch that reduces, and {cause} is false')
    if kind == "all-to-all":
        is_set = (table.algo, table.proto) != ("auto", "auto")
        return [f"{key}: an all-to-all is made of sends, to which nccl.algo and nccl.proto do not apply"] * is_set
    server_of = {gpu: len(ranks) + place // settings.gpus_per_server for place, gpu in enumerate(layout.gpus)}
    servers = {rank: server_of[host] for rank, host in enumerate(ranks) if host in server_of}
    placement = Placement(Team(len(ranks), servers, [], (0,) * len(ranks)))
    tuner = Tuner(placement, settings.nccl, settings.server, layout.rate_of(ranks[0]))
    if any(tuner.candidates(kind)):
        return []
    reasons = [
        f"{algo} needs the protocol simple" if tuner.can_run(kind, algo) else _WHAT_IT_RUNS[algo] for algo in algos
    ]
    return [f"{key}: uses the ring in spite of nccl.algo, since {'; '.join(reasons)}"]
