"""Writes the time series of the ports that saw the most, of the watched queue pairs, and coarsely of all links."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import pairwise
from operator import sub
from pathlib import Path

from experiments.results.files import nanoseconds, write_csv, write_result
from experiments.results.groups import group_nodes, links_between, sum_up
from experiments.results.record import RunRecord, SampleRecord
from protocols.units import NS, SECOND

PORT_COLUMNS = ("time_ns", "node", "port", "peer", "queue_bytes", "tx_Gbps", "paused_fraction")
PRIORITY_COLUMNS = ("time_ns", "node", "port", "peer", "priority", "queue_bytes", "tx_Gbps")
SENDER_COLUMNS = ("time_ns", "traffic", "src", "dst", "qp", "tx_Gbps", "allowed_Gbps", "window_bytes")
VARIABLE_COLUMNS = ("time_ns", "traffic", "src", "dst", "qp", "variable", "value")

_MAX_LINKS = 1024
_MAX_STEPS = 512
_STEPS_OF_ALL_LINKS = 16_384
_MAX_STEPS_OF_GROUPS = 32


def write_series(folder: Path, record: RunRecord) -> None:
    write_csv(folder / "ports.csv", PORT_COLUMNS, _port_rows(record))
    if record.samples and _by_priority(record.samples[-1]):
        write_csv(folder / "priorities.csv", PRIORITY_COLUMNS, _priority_rows(record))
    write_csv(folder / "senders.csv", SENDER_COLUMNS, _sender_rows(record))
    write_csv(folder / "controllers.csv", VARIABLE_COLUMNS, _variable_rows(record))
    write_result(folder / "links.json", json.dumps(_links(record), separators=(",", ":")) + "\n")
    if sum(bool(port.tx_bytes) for port in record.ports) > _MAX_LINKS:
        write_result(folder / "groups.json", json.dumps(_groups(record), separators=(",", ":")) + "\n")


def _gbps(size: float, picoseconds: int) -> float:
    return round(size * 8000 / picoseconds, 6)


def _port_rows(record: RunRecord) -> Iterator[Sequence[object]]:
    ports, count = record.ports, record.series_ports
    chosen: set[int] = set()
    counted = [port.packets for port in ports if port.packets is not None]
    measures = [each.peak_queue_bytes for each in counted], [each.paused_time for each in counted]
    for values in (*measures, [port.tx_bytes for port in ports]):
        chosen |= {index for index in nlargest(count, range(len(values)), values.__getitem__) if values[index]}
    for before, after in pairwise(record.samples):
        time, interval, old, new = nanoseconds(after.time), after.time - before.time, before.packets, after.packets
        for index in sorted(chosen):
            end = ports[index].end
            yield (
                time, end.node, end.port, end.peer, new and new.queue_bytes[index],
                _gbps(after.wire_bytes[index] - before.wire_bytes[index], interval),
                new and old and round((new.paused_time[index] - old.paused_time[index]) / interval, 6),
            )  # fmt: skip


def _by_priority(sample: SampleRecord) -> Mapping[tuple[int, int], tuple[int | None, float]]:
    """Returns the queued and the sent bytes, by port and priority."""
    if sample.packets is not None:
        return sample.packets.by_priority
    return {key: (None, sent) for key, sent in sample.by_priority.items()}


def _priority_rows(record: RunRecord) -> Iterator[Sequence[object]]:
    """Yields the rows of the ports with the fullest queues, and of those whose lesser priorities sent the most."""
    ports, last, sent = record.ports, _by_priority(record.samples[-1]), defaultdict[int, list[float]](list)
    for (index, _), (_, size) in last.items():
        sent[index].append(size)
    chosen = set(nlargest(record.series_ports, sent, lambda index: (sum(sent[index]) - max(sent[index]), sent[index])))
    if record.samples[-1].packets is not None:
        chosen.update(nlargest(record.series_ports, sent, lambda index: ports[index].counted.peak_queue_bytes))
    keys = sorted(key for key in last if key[0] in chosen)
    nothing = None if record.samples[-1].packets is None else 0, 0
    for (before, earlier), (after, later) in pairwise((each, _by_priority(each)) for each in record.samples):
        for key in keys:
            (_, old), (queued, new) = earlier.get(key, nothing), later.get(key, nothing)
            end, rate = ports[key[0]].end, _gbps(new - old, after.time - before.time)
            yield nanoseconds(after.time), end.node, end.port, end.peer, key[1], queued, rate


def _links(record: RunRecord) -> dict[str, object]:
    """Returns the content of links.json. Every run writes it, and CSV would take ten times as long."""
    ports = record.ports
    paused_times = [port.packets.paused_time if port.packets else 0 for port in ports]
    used = [index for index, port in enumerate(ports) if port.tx_bytes or paused_times[index]]
    # At most half are chosen by their pauses, or the busy link that causes them all might be left out.
    most_paused = {n for n in nlargest(_MAX_LINKS // 2, used, paused_times.__getitem__) if paused_times[n]}
    chosen = sorted(nlargest(_MAX_LINKS, used, lambda index: (index in most_paused, ports[index].tx_bytes)))
    last = len(record.samples) - 1
    count = min(last, _MAX_STEPS, _STEPS_OF_ALL_LINKS // max(1, len(chosen)))
    samples = [record.samples[step * last // max(1, count)] for step in range(count + 1)]
    sent = [(a.wire_bytes, b.wire_bytes, 8000 * SECOND / (b.time - a.time)) for a, b in pairwise(samples)]
    of_packets = [(each.time, each.packets) for each in samples if each.packets]
    paused = [(a.paused_time, b.paused_time, end - start) for (start, a), (end, b) in pairwise(of_packets)]
    rates = [ports[index].end.rate for index in chosen]
    return {
        "time_ns": [sample.time / NS for sample in samples],
        "ports": chosen,
        "load": [
            [round((after[index] - before[index]) * factor / rate) for before, after, factor in sent]
            for index, rate in zip(chosen, rates, strict=True)
        ],
        "paused": [[-(1000 * (before[n] - after[n]) // time) for before, after, time in paused] for n in chosen],
        "queue_bytes": [[each.queue_bytes[index] for _, each in of_packets[1:]] for index in chosen],
        **{name: _increases(samples, name) for name in samples[-1].counts},
    }


def _increases(samples: list[SampleRecord], counter: str) -> dict[int, list[int]]:
    """Returns what a counter gained in each step, at each port that counted anything."""
    totals = [each.counts[counter] for each in samples]
    return {index: [b.get(index, 0) - a.get(index, 0) for a, b in pairwise(totals)] for index in totals[-1]}


def _groups(record: RunRecord) -> dict[str, object]:
    """Returns the content of groups.json, which covers the links that links.json has no room for."""
    ends = [(port.end.node, port.end.peer) for port in record.ports]
    groups = group_nodes(ends, {port.end.node: port.role for port in record.ports})
    last = len(record.samples) - 1
    count = min(last, _MAX_STEPS_OF_GROUPS)
    samples = [record.samples[step * last // max(1, count)] for step in range(count + 1)]
    per_byte = [8000 * SECOND / port.end.rate for port in record.ports]
    loads = (
        [(new - old) * factor / time for old, new, factor in zip(a.wire_bytes, b.wire_bytes, per_byte, strict=True)]
        for a, b, time in _steps(samples)
    )
    others: dict[str, Iterable[Sequence[float]]] = {}
    if samples[-1].packets is not None:
        others["queue_bytes"] = (each.counted.queue_bytes for each in samples[1:])
        if any(samples[-1].counted.paused_time):
            others["paused"] = (
                [-(1000 * less // time) for less in map(sub, a.counted.paused_time, b.counted.paused_time)]
                for a, b, time in _steps(samples)
            )
    links = sum_up(links_between(groups, ends), loads, others)
    return {"time_ns": [sample.time / NS for sample in samples], "groups": groups, "links": links}


def _steps(samples: list[SampleRecord]) -> Iterator[tuple[SampleRecord, SampleRecord, int]]:
    return ((before, after, after.time - before.time) for before, after in pairwise(samples))


def _sender_rows(record: RunRecord) -> Iterator[Sequence[object]]:
    for before, after in pairwise(record.samples):
        time, interval, own = nanoseconds(after.time), after.time - before.time, after.packets
        for index, sender in enumerate(record.watched_senders):
            yield (
                time, *sender,
                _gbps(after.sent_bytes[index] - before.sent_bytes[index], interval),
                own and round(own.allowed_rate[index] / 1e9, 6),
                round(own.window[index]) if own and own.window[index] < math.inf else None,
            )  # fmt: skip


def _variable_rows(record: RunRecord) -> Iterator[Sequence[object]]:
    for sample in record.samples:
        time = nanoseconds(sample.time)
        for sender, values in zip(
            record.watched_senders, sample.packets.variables if sample.packets else (), strict=False
        ):
            for name, value in zip(record.variables, values or (), strict=False):
                if not math.isnan(value):  # which stands for a variable of another entry's controller
                    yield time, *sender, name, float(f"{value:.9g}")
