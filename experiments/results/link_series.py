"""Writes the series of all links for the explorer: of each port, and in a large fabric of each group of links."""

import json
from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import pairwise
from operator import sub
from pathlib import Path

from experiments.results.files import write_result
from experiments.results.groups import group_nodes, links_between, sum_up
from experiments.results.record import RunRecord, SampleRecord
from protocols.units import NS, SECOND

_MAX_LINKS = 1024
_STEPS_OF_ALL_LINKS = 16_384
_MAX_STEPS_OF_GROUPS = 32


def write_link_series(folder: Path, record: RunRecord) -> None:
    write_result(folder / "links.json", json.dumps(_links(record), separators=(",", ":")) + "\n")
    if sum(bool(port.tx_bytes) for port in record.ports) > _MAX_LINKS:
        write_result(folder / "groups.json", json.dumps(_groups(record), separators=(",", ":")) + "\n")


def _thinned(samples: list[SampleRecord], most: int) -> list[SampleRecord]:
    """Returns the edges of at most that many steps, which are as even as the samples allow."""
    last = len(samples) - 1
    count = min(last, most)
    return [samples[step * last // max(1, count)] for step in range(count + 1)]


def _links(record: RunRecord) -> dict[str, object]:
    """Returns the content of links.json. Every run writes it, and CSV would take ten times as long."""
    ports = record.ports
    paused_times = [port.packets.paused_time if port.packets else 0 for port in ports]
    used = [index for index, port in enumerate(ports) if port.tx_bytes or paused_times[index]]
    # At most half are chosen by their pauses, or the busy link that causes them all might be left out.
    most_paused = {n for n in nlargest(_MAX_LINKS // 2, used, paused_times.__getitem__) if paused_times[n]}
    chosen = sorted(nlargest(_MAX_LINKS, used, lambda index: (index in most_paused, ports[index].tx_bytes)))
    samples = _thinned(record.samples, _STEPS_OF_ALL_LINKS // max(1, len(chosen)))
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
    } | _counters([each for each in record.samples if each.counts], len(samples) - 1)


def _counters(read: list[SampleRecord], most_steps: int) -> dict[str, object]:
    """Returns the series of marks, trims and drops, from the samples that have them."""
    if not read:
        return {}
    samples = _thinned(read, most_steps)
    series = {name: _increases(samples, name) for name in samples[-1].counts}
    return {"counter_time_ns": [sample.time / NS for sample in samples], **series}


def _increases(samples: list[SampleRecord], counter: str) -> dict[int, list[int]]:
    """Returns what a counter gained in each step, at each port that counted anything."""
    totals = [each.counts[counter] for each in samples]
    return {index: [b.get(index, 0) - a.get(index, 0) for a, b in pairwise(totals)] for index in totals[-1]}


def _groups(record: RunRecord) -> dict[str, object]:
    """Returns the content of groups.json, which covers the links that links.json has no room for."""
    ends = [(port.end.node, port.end.peer) for port in record.ports]
    groups = group_nodes(ends, {port.end.node: port.role for port in record.ports})
    samples = _thinned(record.samples, _MAX_STEPS_OF_GROUPS)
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
