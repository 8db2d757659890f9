"""Says a finding once where it repeats: at several places of one run, or in several runs.

Findings are alike if they differ only in their numbers, in the names of nodes and in what stands in brackets.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from experiments.reporting.wording import span
from experiments.results.figures import grouped

_PARTS = re.compile(
    r'(?P<fixed>"[^"]*"|`[^`]*`|\S+=\S+|priority \d)'  # names, commands and settings
    r"|(?P<aside> \([^()]*\))"
    r"|(?P<node>\b[A-Za-z]+\d+\b)"
    r"|(?P<number>(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?\b)"
)
_MAX_NODES_DIFFERING = 2  # in one sentence: with more, it could not be told which go together
_MAX_ALTERNATIVES = 3


@dataclass(frozen=True)
class Finding:
    text: str
    run: int | None = None  # the first that has it, by its number in the tables, if it has a place there
    runs: str = ""  # all that have it, in words, if the page has several
    where: Sequence[str] = ()  # that run's nodes, if the text names those of others too
    alike: Sequence[str] = ()  # at other places of the same run


def _shape(text: str) -> str:
    return _PARTS.sub(lambda part: part["fixed"] or f"\0{part.lastgroup}", text)


def _nodes(text: str) -> tuple[str, ...]:
    return tuple(part["node"] for part in _PARTS.finditer(text) if part["node"])


def of_run(findings: Sequence[str]) -> list[Finding]:
    return [Finding(first, 1, alike=rest) for first, *rest in grouped(findings, _shape).values()]


def across_runs(findings: Mapping[int, Sequence[str]]) -> list[tuple[str, list[int], Sequence[str]]]:
    """Returns each distinct finding with the numbers of its runs, and the first one's nodes if those differ."""
    firsts = [(run, each.text) for run, own in findings.items() for each in of_run(own)]
    merged: list[tuple[str, list[int], Sequence[str]]] = []
    for alike in grouped(firsts, lambda each: _shape(each[1])).values():
        differing = sum(len(set(own)) > 1 for own in zip(*(_nodes(text) for _, text in alike), strict=True))
        groups = [alike] if differing <= _MAX_NODES_DIFFERING else grouped(alike, lambda x: _nodes(x[1])).values()
        for own in groups:
            where = _nodes(own[0][1]) if 0 < differing <= _MAX_NODES_DIFFERING else ()
            merged.append((_merge([text for _, text in own]), [run for run, _ in own], where))
    return merged


def _merge(texts: list[str]) -> str:
    """Returns one text for those of one shape. Numbers become ranges, and nodes alternatives."""
    versions = iter(zip(*([part[0] for part in _PARTS.finditer(text)] for text in texts), strict=True))

    def one_for_all(part: re.Match[str]) -> str:
        own: list[str] = list(dict.fromkeys(next(versions)))
        if len(own) == 1 or part["aside"]:
            return own[0] if len(own) == 1 else ""
        if part["number"]:
            return span(sorted(own, key=lambda number: float(number.replace(",", ""))))
        own = [*own[:_MAX_ALTERNATIVES], "another"] if own[_MAX_ALTERNATIVES:] else own
        return f"{', '.join(own[:-1])} or {own[-1]}"

    return _PARTS.sub(one_for_all, texts[0])
