"""Sums each problem's lost time over all traffic, and says it in sentences."""

from dataclasses import dataclass
from statistics import fmean

from experiments.analysis.explain.breakdown import Problem
from experiments.analysis.explain.delays import Delay
from experiments.analysis.explain.wording import duration, quoted
from experiments.results.figures import grouped

_MIN_SHARE = 0.1  # of the largest problem of the same flow, collective or training job
_MIN_CAUSE = 0.02  # of the largest cause of the same traffic entry
_MAX_EFFECTS = 2  # in a finding
_FIRST_EFFECT = "This added"


@dataclass(frozen=True)
class Effect:
    """What a cause did to one traffic entry. The times are means over `count` flows, iterations or steps."""

    traffic: str
    unit: str
    count: int
    delay_ns: float
    time_ns: float

    @property
    def lost_ns(self) -> float:
        return self.count * self.delay_ns


@dataclass(frozen=True)
class Cause:
    kind: str
    where: list[str]
    traffic: str  # the entry that lost most to it
    lost_ns: float
    finding: str
    culprits: list[str]  # the traffic entries whose load causes it
    effects: list[Effect]


def causes_of(delays: list[Delay]) -> list[Cause]:
    """Returns the causes, the one with the most lost time first."""
    hits = [(problem, time, delay) for delay in delays for problem, time in _problems_of(delay).items()]
    hits.sort(key=lambda hit: -hit[1] * len(hit[2].times))  # so a problem is worded as its worst victim saw it
    effects = []
    for (problem, traffic, unit), own in grouped(hits, lambda hit: (hit[0], hit[2].traffic, hit[2].unit)).items():
        delay, time = fmean(time for _, time, _ in own), fmean(each.time for _, _, each in own)
        count = sum(len(each.times) for _, _, each in own)
        effects.append((problem, Effect(traffic, unit, count, round(delay, 3), round(time, 3))))
    effects.sort(key=lambda each: -each[1].lost_ns)
    largest = {effect.traffic: effect.lost_ns for _, effect in reversed(effects)}
    effects = [(problem, each) for problem, each in effects if each.lost_ns > _MIN_CAUSE * largest[each.traffic]]
    causes = [
        _cause(problem, [each for _, each in own]) for problem, own in grouped(effects, lambda each: each[0]).items()
    ]
    return sorted(causes, key=lambda cause: -cause.lost_ns)


def is_cause(finding: str) -> bool:
    """Tells a cause from the other findings, which say what else happened and cost no time of their own."""
    return f" {_FIRST_EFFECT} " in finding


def _problems_of(delay: Delay) -> dict[Problem, float]:
    """Returns the problems that are worth naming, with the mean time that each added."""
    problems = delay.breakdown.problems
    if delay.is_healthy or sum(problems.values()) * len(delay.times) <= delay.allowed:
        return {}
    least = min(delay.allowed, _MIN_SHARE * max(problems.values()))
    return {problem: time for problem, time in problems.items() if time >= least}


def _cause(problem: Problem, effects: list[Effect]) -> Cause:
    sentences = [problem.finding]
    if set(problem.traffic) != {effects[0].traffic} and problem.traffic:
        sentences.append(f"The load comes from {quoted(problem.traffic)}.")
    sentences += [
        _about_effect(each, "It also added" if n else _FIRST_EFFECT) for n, each in enumerate(effects[:_MAX_EFFECTS])
    ]
    lost = round(sum(each.lost_ns for each in effects), 3)
    return Cause(
        problem.kind, list(problem.where), effects[0].traffic, lost, " ".join(sentences), list(problem.traffic), effects
    )


def _about_effect(effect: Effect, opening: str) -> str:
    delay, time = duration(effect.delay_ns, effect.time_ns), duration(effect.time_ns)
    is_unfinished = effect.unit.startswith("unfinished")
    verb = "ran for" if is_unfinished else "took"
    if effect.count == 1:
        article = "an" if is_unfinished else "a" if effect.unit == "flow" else "the"
        return f'{opening} {delay} to {article} {effect.unit} of "{effect.traffic}", which {verb} {time}.'
    each = f'each of {effect.count:,} {effect.unit}s of "{effect.traffic}"'
    return f"{opening} {delay} to {each}, which {verb} {time} on average."
