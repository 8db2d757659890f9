"""The one or two sentences with which a report begins, made from its results."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

from experiments.analysis.explain.wording import counted, first_few
from experiments.reporting.measures import Measure, main_measure
from experiments.reporting.perf_results import sweep_rows, verdict_of
from experiments.reporting.run_tables import collective_title, step_rows
from experiments.reporting.study_tables import complete_runs, factor_columns, results_by_folder, run_name, run_rows
from experiments.reporting.tables import Column
from experiments.reporting.wording import rounded, span, time_unit
from experiments.results.figures import grouped
from experiments.results.files import Row
from experiments.results.intervals import half_width
from experiments.results.reading import Result, StudyResult
from protocols.units import SIZE

_ALIKE = 1.02  # times within this factor are called the same
_NOTABLE = 1.05  # times the ideal
_MAX_LISTED = 6
_MAX_CLAUSES = 3
_FAIRNESS_GAP = 0.01
_ENDINGS = {"failed": "failed", "interrupted": "was interrupted"}


class _Timed(NamedTuple):
    """One combination of a study."""

    row: Row  # of its first run
    time_ns: float
    spread_ns: float  # half of its confidence interval over the seeds
    entries: int  # of traffic, that are enabled


def answer(result: Result | StudyResult) -> str:
    return _of_run(result) if isinstance(result, Result) else _of_sweep(result) or _of_study(result)


def _time(nanoseconds: float) -> str:
    scale, unit = time_unit(nanoseconds)
    return f"{rounded(nanoseconds / scale)} {unit}"


def _subject(measure: Measure, results: Sequence[Result]) -> str:
    """Returns what was timed, with how its times were summed up."""
    samples = [measure.rows(result) for result in results]
    is_one, noun = max(map(len, samples)) == 1, measure.kind.removesuffix("s")
    if measure.kind == "collectives":
        noun = "all-reduce" if collective_title([x for rows in samples for x in rows]) == "All-reduce" else "iteration"
    if measure.traffic != noun.replace("-", ""):  # as an entry without a name of its own is called
        noun += f' "{measure.traffic}"' if is_one and noun in ("flow", "all-reduce") else f' of "{measure.traffic}"'
    return (
        f"the {noun}" if is_one else f"the median {noun}" if measure.kind == "collectives" else f"on average, a {noun}"
    )


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _of_run(result: Result) -> str:
    measure, end = main_measure([result]), _time(result.summary["end_ns"])
    timing = "no flow, collective or training step finished"
    if measure is not None:
        time = measure.time_ns([result]) or 0
        timing = f"{_subject(measure, [result])} took {_time(time)}{_beside_its_best(result, measure, time)}"
    if not result.ran_to_its_end:
        return f"The run {_ENDINGS.get(result.summary['status'], 'was stopped')} at {end}. Until then, {timing}."
    if result.is_flow_model:
        return _sentence(timing)
    counters, peak = result.summary["counters"], result.summary["peak_queue_bytes"] or 0
    counts = {"pause": counters["pfc_pauses"], "CNP": counters["cnps"], "drop": counters["drops"]}
    signals = first_few(counted(count, noun) if count else f"no {noun}s" for noun, count in counts.items())
    return f"{_sentence(timing)} The longest queue held {rounded(peak / 1000)} kB, and the run had {signals}."


def _beside_its_best(result: Result, measure: Measure, time: float) -> str:
    rows = measure.rows(result)
    if measure.kind == "steps":
        job = next(row for row in step_rows(result) if row["traffic"] == measure.traffic)
        scaled = "" if job["scale"] == 1 else f", which is {_time(job['full_step_ns'])} at full scale"
        return f"{scaled}, and its {counted(job['gpus'], 'GPU')} computed for {job['compute']:.0f}% of that"
    if measure.kind == "flows":
        slowdown = fmean(row["slowdown"] for row in rows)
        return f", {slowdown:.1f} times as long as alone" if slowdown >= _NOTABLE else ", about as long as alone"
    ideal = next((row["ideal_ns"] for row in result.ideal_times if row["traffic"] == measure.traffic), None)
    beside = f", {time / ideal:.1f} times its ideal" if ideal and time >= _NOTABLE * ideal else ""
    return f"{beside}, for a bus bandwidth of {rounded(median(row['busbw_GBps'] for row in rows))} GB/s"


def _of_sweep(study: StudyResult) -> str:
    if not (rows := sweep_rows(study)):
        return ""
    best, first = max(rows, key=lambda row: row["busbw_GBps"]), rows[0]
    peak = f"{rounded(best['busbw_GBps'])} GB/s at {SIZE.format(best['size_bytes'])}"
    smallest = f"{SIZE.format(first['size_bytes'])} took {_time(1000 * first['time_us'])}"
    ours = f"In the model, the bus bandwidth reached {peak}, and {smallest}."
    return " ".join([*verdict_of(study).get("sentences", ())[:1], ours])


def _of_study(study: StudyResult) -> str:
    results, columns = results_by_folder(study), factor_columns(study)
    groups = list(complete_runs(run_rows(study), columns).values())
    complete = [results[row["folder"]] for rows in groups for row in rows]
    if (measure := main_measure(complete)) is None:
        return "No flow, collective or training step finished in any run." if groups else "No run is complete."
    timed = []
    for rows in groups:
        seeds = [results[row["folder"]] for row in rows]
        if time := measure.time_ns(seeds):
            spread = half_width([own for seed in seeds if (own := measure.time_ns([seed]))]) or 0
            entries = sum(entry["enabled"] for entry in seeds[0].scenario.get("traffic", ()))
            timed.append(_Timed(rows[0], time, spread, entries))
    first = f"{_subject(measure, complete)} took {_times(timed, columns)}"
    if study.means:
        first += ", in the mean over the seeds"
        fastest, slowest = (pick(timed, key=lambda each: each.time_ns) for pick in (min, max))
        if 0 < slowest.time_ns - fastest.time_ns < slowest.spread_ns + fastest.spread_ns:
            return f"{_sentence(first)} The 95% confidence intervals of the fastest and the slowest overlap."
    if columns[1:] and (effects := list(_effects(timed, columns))):
        return f"{_sentence(first)} With all else equal, {_joined(effects)}."
    differences = list(_differences(groups, results, columns))[:2]
    return " ".join(_sentence(text) for text in (first, _joined(differences)) if text)


def _joined(clauses: list[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))


def _by_value(timed: list[_Timed], columns: list[Column]) -> dict[str, list[_Timed]]:
    return grouped(timed, lambda each: run_name(each.row, columns))


def _times(timed: list[_Timed], columns: list[Column]) -> str:
    """Lists the times for each value of the last column, which is the case if there are cases."""
    fastest, slowest = (pick(timed, key=lambda each: each.time_ns) for pick in (min, max))
    least, most = (f"{_time(each.time_ns)} ({run_name(each.row, columns)})" for each in (fastest, slowest))
    if len(timed) == 1:
        return least if columns else _time(fastest.time_ns)
    if slowest.time_ns <= _ALIKE * fastest.time_ns:
        return f"about {_time(fmean(each.time_ns for each in timed))} in every run"
    by_value, (scale, unit) = _by_value(timed, columns[-1:]), time_unit(slowest.time_ns)
    if not 1 < len(by_value) <= _MAX_LISTED or "" in by_value:
        return f"from {least} to {most}"
    times = {name: sorted(each.time_ns / scale for each in own) for name, own in by_value.items()}
    return first_few(f"{span(list(map(rounded, own)))} {unit} ({name})" for name, own in times.items())


def _effects(timed: list[_Timed], columns: list[Column]) -> Iterator[str]:
    """Yields, for some columns, how its fastest and slowest values compare in runs that differ in nothing else."""
    for column in columns[::-1][:_MAX_CLAUSES]:
        by_value, others = _by_value(timed, [column]), [each for each in columns if each is not column]
        # A case with less traffic, such as an idle baseline, is the fastest as a matter of course.
        loaded = {name: own for name, own in by_value.items() if own[0].entries == max(x.entries for x in timed)}
        times = {
            name: {run_name(each.row, others): each.time_ns for each in own}
            for name, own in (loaded if len(loaded) > 1 else by_value).items()
        }
        shared = sorted(set.intersection(*map(set, times.values())))
        if len(times) > 1 and "" not in times and shared:
            means = {name: geometric_mean([own[key] for key in shared]) for name, own in times.items()}
            fast, *_, slow = sorted(means, key=means.__getitem__)
            yield _compared(fast, slow, sorted(times[slow][key] / times[fast][key] for key in shared))


def _compared(fast: str, slow: str, ratios: list[float]) -> str:
    fast, slow = (f'"{name}"' if "," in name else name for name in (fast, slow))
    if ratios[0] < 1 / _ALIKE:
        return f"neither {fast} nor {slow} was always the faster"
    if ratios[-1] <= _ALIKE:
        return f"{fast} was as fast as {slow}"
    decimals = 0 if ratios[0] >= 10 else 1 if ratios[-1] >= 1.1 else 2
    return f"{fast} was {span([f'{ratio:,.{decimals}f}' for ratio in ratios])} times as fast as {slow}"


def _differences(groups: list[list[Row]], results: dict[str, Result], columns: list[Column]) -> Iterator[str]:
    """Yields the range of each figure of the fabric that clearly differs between the runs."""
    figures: dict[str, tuple[str, Callable[[float], str]]] = {
        "drops": ("drops", rounded),
        "competing_fairness": ("Jain's index of the competing flows' rates", "{:.3f}".format),
        "pfc_pauses": ("pauses", rounded),
        "peak_queue_bytes": ("the longest queue", lambda size: f"{rounded(size / 1000)} kB"),
    }
    for key, (subject, written) in figures.items():
        seeds = [([(results[row["folder"]].summary | row)[key] for row in rows], rows[0]) for rows in groups]
        known = [(fmean(values), run_name(row, columns)) for values, row in seeds if None not in values]
        (low, lowest), (high, highest) = (pick(known, key=lambda x: x[0], default=(0, "")) for pick in (min, max))
        if high - low >= _FAIRNESS_GAP if key == "competing_fairness" else high > 2 * low:
            yield f"{subject} ranged from {written(low)} ({lowest}) to {written(high)} ({highest})"
