"""The one or two sentences with which a report begins, made from its results."""

from collections.abc import Iterator, Sequence
from statistics import fmean, geometric_mean

from experiments.analysis.explain.wording import counted, first_few
from experiments.reporting.measures import Measure, main_measure
from experiments.reporting.perf_results import sweep_rows, verdict_of
from experiments.reporting.run_tables import collective_title, step_rows
from experiments.reporting.study_tables import complete_runs, factor_columns, results_by_folder, run_name, run_rows
from experiments.reporting.tables import Column
from experiments.reporting.wording import rounded, span, time_unit
from experiments.results.figures import grouped
from experiments.results.files import Row
from experiments.results.reading import Result, StudyResult
from protocols.units import SIZE

Timed = list[tuple[Row, float]]  # for each combination, its first run's row and its time in nanoseconds

_ALIKE = 1.02  # times within this factor are called the same
_MAX_LISTED = 6
_MAX_CLAUSES = 3
_FAIRNESS_GAP = 0.01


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
        return f'the {noun if is_one else f"median {noun}"} of "{measure.traffic}"'
    if not is_one:
        return f'on average, a {noun} of "{measure.traffic}"'
    return f'the flow "{measure.traffic}"' if measure.kind == "flows" else f'the step of "{measure.traffic}"'


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _of_run(result: Result) -> str:
    if (measure := main_measure([result])) is None:
        first = f"No flow, collective or training step finished in the run's {_time(result.summary['end_ns'])}."
    else:
        time = measure.time_ns([result]) or 0
        first = _sentence(f"{_subject(measure, [result])} took {_time(time)}{_beside_its_best(result, measure, time)}")
    if result.is_flow_model:
        return first
    counters, peak = result.summary["counters"], result.summary["peak_queue_bytes"]
    counts = {"pause": counters["pfc_pauses"], "CNP": counters["cnps"], "drop": counters["drops"]}
    seen = [counted(count, noun) for noun, count in counts.items() if count]
    unseen = " or ".join(f"{noun}s" for noun, count in counts.items() if not count).replace(" or ", ", ", not seen)
    signals = first_few([*seen, *[f"no {unseen}"] * bool(unseen)])
    return f"{first} The longest queue held {rounded((peak or 0) / 1000)} kB, and the run had {signals}."


def _beside_its_best(result: Result, measure: Measure, time: float) -> str:
    rows = measure.rows(result)
    if measure.kind == "steps":
        job = next(row for row in step_rows(result) if row["traffic"] == measure.traffic)
        scaled = f", which is {_time(job['full_step_ns'])} at full scale" * (job["scale"] != 1)
        return f"{scaled}, and its {counted(job['gpus'], 'GPU')} computed for {job['compute']:.0f}% of that"
    if measure.kind == "flows":
        slowdown = fmean(row["slowdown"] for row in rows)
        return f", {slowdown:.1f} times as long as alone" if slowdown >= 1.05 else ", about as long as alone"
    ideal = next((row["ideal_ns"] for row in result.ideal_times if row["traffic"] == measure.traffic), None)
    beside = f", {time / ideal:.1f} times its ideal" if ideal and time >= 1.05 * ideal else ""
    return f"{beside}, for a bus bandwidth of {rounded(rows[0]['busbw_GBps'] * rows[0]['time_ns'] / (time or 1))} GB/s"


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
    times = [(rows[0], measure.time_ns([results[row["folder"]] for row in rows])) for rows in groups]
    timed = [(row, time) for row, time in times if time]
    first = f"{_subject(measure, complete)} took {_times(timed, columns)}"
    if study.means:
        first += ", in the mean over the seeds"
    if columns[1:] and (effects := list(_effects(timed, columns))):
        return f"{_sentence(first)} With all else equal, {_joined(effects)}."
    differences = list(_differences(groups, results, columns))[:2]
    return " ".join(_sentence(text) for text in (first, _joined(differences)) if text)


def _joined(clauses: list[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))


def _times(timed: Timed, columns: list[Column]) -> str:
    """Lists the times for each value of the last column, which is the case if there are cases."""
    ranked = sorted(timed, key=lambda each: each[1])
    (fastest, least), (slowest, most) = ranked[0], ranked[-1]
    if len(timed) == 1:
        return _time(least) + f" ({run_name(fastest, columns)})" * bool(columns)
    if most <= _ALIKE * least:
        return f"about {_time(fmean(time for _, time in timed))} in every run"
    scale, unit = time_unit(most)
    by_name = grouped(timed, lambda each: run_name(each[0], columns[-1:]))
    if len(by_name) > _MAX_LISTED or "" in by_name or len(by_name) == 1:
        return f"from {_time(least)} ({run_name(fastest, columns)}) to {_time(most)} ({run_name(slowest, columns)})"
    spans = {name: span([rounded(time / scale) for time in sorted(x for _, x in own)]) for name, own in by_name.items()}
    return first_few(f"{text} {unit} ({name})" for name, text in spans.items())


def _effects(timed: Timed, columns: list[Column]) -> Iterator[str]:
    """Yields, for some columns, how two of its values compare in the pairs of runs that differ in nothing else."""
    for column in [columns[-1], *reversed(columns[:-1])][:_MAX_CLAUSES]:
        others = [each for each in columns if each is not column]
        by_value = {
            name: {run_name(row, others): time for row, time in own}
            for name, own in grouped(timed, lambda each: run_name(each[0], [column])).items()  # noqa: B023
        }
        shared = set.intersection(*map(set, by_value.values()))
        if len(by_value) < 2 or "" in by_value or not shared or (column is columns[-1] and len(by_value) > 3):
            continue
        ranked = sorted(by_value, key=lambda name: geometric_mean([by_value[name][key] for key in sorted(shared)]))
        # The fastest case is mostly an idle baseline, which the first sentence has already set beside the others.
        fast, slow = ranked[-2 if column is columns[-1] else 0], ranked[-1]
        ratios = sorted(by_value[slow][key] / by_value[fast][key] for key in shared)
        fast, slow = (f'"{name}"' if "," in name else name for name in (fast, slow))
        if ratios[0] < 1 / _ALIKE:
            yield f"neither {fast} nor {slow} was always the faster"
        elif ratios[-1] <= _ALIKE:
            yield f"{fast} was as fast as {slow}"
        else:
            decimals = 1 if ratios[-1] >= 1.1 else 2
            yield f"{fast} was {span([f'{ratio:,.{decimals}f}' for ratio in ratios])} times as fast as {slow}"


def _differences(groups: list[list[Row]], results: dict[str, Result], columns: list[Column]) -> Iterator[str]:
    """Yields the range of each figure of the fabric that clearly differs between the runs."""
    for key, subject, unit in (
        ("drops", "drops", ""),
        ("competing_fairness", "Jain's index of the competing flows' rates", ""),
        ("pfc_pauses", "pauses", ""),
        ("peak_queue_bytes", "the longest queue", " kB"),
    ):
        samples = [([(results[row["folder"]].summary | row)[key] for row in rows], rows[0]) for rows in groups]
        known = [(fmean(own), run_name(row, columns)) for own, row in samples if None not in own]
        (low, lowest), (high, highest) = (pick(known, key=lambda x: x[0], default=(0, "")) for pick in (min, max))
        if high - low >= _FAIRNESS_GAP if key == "competing_fairness" else high > 2 * low:
            texts = [
                f"{x:.3f}" if key == "competing_fairness" else rounded(x / (1000 if unit else 1)) for x in (low, high)
            ]
            yield f"{subject} ranged from {texts[0]}{unit} ({lowest}) to {texts[1]}{unit} ({highest})"
