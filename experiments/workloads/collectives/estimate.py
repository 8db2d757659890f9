"""Estimates the traffic, the connections and the memory of one collective, before it is laid out."""

from functools import lru_cache
from typing import NamedTuple

from experiments.scenario.entries import Estimate
from experiments.scenario.schema import Config
from experiments.workloads.collectives.algorithm import PATTERNS, Algorithm, Team
from experiments.workloads.collectives.algorithms import AsNccl, Direct, Hierarchical, ParameterServer, Ring
from experiments.workloads.collectives.nccl.placement import Placement
from experiments.workloads.collectives.nccl.tuner import Selection, Tuner
from protocols.units import SECOND

# Measured as the growth of peak resident memory, on 64-bit CPython 3.11.
_CHUNK_BYTES = 450  # with its trees
_EDGE_BYTES = {"packet": 1600, "flow": 500}  # between two ranks, for one channel, without its queue pairs


class Division(NamedTuple):
    """The keys of a collective's own table that cut it into more pieces."""

    channels: int | None = None
    slice_bytes: int | None = None
    parameter_servers: int = 1


def collective_estimate(
    collective: str,
    algorithm: type[Algorithm],
    ranks: int,
    per_server: int,
    size: float,
    config: Config,
    division: Division = Division(),  # noqa: B008
) -> Estimate:
    """Returns the size of one operation, whose ranks lie `per_server` to a server."""
    is_nccl = algorithm is AsNccl
    algorithm = Direct if is_nccl and collective == "all-to-all" else algorithm
    pattern, piece = PATTERNS[collective], division.slice_bytes or 2**62
    sent = (ranks - 1) * size * (pattern.reduces + pattern.spreads)
    leaving = 0 if ranks <= per_server else 1 / per_server if algorithm.keeps_within_servers else 1
    on_network, on_nvlink = sent * leaving, sent * (per_server > 1)
    packets = on_network / min(piece, config.nic.mtu) + on_nvlink / min(piece, config.server.transfer)
    # A channel that would get less than an element is left out.
    own_channels = max(1.0, min(division.channels or 1, size / ranks / 4))
    messages = ranks * algorithm.messages(ranks, size) * own_channels

    channels = own_channels if division.channels else _usual_channels(algorithm, ranks, per_server, config)
    peers = 2 * division.parameter_servers if algorithm is ParameterServer else algorithm.peers(ranks)
    on_every_nic = algorithm is Hierarchical
    if algorithm is AsNccl:
        chosen = _nccl_choice(collective, ranks, per_server, int(size), config)
        channels = own_channels if division.channels else chosen.channels
        peers = {"ring": 1, "pat": ranks.bit_length()}.get(chosen.algo, 2)
        on_every_nic = chosen.algo in ("nvlstree", "collnet")
    edges = ranks * channels * peers
    connections = edges * (bool(leaving) if on_every_nic else leaving)
    if is_nccl and config.nccl.ib_qps_per_connection:
        connections *= config.nccl.ib_qps_per_connection / (config.nic.qps or 1)
    chunks = edges if algorithm is Direct else ranks * channels
    each_way = max(on_network / config.topology.rate, on_nvlink / config.server.nvlink_rate)
    return Estimate(
        packets=max(packets, messages),
        connections=connections,
        other_bytes=chunks * _CHUNK_BYTES + edges * _EDGE_BYTES[config.fidelity],
        transfers=ranks * (channels * peers if algorithm is Direct else 2),
        time=8 * SECOND * each_way / ranks + 4 * config.topology.delay,
    )


def _nccl_choice(collective: str, ranks: int, per_server: int, size: int, config: Config) -> Selection:
    tuner = Tuner(_placement(max(2, ranks), per_server), config.nccl, config.server, config.topology.rate)
    return tuner.choose(collective, max(1, size))


@lru_cache(maxsize=16)
def _placement(ranks: int, per_server: int) -> Placement:
    nvswitch_of = {rank: ranks + rank // per_server for rank in range(ranks) if per_server > 1}
    return Placement(Team(ranks, nvswitch_of, [], tuple(rank % per_server for rank in range(ranks))))


def _usual_channels(algorithm: type[Algorithm], ranks: int, per_server: int, config: Config) -> int:
    if algorithm is Direct:
        return config.nccl.nchannels_per_net_peer or 1
    return per_server if algorithm is Ring and ranks > per_server else 1
