"""Estimates the traffic and the memory of a replay, before it runs."""

from collections import Counter

from experiments.scenario.entries import Estimate
from experiments.scenario.schema import Config
from experiments.workloads.collectives.algorithms import AsNccl, Direct, Ring
from experiments.workloads.collectives.estimate import collective_estimate
from experiments.workloads.traces.groups import Collective, collectives_by_group
from experiments.workloads.traces.schedule import Schedule

# Measured as the growth of peak resident memory, on 64-bit CPython 3.11.
_NODE_BYTES = 900  # of a program
_SPAN_BYTES = 3400  # of a node in the timeline, once that is written and drawn
_REPLAYED_NODE_BYTES = 30
_ROW_BYTES = 1300  # of collectives.csv, once the report has read it
_EDGE_BYTES = 500  # of each different collective of a group


def estimate_replay(schedule: Schedule, steps: int, traced: int, config: Config) -> Estimate:
    """It takes the ranks to fill the servers in their order."""
    packets = connections = transfers = edges = 0.0
    counted: dict[int, Counter[Collective]] = {}
    for _, number, collectives in list(collectives_by_group(schedule)):  # the list keeps the ids below apart
        ranks = schedule.trace.groups[number]
        per_server = max(Counter(rank // config.gpus_per_server for rank in ranks).values())
        if id(collectives) not in counted:
            counted[id(collectives)] = Counter(collectives)
        sizes = [
            (_one(each, len(ranks), per_server, config), count) for each, count in counted[id(collectives)].items()
        ]
        packets += sum(count * one.packets for one, count in sizes)
        connections += max((one.connections for one, _ in sizes), default=0)
        edges += sum(one.connections for one, _ in sizes)
        transfers += len(collectives) * len(ranks)
    nodes = sorted((len(graph.nodes) for graph in schedule.graphs), reverse=True)
    memory = _NODE_BYTES * sum(nodes) + _EDGE_BYTES * edges + _REPLAYED_NODE_BYTES * schedule.replayed_nodes()
    rows = _SPAN_BYTES * sum(nodes[:traced]) + _ROW_BYTES * schedule.collectives()
    return Estimate(packets, connections, memory, transfers, rows).repeated(steps)


def _one(collective: Collective, ranks: int, per_server: int, config: Config) -> Estimate:
    if ranks == 1:
        return Estimate()
    kind, size = collective.kind, collective.size
    if kind in ("gather", "scatter"):
        return Estimate(size / config.nic.mtu, ranks)
    algorithm = Direct if kind == "all-to-all" else AsNccl if config.gpus_per_server > 1 and kind != "send" else Ring
    return collective_estimate("broadcast" if kind == "send" else kind, algorithm, ranks, per_server, size, config)
