"""The objective to minimise, its limits, and the score of a set of runs."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from types import UnionType

from experiments.results.figures import collective_figures, flow_figures, step_figures
from experiments.results.reading import Result
from experiments.scenario.plan import Plan
from experiments.support.errors import InputError
from experiments.workloads.collectives.workload import Collective
from experiments.workloads.flows.workload import Flows
from experiments.workloads.traces.workload import TraceWorkload
from experiments.workloads.training.workload import Training

# Each objective's kind of traffic, its column in the plot's data, and its value in a run.
# The first that fits is the default.
OBJECTIVES: dict[str, tuple[type | UnionType, str, Callable[[Result], float]]] = {
    "step-time": (Training | TraceWorkload, "step time (µs)", lambda run: step_figures(run.steps)["step_ns"] / 1000),
    "allreduce-p99": (
        Collective,
        "p99 collective time (µs)",
        lambda run: collective_figures(run.collectives)["collective_p99_ns"] / 1000,
    ),
    "p99-slowdown": (Flows, "p99 slowdown", lambda run: flow_figures(run.flows)["p99_slowdown"] or 1),
}


@dataclass(frozen=True)
class Score:
    values: list[float]  # by seed; empty if a run failed
    # These two are None in the flow model.
    drops: int | None  # the most in any run
    paused: float | None  # the longest that any port was paused, in percent of its run

    @property
    def mean(self) -> float | None:
        return fmean(self.values) if self.values else None


@dataclass(frozen=True)
class Goal:
    objective: str
    max_drops: int
    max_paused: float
    has_limits: bool = True  # the flow model has no drops or pauses to limit

    @property
    def column(self) -> str:
        return OBJECTIVES[self.objective][1]

    @property
    def label(self) -> str:
        """Its name in a sentence or on an axis. The p99 of fewer than 100 values is only the worst of them."""
        return self.column.replace("p99", "tail")

    def score(self, results: list[Result], seeds: int) -> Score:
        is_complete = len(results) == seeds and all(each.ran_to_its_end for each in results)
        values = [float(OBJECTIVES[self.objective][2](each)) for each in results] if is_complete else []
        if not self.has_limits:
            return Score(values, None, None)
        drops = (sum(port["buffer_drops"] for port in each.ports) for each in results)
        paused = (100 * port["paused_ns"] / (each.summary["end_ns"] or 1) for each in results for port in each.ports)
        return Score(values, max(drops, default=0), max(paused, default=0.0))

    def excess(self, score: Score) -> dict[str, float]:
        """Returns by how much the score exceeds each limit."""
        return {
            "failures": float(not score.values),
            "drops": (score.drops or 0) - self.max_drops,
            "paused": (score.paused or 0) - self.max_paused,
        }

    def allows(self, score: Score) -> bool:
        return max(self.excess(score).values()) <= 0


def choose_objective(plan: Plan, wanted: str | None) -> str:
    traffic = [entry for entry in plan.config.traffic if entry.enabled]
    fitting = [name for name, (kind, *_) in OBJECTIVES.items() if any(isinstance(each, kind) for each in traffic)]
    if not fitting:
        raise InputError("there is no traffic to tune for")
    if wanted is not None and wanted not in fitting:
        raise InputError(f"--objective {wanted}: the scenario has no traffic of that kind; use {' or '.join(fitting)}")
    return wanted or fitting[0]
