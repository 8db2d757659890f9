"""Writes connections.csv and hops.csv: how long each sender waited, and what the links on its path did meanwhile."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest
from pathlib import Path

from experiments.results.files import nanoseconds, write_csv
from experiments.results.record import Bottleneck, ConnectionRecord, RunRecord, SampleRecord
from protocols.units import NS, SECOND

WAIT_COLUMNS = ("for_port_ns", "paused_ns", "held_ns", "resending_ns", "queued_ns")
COLUMNS = (
    "traffic", "src", "dst", "qp", "start_ns", "end_ns", "tx_bytes", "ideal_ns", *WAIT_COLUMNS, "state", "path",
    "priority", "limited_ns", "credit_wait_ns", "delivered_bytes",
)  # fmt: skip
HOP_COLUMNS = (
    "connection", "node", "port", "forward", "busy_ns", "achieved_bps", "paused_ns", "mean_queue_bytes", "priority",
    "limited_ns", "held_by",
)  # fmt: skip
TOP_BY_DELAY = 100  # of each traffic entry, whose hops are written
TOP_BY_SLOWDOWN = 20


def write_connections(folder: Path, record: RunRecord) -> None:
    write_csv(folder / "connections.csv", COLUMNS, map(_row, record.connections))
    write_csv(folder / "hops.csv", HOP_COLUMNS, _hop_rows(record))


def _row(each: ConnectionRecord) -> Sequence[object]:
    life = nanoseconds(each.start), nanoseconds(each.end), each.tx_bytes
    ideal = None if each.ideal is None else nanoseconds(each.ideal)
    path = " ".join([f"{link.node}:{link.port}" for link in each.path])
    if each.waits is None:
        waits, limited = [None] * len(WAIT_COLUMNS), nanoseconds(_waited(each))
        return (
            *each.sender,
            *life,
            ideal,
            *waits,
            each.state,
            path,
            each.priorities[0],
            limited,
            None,
            each.delivered_bytes,
        )
    times, credit = map(nanoseconds, each.waits), nanoseconds(each.credit_wait)
    return *each.sender, *life, ideal, *times, each.state, path, each.priorities[0], None, credit, each.delivered_bytes


def _waited(each: ConnectionRecord) -> int:
    return sum(each.waits or [bottleneck.lost_time for bottleneck in each.bottlenecks])


def _most_delayed(connections: Sequence[ConnectionRecord]) -> list[int]:
    """Returns the numbers of each traffic entry's connections that lost the most time, or the largest share of it."""
    delays, ideals = array("q"), array("q")  # since there may be millions
    by_traffic: dict[str, array[int]] = defaultdict(lambda: array("q"))
    for number, each in enumerate(connections):
        delays.append(_waited(each) if each.ideal is None else each.end - each.start - each.ideal)
        ideals.append(each.ideal or 0)
        by_traffic[each.sender.traffic].append(number)
    chosen: set[int] = set()
    for own in by_traffic.values():
        own = array("q", filter(ideals.__getitem__, own)) or own
        chosen.update(nlargest(TOP_BY_DELAY, own, delays.__getitem__))
        chosen.update(nlargest(TOP_BY_SLOWDOWN, own, lambda number: delays[number] / (ideals[number] or 1)))
    return sorted(chosen)


def _hop_rows(record: RunRecord) -> Iterator[Sequence[object]]:
    if record.ports[0].packets is not None:
        yield from _sampled_hop_rows(record)
        return
    for number in _most_delayed(record.connections):
        each = record.connections[number]
        limiting = {bottleneck.link for bottleneck in each.bottlenecks}
        others = [Bottleneck(link, link.rate, 0) for link in each.path if link not in limiting]
        for link, rate, lost, held_by in [*each.bottlenecks, *others]:
            priority = each.priorities[0]
            yield number, link.node, link.port, 1, None, rate, None, None, priority, nanoseconds(lost), held_by or None


def _sampled_hop_rows(record: RunRecord) -> Iterator[Sequence[object]]:
    """Yields rows from the samples around each sender's life. A life shorter than their interval gets their mean."""
    samples = record.samples
    times = [sample.time for sample in samples]
    index_of = {port.end: index for index, port in enumerate(record.ports)}
    for number in _most_delayed(record.connections) if len(samples) > 1 else ():
        sender = record.connections[number]
        first = min(bisect_right(times, sender.start), len(times) - 1) - 1
        around = samples[first : max(first + 1, bisect_left(times, sender.end)) + 1]
        weights = _weights(around, sender.start, sender.end)
        of_packets = [(sample.counted, weight) for sample, weight in weights]
        sparse = [sample.counted for sample in around[:: -(-len(around) // 16)]]
        priorities = iter(sender.priorities)
        for forward, links in ((1, sender.path), (0, sender.return_path)):
            for link in links:
                index, priority = index_of[link], next(priorities)
                sent = sum([weight * sample.wire_bytes[index] for sample, weight in weights])
                busy = sum([weight * sample.busy_time[index] for sample, weight in of_packets])
                paused = sum([weight * each.paused_time_of(index, priority) for each, weight in of_packets])
                queue = sum([sample.queue_bytes[index] for sample in sparse]) // len(sparse)
                achieved = round(8 * sent * SECOND / busy) if busy > NS else link.rate
                busy_ns, paused_ns = (nanoseconds(max(0, round(time))) for time in (busy, paused))
                yield number, link.node, link.port, forward, busy_ns, achieved, paused_ns, queue, priority, None, None


def _weights(samples: list[SampleRecord], start: int, end: int) -> list[tuple[SampleRecord, float]]:
    """Returns the weights that give a running total's growth from `start` to `end`, by linear interpolation."""
    weights = []
    for sign, time, (before, after) in ((-1, start, samples[:2]), (1, end, samples[-2:])):
        share = min(1.0, (time - before.time) / (after.time - before.time))
        weights += [(before, sign * (1 - share)), (after, sign * share)]
    return weights
