"""Chooses the time that a report is mainly about: that of a training step, else of a collective, else of a flow."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

from experiments.reporting.wording import background
from experiments.results.files import Row
from experiments.results.reading import Result

Kind = Literal["steps", "collectives", "flows"]

_MAX_ENTRIES = 32  # that are weighed, since each takes a pass over all rows


@dataclass(frozen=True)
class Measure:
    kind: Kind  # the table of a result that holds it
    traffic: str

    def rows(self, result: Result) -> list[Row]:
        """Returns the steps, iterations or flows that finished."""
        return [row for row in getattr(result, self.kind) if row["traffic"] == self.traffic and _time(row) is not None]

    def time_ns(self, results: Sequence[Result]) -> float | None:
        """Returns the median iteration's time, or the mean step's or flow's, averaged over these seeds."""
        typical = median if self.kind == "collectives" else fmean
        times = [typical([_time(row) or 0 for row in rows]) for rows in map(self.rows, results) if rows]
        return fmean(times) if times else None


def _time(row: Row) -> float | None:
    time: float | None = row["time_ns"] if "time_ns" in row else row["fct_ns"]
    return time


def main_measure(results: Sequence[Result]) -> Measure | None:
    """Of the entries that the most runs have, returns the one that differs most between them, or else the slowest."""
    repeating = background(results)

    def rank(measure: Measure) -> tuple[bool, int, float, float]:
        times = [time for result in results if (time := measure.time_ns([result]))]
        slowness = [row.get("slowdown") or _time(row) or 0 for row in measure.rows(results[0])] or [0]
        return measure.traffic not in repeating, len(times), max(times, default=0) / min(times or [1]), fmean(slowness)

    kinds: tuple[Kind, ...] = "steps", "collectives", "flows"
    for kind in kinds:
        names = dict.fromkeys(row["traffic"] for result in results for row in getattr(result, kind) if _time(row))
        if names:
            return max((Measure(kind, name) for name in list(names)[:_MAX_ENTRIES]), key=rank)
    return None
