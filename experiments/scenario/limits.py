"""Estimates a run's work and memory from its scenario alone, and refuses one that is over its `[limits]`."""

from collections.abc import Iterator
from typing import NamedTuple

from experiments.scenario.entries import Estimate, Workload
from experiments.scenario.schema import Config, Limits
from experiments.scenario.topologies.base import Extent
from experiments.support.errors import InputError
from fabric.cluster.sampling import FIRST_INTERVAL, samples_kept
from protocols.units import SECOND
from topologies.layout import Layout

# Measured as the growth of peak resident memory, on 64-bit CPython 3.11.
_BASE_BYTES = 60 * 2**20
_PORT_BYTES = {"packet": 6000, "flow": 2500}  # with its samples, and a few waiting packets
_CONNECTION_BYTES = {"packet": 6500, "flow": 2500}  # for each of its queue pairs
_ROUTE_BYTES = 16
_PACKET_BYTES = 250  # in flight
_SAMPLE_BYTES = 500  # of one queue pair or port in the time series

_MUCH_MEMORY = 2 * 2**30
_MANY_PACKETS = 10**8
_MANY_TRANSFERS = 10**7
_LINKS_OF_A_PATH = 4
_TRY_FLOWS = "use the flow model with --set fidelity=flow, "


class RunSize(NamedTuple):
    packets: float  # of data
    memory: float  # in bytes
    transfers: float
    kept_bytes: float  # the part of the memory that a study keeps for each of its runs


def _of_entries(entries: list[Workload], config: Config, extent: Extent) -> Iterator[Estimate]:
    once = [entry.estimate(config, extent) for entry in entries]
    ends = {entry.name: entry.start + own.time for entry, own in zip(entries, once, strict=True)}
    end = min(config.time_limit, config.stop_time or config.time_limit)
    for entry, own in zip(entries, once, strict=True):
        if (other := entry.background_of()) in ends and own.time:
            own = own.repeated(max(1.0, (min(end, ends[other]) - entry.start) / own.time))
        if config.stop_time is not None and own.time > end:  # the rest never happens
            own = own._replace(row_bytes=own.row_bytes * end / own.time, transfers=own.transfers * end / own.time)
        yield own._replace(connections=own.connections * _queue_pairs(entry, config), time=entry.start + own.time)


def _queue_pairs(entry: Workload, config: Config) -> int:
    return entry.qps or config.nic.qps or config.topology.ports_per_host()


def estimate(config: Config, extent: Extent) -> RunSize:
    active = [entry for entry in config.traffic if entry.enabled]
    entries, fidelity = list(_of_entries(active, config, extent)), config.fidelity
    traffic = Estimate(*map(sum, zip(*entries, strict=True)))
    memory = _BASE_BYTES + 2 * extent.links * _PORT_BYTES[fidelity] + traffic.other_bytes + traffic.row_bytes
    memory += traffic.connections * _CONNECTION_BYTES[fidelity]
    balance = config.switch.balance.lower()
    if balance == "pinned" or (balance == "ecmp" and config.link.layer == "infiniband"):
        memory += extent.switches * (extent.switches + extent.hosts) * _ROUTE_BYTES  # a route for each host
    elif fidelity == "packet":
        memory += extent.switches**2 * _ROUTE_BYTES
    if fidelity == "packet":
        on_a_path = _LINKS_OF_A_PATH * config.topology.delay * config.topology.rate / (8 * SECOND * config.nic.mtu)
        memory += min(traffic.packets, min(extent.hosts, traffic.connections) * on_a_path) * _PACKET_BYTES
    samples = min(samples_kept(2 * extent.links), max((each.time for each in entries), default=0) / FIRST_INTERVAL)
    series = min(config.series.senders, traffic.connections) + min(config.series.ports, 2 * extent.links) / 2
    kept = sum(own.row_bytes for entry, own in zip(active, entries, strict=True) if not entry.computes)  # no timeline
    return RunSize(traffic.packets, memory + samples * series * _SAMPLE_BYTES, traffic.transfers, kept)


def packets_to_send(config: Config, extent: Extent, layout: Layout) -> float:
    """Returns a run's data packets, which are no more than the senders' links can carry before `stop_time`."""
    packets = estimate(config, extent).packets
    if config.stop_time is None:
        return packets
    senders = {src for entry in config.traffic if entry.enabled for src in entry.senders_in(layout)}
    nvlink = config.server.nvlink_rate if config.gpus_per_server > 1 else 0
    rate = sum(nvlink + sum(end.rate for end in layout.ends[host]) for host in senders)
    return min(packets, rate * config.stop_time / (8 * SECOND * config.nic.mtu))


def check_size(config: Config, extent: Extent, layout: Layout | None = None) -> RunSize:
    """Without the `layout`, the packets of a run with a `stop_time` are not known, and so they are not checked."""
    size, limits = estimate(config, extent), config.limits
    if config.fidelity == "flow":
        size = size._replace(packets=0)
    elif config.stop_time is not None:
        size = size._replace(packets=0 if layout is None else packets_to_send(config, extent, layout))
    if size.packets > limits.packets:
        raise InputError(
            f"this run would send about {size.packets:,.0f} data packets, and limits.packets is {limits.packets:,}; "
            f"{_TRY_FLOWS}make it smaller, or allow it with --set limits.packets={2 * round(size.packets)}"
        )
    if size.transfers > limits.transfers:
        raise InputError(
            f"this run would make about {size.transfers:,.0f} transfers, and limits.transfers is {limits.transfers:,}; "
            f"make it smaller, or allow it with --set limits.transfers={2 * round(size.transfers)}"
        )
    check_memory("this run", size.memory, limits.memory, _TRY_FLOWS * (config.fidelity == "packet"))
    return size


def study_warnings(sizes: list[RunSize], limits: Limits) -> Iterator[str]:
    """Yields the limits on work that a study's runs exceed together. That is no error, as they can run side by side."""
    for key, noun in (("packets", "data packets"), ("transfers", "transfers")):
        if (total := sum(getattr(size, key) for size in sizes)) > getattr(limits, key):
            yield (
                f"limits.{key}: the {len(sizes):,} runs have about {total:,.0f} {noun} together, which is "
                f"{total / getattr(limits, key):,.1f} times what one run may have; this study will take long"
            )


def describe_if_large(sizes: list[RunSize]) -> str:
    """Returns a sentence on what some runs will take, if that is much for one computer."""
    packets, transfers = sum(size.packets for size in sizes), sum(size.transfers for size in sizes)
    memory = max(size.memory for size in sizes)
    if memory < _MUCH_MEMORY and packets < _MANY_PACKETS and transfers < _MANY_TRANSFERS:
        return ""
    work = f"{packets:,.0f} data packets" if packets >= transfers else f"{transfers:,.0f} transfers"
    each = " for a run" * (len(sizes) > 1)
    return f"this will take about {memory / 2**30:,.1f} GiB of memory{each}, and {work}"


def check_memory(subject: str, memory: float, most: int, advice: str) -> None:
    if memory > most:
        raise InputError(
            f"{subject} would need about {memory / 2**30:,.2f} GiB of memory, and limits.memory is "
            f"{most / 2**30:,.2f} GiB; {advice}make it smaller, "
            f"or allow it with --set limits.memory={int(memory / 2**30) + 1}GiB"
        )
