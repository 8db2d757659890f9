"""Summary statistics of a run's flows, collectives and training steps."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Any, TypeVar

from experiments.results.files import Row

Item = TypeVar("Item")
Key = TypeVar("Key")

SLOWDOWN_COLUMNS = ("traffic", "above_bytes", "up_to_bytes", "flows", "median", "p95", "p99")


def significant(value: float | None) -> float | None:
    """Rounds to the nine significant digits that result files hold."""
    return None if value is None else float(f"{value:.9g}")


def percentile(values: Sequence[float], percent: float) -> float:
    """Returns a percentile by nearest rank, so the p99 of fewer than a hundred values is the largest."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def flow_figures(flows: list[Row]) -> Row:
    finished = [flow for flow in flows if flow["fct_ns"] is not None]
    if not finished:
        return dict.fromkeys(("mean_fct_ns", "mean_slowdown", "p99_slowdown", "jain_fairness"))
    slowdowns = [flow["slowdown"] for flow in finished]
    return {
        "mean_fct_ns": round(fmean(flow["fct_ns"] for flow in finished), 3),
        "mean_slowdown": round(fmean(slowdowns), 6),
        "p99_slowdown": percentile(slowdowns, 99),
        "jain_fairness": round(jain_index([1 / slowdown for slowdown in slowdowns]), 6),
    }


def jain_index(shares: Sequence[float]) -> float:
    """Returns Jain's fairness index: 1 when all shares are equal, and 1/n when one of n has everything."""
    return sum(shares) ** 2 / (len(shares) * sum(share**2 for share in shares))


def slowdown_by_size(flows: Iterable[Row]) -> list[Row]:
    """Returns a row for each traffic entry and size class with finished flows. Classes end at 1, 3, 10, 30, ... kB."""
    limits = [0] + [step * 10**power for power in range(3, 16) for step in (1, 3)]
    by_traffic: dict[str, dict[int, list[float]]] = {}
    for flow in flows:
        by_size = by_traffic.setdefault(flow["traffic"], {})
        if flow["slowdown"] is not None:
            by_size.setdefault(bisect_left(limits, flow["size_bytes"]), []).append(flow["slowdown"])
    rows = []
    for traffic, by_size in by_traffic.items():
        for index, slowdowns in sorted(by_size.items()):
            figures = (round(median(slowdowns), 7), percentile(slowdowns, 95), percentile(slowdowns, 99))
            cells = (traffic, limits[index - 1], limits[index], len(slowdowns), *figures)
            rows.append(dict(zip(SLOWDOWN_COLUMNS, cells, strict=True)))
    return rows


def bus_factor(collective: str, ranks: int) -> float:
    """Returns the factor by which nccl-tests turns algorithm bandwidth into bus bandwidth."""
    if collective in ("broadcast", "reduce"):
        return 1
    return (2 if collective == "allreduce" else 1) * (ranks - 1) / ranks


def step_figures(steps: list[Row]) -> Row:
    if not steps:
        return dict.fromkeys(("gpus", "step_ns", "tokens_per_s"))
    time = fmean(row["time_ns"] for row in steps)
    rate = steps[0]["tokens_per_s"] * steps[0]["time_ns"] / time
    return {"gpus": steps[0]["gpus"], "step_ns": round(time, 4), "tokens_per_s": significant(rate)}


def collective_figures(collectives: list[Row]) -> Row:
    if not collectives:
        return dict.fromkeys(("collective_ns", "collective_p99_ns", "busbw_GBps"))
    times = [row["time_ns"] for row in collectives]
    return {
        "collective_ns": round(median(times), 4),
        "collective_p99_ns": percentile(times, 99),
        "busbw_GBps": significant(median(row["busbw_GBps"] for row in collectives)),
    }


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Returns the items by key, in order of first appearance."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def group_by(rows: list[Row], *columns: str) -> dict[tuple[Any, ...], list[Row]]:
    return grouped(rows, lambda row: tuple(row[column] for column in columns))
