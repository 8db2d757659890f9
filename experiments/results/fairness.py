"""Measures fairness while flows compete.

Completion times hide unfairness, since the flow that is left takes the whole link and catches up. So this compares
sending rates, of the long flows that cross the busiest link that they share, while the most of them are under way.
"""

from collections import Counter, defaultdict
from itertools import pairwise
from math import inf
from statistics import fmean

from experiments.results.figures import jain_index
from experiments.results.files import Row
from experiments.results.reading import Result

Sender = tuple[str, ...]  # a traffic entry, a source and a destination

_LONG = 0.1  # of the largest flow's size
_MAX_FLOWS = 1024
_MAX_RESENDING = 0.05  # of a connection's life: with more, what it sends says little of what arrives
_MIN_SAMPLES = 3
_INTERVALS = 10
_MIN_INTERVAL_BYTES = 500_000  # for each flow: with fewer, single packets and pauses would look unfair


def competing_fairness(result: Result) -> float | None:
    """Returns Jain's index of the competing flows' sending rates, or None if the run does not allow that measure."""
    largest = max((flow["size_bytes"] for flow in result.flows), default=0)
    long = [flow for flow in result.flows if flow["size_bytes"] >= _LONG * largest]
    flows: dict[Sender, Row] = {(flow["traffic"], flow["src"], flow["dst"]): flow for flow in long}
    if len(flows) < len(long) or not 2 <= len(flows) <= _MAX_FLOWS:  # the series cannot tell one sender's flows apart
        return None
    rivals = _on_busiest_link(result, flows)
    rates: dict[Sender, dict[float, float]] = {}
    columns = "time_ns", "tx_Gbps", "traffic", "src", "dst"
    for time, rate, *names in result.cells("series/senders.csv", *columns) if rivals else ():
        if (sender := tuple(names)) in rivals:
            rates.setdefault(sender, defaultdict(float))[float(time)] += float(rate)
    if len(rates) < 2:
        return None
    senders, start, end = _most_together({sender: _sending(flows[sender], own) for sender, own in rates.items()})
    # A sample covers the time since the one before, so the first one after the start reaches back too far.
    times = [time for time in (0, *next(iter(rates.values()))) if start <= time < end]
    samples = [[rates[each][time] * (time - before) / 8 for each in senders] for before, time in pairwise(times)]
    return _mean_index(samples) if len(senders) > 1 and len(samples) >= _MIN_SAMPLES else None


def _mean_index(samples: list[list[float]]) -> float | None:
    """Takes each flow's bytes in each sample, and returns the mean of Jain's index over equal intervals.

    An index of the whole time would miss a lead that changes hands.
    """
    bytes_per_flow = sum(map(fmean, samples))
    count = max(1, min(_INTERVALS, len(samples), int(bytes_per_flow / _MIN_INTERVAL_BYTES)))
    intervals = [samples[len(samples) * n // count : len(samples) * (n + 1) // count] for n in range(count)]
    sent = [[sum(own) for own in zip(*interval, strict=True)] for interval in intervals]
    indices = [jain_index(each) for each in sent if any(each)]
    return round(fmean(indices), 6) if indices else None


def _on_busiest_link(result: Result, flows: dict[Sender, Row]) -> set[Sender]:
    """Returns the flows on the link that carries most of their bytes, if those are at least half of all."""
    crossing, resenders = defaultdict[str, set[Sender]](set), set[Sender]()
    columns = "path", "start_ns", "end_ns", "resending_ns", "traffic", "src", "dst"
    for path, start, end, resending, *names in result.cells("connections.csv", *columns):
        if (sender := tuple(names)) in flows:
            for link in path.split():
                crossing[link].add(sender)
            if float(resending or 0) > _MAX_RESENDING * (float(end) - float(start)):
                resenders.add(sender)
    loads = Counter({link: sum(flows[x]["size_bytes"] for x in own) for link, own in crossing.items() if len(own) > 1})
    rivals = crossing[loads.most_common(1)[0][0]] if loads else set()
    return rivals if 2 * len(rivals) >= len(flows) and not rivals & resenders else set()


def _sending(flow: Row, rates: dict[float, float]) -> tuple[float, float]:
    """Returns when a flow began to send, and the sample in which it sent its last. Its end comes a round trip later."""
    last = max((time for time, rate in rates.items() if rate), default=inf)
    return flow["start_ns"], inf if flow["fct_ns"] is None else last


def _most_together(lives: dict[Sender, tuple[float, float]]) -> tuple[list[Sender], float, float]:
    """Returns the most flows that were sending at once, and the start and end of the longest such time."""
    periods = []
    for moment in sorted({start for start, _ in lives.values()}):
        active = [sender for sender, (start, end) in lives.items() if start <= moment <= end]
        periods.append((active, moment, min((lives[sender][1] for sender in active), default=moment)))
    return max(periods, key=lambda period: (len(period[0]), period[2] - period[1]))
