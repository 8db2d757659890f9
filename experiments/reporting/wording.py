"""Numbers, times and the names of traffic as captions and the answer write them."""

from collections.abc import Collection, Iterable, Sequence

from experiments.analysis.explain.wording import first_few
from experiments.results.reading import Result


def time_unit(longest_ns: float) -> tuple[int, str]:
    """Returns a suitable unit of time, as its length in nanoseconds and its name."""
    return (10**3, "µs") if longest_ns < 1e7 else (10**6, "ms") if longest_ns < 1e10 else (10**9, "s")


def rounded(value: float) -> str:
    """Returns a number with three significant digits, or all of those before its point."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def span(texts: Sequence[str]) -> str:
    """Returns the range of numbers that are written out and sorted, or the one number if they are all alike."""
    return texts[0] if texts[0] == texts[-1] else f"{texts[0]}\N{EN DASH}{texts[-1]}"


def background(results: Iterable[Result]) -> set[str]:
    """Returns the names of the traffic entries that only repeat until another one ends."""
    return {entry["name"] for run in results for entry in run.scenario.get("traffic", ()) if entry.get("repeat_until")}


def named_traffic(results: Collection[Result], names: Iterable[str] | None = None) -> str:
    """Lists these traffic entries, or else all that are enabled, and says which of them are background."""
    repeating, opening = background(results), ""
    if names is None:
        enabled = [entry["name"] for run in results for entry in run.scenario.get("traffic", ()) if entry["enabled"]]
        names, opening = sorted(enabled, key=repeating.__contains__), "the traffic " if set(enabled) - repeating else ""
    quoted = (f'the background traffic "{name}"' if name in repeating else f'"{name}"' for name in names)
    return opening + first_few(quoted) or "the hosts' own traffic"
