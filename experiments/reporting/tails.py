"""Names the tail of a sample by what it is. By nearest rank, the p99 of fewer than 100 values is just the worst."""

from collections.abc import Iterable, Sequence

from experiments.reporting.tables import Column
from experiments.results.figures import percentile
from experiments.results.files import Row

MIN_FOR_P95, MIN_FOR_P99 = 20, 100


def tail_name(counts: Iterable[int]) -> str:
    """Returns what the nearest-rank p99 of samples of these sizes should be called."""
    enough = {count >= MIN_FOR_P99 for count in counts}
    return "p99 or worst" if len(enough) > 1 else "p99" if enough == {True} else "worst"


def tail_figures(values: Sequence[float]) -> Row:
    """Returns the number of values, the worst, and the p99 if there are enough for one."""
    p99 = percentile(values, 99) if len(values) >= MIN_FOR_P99 else None
    return {"samples": len(values), "p99": p99, "worst": max(values, default=None)}


def tail_columns(rows: list[Row], below: str, divisor: float, decimals: int) -> list[Column]:
    """Returns a column for the p99 if some row has one, and one for the worst if another has too few values for it."""
    needed = {
        "p99": any(row["p99"] is not None for row in rows),
        "worst": any(1 < row["samples"] < MIN_FOR_P99 for row in rows),
    }
    return [Column(key, f"{key}\n{below}".strip(), divisor, decimals) for key in needed if needed[key]]
