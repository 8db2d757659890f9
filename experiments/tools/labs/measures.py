"""The figures that the labs' questions ask for, read from a run's results as a student reads them."""

from statistics import fmean, median
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from experiments.results.reading import Result


def completion_times_us(result: "Result", traffic: str | None = None) -> list[float]:
    return [flow["fct_ns"] / 1e3 for flow in result.flows if traffic in (None, flow["traffic"])]


def mean_fct_us(result: "Result", traffic: str | None = None) -> float:
    return fmean(completion_times_us(result, traffic))


def end_us(result: "Result") -> float:
    return float(result.summary["end_ns"] / 1e3)


def peak_queue_kb(result: "Result") -> float:
    return float(result.summary["peak_queue_bytes"] / 1e3)


def count(result: "Result", counter: str) -> float:
    return float(result.summary["counters"][counter])


def median_of(result: "Result", column: str) -> float:
    """Returns the median of a column of collectives.csv."""
    return float(median(row[column] for row in result.collectives))


def collective_us(result: "Result") -> float:
    return median_of(result, "time_ns") / 1e3


def step_ms(result: "Result", column: str = "time_ns") -> float:
    return float(result.steps[0][column] / 1e6)


def mean_queue_kb(result: "Result", peer: str, from_ms: float, to_ms: float) -> float:
    rows = [row for row in result.port_series if row["peer"] == peer and from_ms <= row["time_ns"] / 1e6 <= to_ms]
    return fmean(row["queue_bytes"] for row in rows) / 1e3
