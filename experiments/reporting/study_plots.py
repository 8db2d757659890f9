"""Lists the plots that compare runs, with the one that best shows the answer first.

A plot is left for a request where it only repeats a column of the table, or is about background traffic alone.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from experiments.reporting.bar_plots import Bars, draw_bars, draw_fairness
from experiments.reporting.chart import Chart, Plot
from experiments.reporting.collective_plots import latency_name
from experiments.reporting.flow_plots import MIN_FLOWS, flow_plots
from experiments.reporting.key_runs import KeyRuns, key_runs
from experiments.reporting.load_plots import draw_link_load
from experiments.reporting.measures import Measure, main_measure
from experiments.reporting.queue_plots import compare_queues, draw_pauses
from experiments.reporting.run_tables import collective_row, collective_title, flow_row
from experiments.reporting.sender_plots import controller_plots, draw_rates
from experiments.reporting.sharing_plot import sharing_plots
from experiments.reporting.study_styles import StudyStyles
from experiments.reporting.study_tables import (
    complete_runs,
    factor_columns,
    naming_columns,
    results_by_folder,
    rows_by_traffic,
    run_rows,
    traffic_column,
)
from experiments.reporting.timeline_plot import compare_timelines
from experiments.reporting.topology_plot import pause_tree_chart
from experiments.reporting.training_plots import training_study_plots
from experiments.reporting.wording import background, named_traffic
from experiments.results.files import Row
from experiments.results.reading import StudyResult

_COUNTERS = {
    "pauses": Bars("PFC pauses", "The pause frames that the fabric sent", "pauses (XOFF frames)", "pfc_pauses"),
    "cnps": Bars("Congestion notifications", "The CNPs that receivers sent", "CNPs (packets)", "cnps"),
    "drops": Bars("Drops", "The packets that were dropped", "drops (packets)", "drops"),
    "trims": Bars("Trimmed packets", "The packets that were cut to their headers", "trims (packets)", "trims"),
}
_UNFAIR = 0.98
_PAUSED_MUCH = 0.02  # of a run, at one port


def study_plots(study: StudyResult) -> Iterator[Plot]:
    styles, measure = StudyStyles(study), main_measure(study.results)
    chosen = key_runs(study, measure)
    if not chosen.runs:
        return
    over_time = [
        replace(x, draw=partial(_noted, x.draw, chosen.note)) for x in _over_time(study, chosen, styles, measure)
    ]
    # A few flows are best seen one by one, and many as a distribution.
    if measure and measure.kind == "flows" and all(len(measure.rows(run)) < MIN_FLOWS for run in study.results):
        yield replace(over_time.pop(0), by_default=True)
    yield from training_study_plots(study, styles)
    yield from sharing_plots(study)
    yield from _collective_plots(study, styles)
    yield from _flow_plots(study, styles)
    yield from over_time
    for name, bars in _COUNTERS.items():
        if any(row.get(bars.column) for row in study.runs if row["status"] == "complete"):
            bars = replace(bars, caption=f"{bars.caption} in each run, under {named_traffic(study.results)}.")
            yield Plot(name, partial(draw_bars, bars, study.runs, factor_columns(study), styles), by_default=False)


def _noted(draw: Callable[[], Chart], note: str) -> Chart:
    chart = draw()
    chart.caption += note
    return chart


def _complete(rows: list[Row], column: str) -> list[Row]:
    return [row for row in rows if row["status"] == "complete" and row[column] is not None]


def _collective_plots(study: StudyResult, styles: StudyStyles) -> Iterator[Plot]:
    if not (rows := _complete(rows_by_traffic(study, "collectives", collective_row), "collective_ns")):
        return
    collectives = [row for result in study.results for row in result.collectives]
    subject, traffic = collective_title(collectives), named_traffic(study.results, (row["traffic"] for row in rows))
    others = [x for result in study.results for x in dict.fromkeys(flow["traffic"] for flow in result.flows)]
    caption = f"The median time of an iteration of {traffic} in each run"
    caption += f", beside {named_traffic(study.results, others)} where that is enabled." if others else "."
    latency = Bars(
        f"{subject} latency", caption, "median time (µs)", "collective_ns", "collective_p99_ns", "iteration", 1000
    )
    caption = (
        f"The median bus bandwidth of {traffic} in each run. As in nccl-tests, it credits every algorithm with a "
        "ring's bytes, so in-switch reduction can exceed the link's rate."
    )
    bandwidth = Bars(f"{subject} bus bandwidth", caption, "median bus bandwidth (GB/s)", "busbw_GBps")
    columns = traffic_column(rows) + factor_columns(study)
    yield Plot(latency_name(collectives), partial(draw_bars, latency, rows, columns, styles))
    # For one size and number of ranks, it is only the inverse of the latency.
    differ = len({(row["size_bytes"], row["ranks"]) for row in collectives}) > 1
    yield Plot("bus-bandwidth", partial(draw_bars, bandwidth, rows, columns, styles), differ)


def _flow_plots(study: StudyResult, styles: StudyStyles) -> Iterator[Plot]:
    if not (rows := _complete(rows_by_traffic(study, "flows", flow_row), "mean_slowdown")):
        return
    results, columns = results_by_folder(study), factor_columns(study)
    by_run = complete_runs(study.runs, columns)
    flows = {name: [results[row["folder"]].flows for row in own] for name, own in by_run.items()}
    distributions = list(flow_plots(flows, styles.lines(by_run), study.results, by_entry=True))
    is_readable = len(by_run) <= 8  # as lines in one plot
    yield from (replace(each, by_default=each.by_default and is_readable) for each in distributions)
    names = list(dict.fromkeys(row["traffic"] for row in rows))
    traffic, matters = named_traffic(study.results, names), bool(set(names) - background(study.results))
    caption = f"The mean slowdown of the flows of {traffic}: their time over what they would take alone."
    axis = "mean completion time (× ideal)"  # noqa: RUF001
    slowdown = Bars("Flow slowdown", caption, axis, "mean_slowdown", "p99_slowdown", "flow")
    yield Plot("flow-slowdown", partial(draw_bars, slowdown, rows, traffic_column(rows) + columns, styles), matters)
    if any(len(result.flows) > 1 for result in study.results):
        runs = run_rows(study)
        is_unfair = any(row["competing_fairness"] < _UNFAIR for row in _complete(runs, "competing_fairness"))
        yield Plot("fairness", partial(draw_fairness, runs, columns, traffic, len(names) == 1), matters and is_unfair)


def _over_time(study: StudyResult, chosen: KeyRuns, styles: StudyStyles, measure: Measure | None) -> Iterator[Plot]:
    """Yields the plots with a panel for each key run, beginning with the sending rates."""
    runs, is_training = chosen.runs, measure is not None and measure.kind == "steps"
    # Senders that nothing slows all send at their line rate.
    vary = any(
        run.scenario["cc"]["name"] != "none" or run.summary["counters"]["pfc_pauses"] != 0 for run in runs.values()
    )
    yield Plot("sending-rate", partial(draw_rates, runs), vary and not is_training)
    if measure and is_training and (jobs := {name: run for name, run in runs.items() if measure.rows(run)}):
        yield Plot("timeline", partial(compare_timelines, jobs, measure.traffic))
    if of_packets := {name: run for name, run in runs.items() if not run.is_flow_model}:
        lines = styles.lines(complete_runs(study.runs, naming_columns(study)))
        yield Plot("queue-depth", partial(compare_queues, of_packets, lines))
    if paused := {name: run for name, run in of_packets.items() if any(port["paused_ns"] for port in run.ports)}:
        end = max(run.summary["end_ns"] for run in runs.values())
        name = max(paused, key=lambda name: sum(port["paused_ns"] for port in paused[name].ports))
        long = [x for x in paused[name].ports if x["paused_ns"] > _PAUSED_MUCH * paused[name].summary["end_ns"]]
        yield Plot("pauses-over-time", partial(draw_pauses, paused, end), chosen.are_all and bool(long))
        spread = any(port["role"] == "switch" for port in long)
        yield Plot("pause-tree", partial(pause_tree_chart, paused[name], None, name), chosen.are_all and spread)
    yield from controller_plots(of_packets, by_default=False)
    has_tiers = any(run.scenario["topology"]["kind"] not in ("star", "links") for run in runs.values())
    yield Plot("link-load", partial(draw_link_load, runs), chosen.are_all and has_tiers and not is_training)
