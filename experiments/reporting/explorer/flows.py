"""A run's queue pairs as the explorer's flows: their paths and lives, and the rates of those that were watched."""

from collections import Counter
from heapq import nlargest
from typing import Any

from experiments.reporting.explorer.ports import Data, Port, series
from experiments.results.reading import Result

MAX_UNWATCHED = 200

Key = tuple[str, ...]
_KEY = ("traffic", "src", "dst", "qp")


class Flows:
    """Rates are in Mb/s, and a path holds rows of ports.csv."""

    def __init__(self, result: Result, ports: list[Port]) -> None:
        self.axes: dict[str, list[float]] = {}
        watched = self._read_series(result)
        rows = list(result.cells("connections.csv", *_KEY, "start_ns", "end_ns", "path"))
        others = (row for row in rows if tuple(row[:4]) not in watched)
        shown = [row for row in rows if tuple(row[:4]) in watched]
        shown += nlargest(MAX_UNWATCHED, others, lambda row: float(row[5]) - float(row[4]))
        self.total = len(rows)
        self.lives: dict[str, tuple[float, float]] = {}  # of each traffic entry
        for traffic, _, _, _, start, end, _ in rows:
            first, last = self.lives.get(traffic, (float(start), 0))
            self.lives[traffic] = min(first, float(start)), max(last, float(end))
        row_of = {f"{port.node}:{port.port}": row for row, port in enumerate(ports)}
        seen = Counter[str]()
        self.flows: list[dict[str, Any]] = []
        for traffic, src, dst, qp, start, end, path in shown:
            name = f"{src} → {dst} ({traffic})"
            seen[name] += 1  # and not the queue pair's number, which another run would not share
            flow = {"name": name if seen[name] == 1 else f"{name} #{seen[name]}", "traffic": traffic}
            life = {"src": src, "dst": dst, "start": float(start), "end": float(end)}
            hops = {"path": [row_of[hop] for hop in path.split()], "watched": (traffic, src, dst, qp) in watched}
            self.flows.append(flow | life | hops | watched.get((traffic, src, dst, qp), {}))

    def _read_series(self, result: Result) -> dict[Key, Data]:
        rows = list(result.cells("series/senders.csv", *_KEY, "time_ns", "tx_Gbps", "allowed_Gbps", "window_bytes"))
        # Each sample lists the same queue pairs in the same order.
        count = next((number for number, row in enumerate(rows) if row[4] != rows[0][4]), len(rows))
        watched: dict[Key, Data] = {}
        for place in range(count):
            *_, times, rates, allowed, windows = zip(*rows[place::count], strict=True)
            if place == 0:
                self.axes["senders"] = [0, *map(float, times)]
            watched[tuple(rows[place][:4])] = series(
                "senders", rate=_scaled(rates, 1000), allowed=_scaled(allowed, 1000), window=_scaled(windows, 1)
            )
        return watched


def _scaled(cells: tuple[str, ...], factor: int) -> list[int]:
    numbers = {cell: round(factor * float(cell or 0)) for cell in set(cells)}  # most cells repeat
    return list(map(numbers.__getitem__, cells))
