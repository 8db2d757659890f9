"""Writes the time series of the ports that saw the most and of the watched queue pairs.

A run has tens of thousands of these rows, and most of their values repeat. So each name and each value is turned into
text once, which is several times as fast as the csv module.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from heapq import nlargest
from itertools import pairwise
from pathlib import Path

from experiments.results.files import csv_cells, nanoseconds, write_csv, write_lines
from experiments.results.link_series import write_link_series
from experiments.results.record import RunRecord, SampleRecord

PORT_COLUMNS = ("time_ns", "node", "port", "peer", "queue_bytes", "tx_Gbps", "paused_fraction")
PRIORITY_COLUMNS = ("time_ns", "node", "port", "peer", "priority", "queue_bytes", "tx_Gbps")
SENDER_COLUMNS = ("time_ns", "traffic", "src", "dst", "qp", "tx_Gbps", "allowed_Gbps", "window_bytes")
VARIABLE_COLUMNS = ("time_ns", "traffic", "src", "dst", "qp", "variable", "value")


def write_series(folder: Path, record: RunRecord) -> None:
    write_lines(folder / "ports.csv", PORT_COLUMNS, _port_lines(record))
    if record.samples and _by_priority(record.samples[-1]):
        write_csv(folder / "priorities.csv", PRIORITY_COLUMNS, _priority_rows(record))
    write_lines(folder / "senders.csv", SENDER_COLUMNS, _sender_lines(record))
    write_lines(folder / "controllers.csv", VARIABLE_COLUMNS, _variable_lines(record))
    write_link_series(folder, record)


def _gbps(size: float, picoseconds: int) -> float:
    return round(size * 8000 / picoseconds, 6)


def _port_lines(record: RunRecord) -> Iterator[str]:
    ports, count = record.ports, record.series_ports
    chosen: set[int] = set()
    counted = [port.packets for port in ports if port.packets is not None]
    measures = [each.peak_queue_bytes for each in counted], [each.paused_time for each in counted]
    for values in (*measures, [port.tx_bytes for port in ports]):
        chosen |= {index for index in nlargest(count, range(len(values)), values.__getitem__) if values[index]}
    names = {n: csv_cells((ports[n].end.node, ports[n].end.port, ports[n].end.peer)) for n in sorted(chosen)}
    gbps = cache(lambda size, interval: str(_gbps(size, interval)))
    fraction = cache(lambda paused, interval: str(round(paused / interval, 6)))
    for before, after in pairwise(record.samples):
        time, interval, old, new = str(nanoseconds(after.time)), after.time - before.time, before.packets, after.packets
        sent_before, sent = before.wire_bytes, after.wire_bytes
        for index, name in names.items():
            queue = new.queue_bytes[index] if new else ""
            paused = fraction(new.paused_time[index] - old.paused_time[index], interval) if new and old else ""
            yield f"{time},{name},{queue},{gbps(sent[index] - sent_before[index], interval)},{paused}"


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


def _sender_lines(record: RunRecord) -> Iterator[str]:
    names = list(map(csv_cells, record.watched_senders))
    gbps = cache(lambda size, interval: str(_gbps(size, interval)))
    limits = cache(lambda rate, window: f"{round(rate / 1e9, 6)},{round(window) if window < math.inf else ''}")
    for before, after in pairwise(record.samples):
        time, interval, own = str(nanoseconds(after.time)), after.time - before.time, after.packets
        sent_before, sent = before.sent_bytes, after.sent_bytes
        for index, name in enumerate(names):
            allowed = limits(own.allowed_rate[index], own.window[index]) if own else ","
            yield f"{time},{name},{gbps(sent[index] - sent_before[index], interval)},{allowed}"


def _variable_lines(record: RunRecord) -> Iterator[str]:
    names = [[csv_cells((*sender, variable)) for variable in record.variables] for sender in record.watched_senders]
    shown = cache(lambda value: str(float(f"{value:.9g}")))
    for sample in record.samples if record.variables else ():
        time = str(nanoseconds(sample.time))
        for own, values in zip(names, sample.packets.variables if sample.packets else (), strict=False):
            for name, value in zip(own, values or (), strict=False):
                if not math.isnan(value):  # which stands for a variable of another entry's controller
                    yield f"{time},{name},{shown(value) if value else float(value)}"  # a cache takes -0.0 for 0.0
