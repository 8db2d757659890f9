"""Splits the time above ideal of each flow, collective and training job."""

from dataclasses import dataclass
from statistics import fmean

from experiments.analysis.explain import host_limits
from experiments.analysis.explain.bottlenecks import BottleneckAnalysis
from experiments.analysis.explain.breakdown import Breakdown, Problem
from experiments.analysis.explain.lower_bound import lower_bound_ns
from experiments.analysis.explain.stats import ConnectionStats, RunStats
from experiments.analysis.explain.waits import WaitAnalysis
from experiments.analysis.explain.wording import duration
from experiments.results.connections import WAIT_COLUMNS
from experiments.results.figures import group_by
from experiments.results.files import Row

HEALTHY = 0.1  # of the ideal time: a delay within this has no cause

Analysis = WaitAnalysis | BottleneckAnalysis


@dataclass(frozen=True)
class Delay:
    traffic: str
    what: str
    unit: str  # what each of the times is of: "iteration", "step", "flow", or an unfinished flow or connection
    times: list[float]
    ideal: float
    breakdown: Breakdown  # adds up to the mean time above ideal, less the slack
    slack: float | None = None  # where `ideal` is only a lower bound: the time above it that nothing accounts for
    bottleneck: str | None = None  # the resource that sets the ideal

    @property
    def time(self) -> float:
        return fmean(self.times)

    @property
    def allowed(self) -> float:
        """The time above ideal that needs no cause."""
        return HEALTHY * (self.ideal + (self.slack or 0))

    @property
    def is_healthy(self) -> bool:
        if self.unit == "step":  # steps differ by design, since only some write a checkpoint
            return self.breakdown.total <= self.allowed
        return max(self.times) - self.ideal - (self.slack or 0) <= self.allowed


def of_flow(analysis: Analysis) -> Delay:
    stats, connection, row = analysis.stats, analysis.connection, analysis.row
    breakdown, time, copying = host_limits.of_flow(stats, connection), connection.time, 0.0
    ideal = row["ideal_ns"] - breakdown.total
    if copies := host_limits.copies_of_flow(stats, connection):
        # A flow that waits for a copy has nothing to send, so that is the time which its sender did not measure.
        time = stats.flow_time(connection)
        waited = row["limited_ns"] if stats.result.is_flow_model else sum(row[each] for each in WAIT_COLUMNS)
        copying = max(time - connection.time, time - row["ideal_ns"] - waited)
        breakdown.add("host", copying, copies)
    breakdown.include(analysis.of_flow(max(0.0, time - row["ideal_ns"] - copying)), 1)
    unit = "unfinished flow" if stats.is_unfinished(connection) else "flow"
    return Delay(connection.traffic, str(connection), unit, [time], ideal, breakdown)


def of_collective(stats: RunStats, entry: Row, iterations: list[Row], waits: list[Breakdown]) -> Delay:
    first, times = iterations[0], [row["time_ns"] for row in iterations]
    known, limits = _ideal_row(stats, entry), host_limits.of_traffic(stats, entry)
    late = _stragglers(iterations, "iterations", "last_to_start", "The rank on {} began {} after the first one.")
    mean, waited = fmean(times), _avoidable_wait(stats, entry, waits) / len(times)
    if known.get("ideal_ns"):
        ideal, slack = min(mean, known["ideal_ns"]), None
    else:
        as_set_up = lower_bound_ns(stats.result, entry, iterations)
        ideal = min(mean, max(as_set_up - limits.total, known.get("bound_ns") or 0))
        slack = max(0.0, mean - ideal - late.total - limits.total - waited)
    breakdown = _divide(mean - ideal - (slack or 0), late, limits, waits, waited)
    what = f"{first['algorithm']} {first['collective']}"
    return Delay(entry["name"], what, "iteration", times, ideal, breakdown, slack, known.get("bottleneck"))


def of_steps(stats: RunStats, entry: Row, steps: list[Row], waits: list[Breakdown]) -> Delay:
    """Returns a training job's delay. Its connections' waits count only as far as computing did not hide them."""
    times, limits = [row["time_ns"] for row in steps], host_limits.of_traffic(stats, entry)
    late = _stragglers(steps, "steps", "slowest_gpu", "The GPU of {} took {} longer than its share of a step needs.")
    if (bound := _ideal_row(stats, entry).get("bound_ns")) is None:
        bound = _bound_of_older_folder(entry, steps)
    mean, waited = fmean(times), _avoidable_wait(stats, entry, waits) / len(times)
    ideal = min(mean, bound)
    slack = max(0.0, mean - ideal - late.total - limits.total - waited)
    return Delay(
        entry["name"], "step", "step", times, ideal, _divide(mean - ideal - slack, late, limits, waits, waited), slack
    )


def _bound_of_older_folder(entry: Row, steps: list[Row]) -> float:
    """Older folders have no bound, and there the GPUs' computing and the bubble of an ideal pipeline stand for it."""
    batches = (
        entry.get("global_batch", 0) // (entry["data_parallel"] * entry["micro_batch_size"]) or entry["micro_batches"]
    )
    computing = fmean(row["compute_ns"] - row["late_ns"] / row["gpus"] for row in steps)
    return float(computing * (1 + (entry["pipeline_parallel"] - 1) / batches))


def of_worst_connection(waits: dict[ConnectionStats, Breakdown]) -> Delay:
    """Returns the delay of the most delayed connection, for a collective or a training job that did not finish."""
    connection = max(waits, key=lambda each: waits[each].total)
    breakdown, lost = Breakdown(), min(connection.time, waits[connection].total)
    breakdown.fill([waits[connection]], lost)
    what = f"its most delayed connection, {connection}"
    return Delay(
        connection.traffic, what, "unfinished connection", [connection.time], connection.time - lost, breakdown
    )


def _ideal_row(stats: RunStats, entry: Row) -> Row:
    return next((row for row in stats.result.ideal_times if row["traffic"] == entry["name"]), {})


def _divide(excess: float, late: Breakdown, limits: Breakdown, waits: list[Breakdown], waited: float) -> Breakdown:
    """Divides the time above ideal. Connections wait at the same time, so their waits give only the proportions."""
    breakdown, worst = Breakdown(), max((wait.total for wait in waits), default=0.0)
    breakdown.fill([late], min(late.total, excess) if worst or limits.total else excess)
    if limits.total:
        breakdown.fill([limits], (excess - breakdown.total) * limits.total / (limits.total + waited))
    breakdown.fill([wait for wait in waits if wait.total >= worst / 2], excess - breakdown.total)
    return breakdown


def _avoidable_wait(stats: RunStats, entry: Row, waits: list[Breakdown]) -> float:
    """Returns the most that one connection waited for problems other than the traffic's own fan-in and fan-out."""
    at_hosts = [each for wait in waits for each in wait.problems if each.kind in ("incast", "oversubscription")]
    own = {
        each
        for each in at_hosts
        if len(each.where) == 2 and all(stats.traffic_at.get(node, set()) <= {entry["name"]} for node in each.where)
    }
    return max((sum(time for each, time in wait.problems.items() if each not in own) for wait in waits), default=0.0)


def _stragglers(rows: list[Row], units: str, column: str, template: str) -> Breakdown:
    """Returns the mean lateness of an iteration or a step, by the host that was late."""
    breakdown = Breakdown()
    for (host,), own in group_by([row for row in rows if row["late_ns"]], column).items():
        late = [row["late_ns"] for row in own]
        finding = template.format(host, duration(fmean(late)))
        if len(own) < len(rows):
            finding += f" That happened in {len(own):,} of {len(rows):,} {units}."
        breakdown.add("straggler", sum(late) / len(rows), {Problem("straggler", (host,), finding): 1})
    return breakdown
