"""Lists the plots of one run, with the one that best shows its answer first."""

from collections.abc import Iterator
from functools import partial

from experiments.analysis.explain.diagnosis import Diagnosis
from experiments.reporting.chart import Plot
from experiments.reporting.collective_plots import collective_plots
from experiments.reporting.flow_plots import MIN_FLOWS, flow_plots
from experiments.reporting.line_styles import nth_style, style_of, traffic_styles
from experiments.reporting.load_plots import draw_link_load
from experiments.reporting.measures import main_measure
from experiments.reporting.priority_plots import priority_plots
from experiments.reporting.queue_plots import draw_pauses, draw_queues
from experiments.reporting.sender_plots import controller_plots, draw_rates
from experiments.reporting.timeline_plot import timeline_plots
from experiments.reporting.topology_plot import pause_tree_chart
from experiments.results.figures import group_by
from experiments.results.reading import Result

_MAX_ENTRIES = 8


def run_plots(result: Result, diagnosis: Diagnosis | None = None) -> Iterator[Plot]:
    """Without a diagnosis the pause tree is drawn only on request, since it then has to be traced."""
    alone, measure = {"": result}, main_measure([result])
    rates = Plot("sending-rate", partial(draw_rates, alone))
    yield from timeline_plots(result)
    yield from collective_plots(result)
    # A few flows are best seen one by one, and many as a distribution.
    has_few = measure is None or (measure.kind == "flows" and len(measure.rows(result)) <= MIN_FLOWS)
    if measure is not None and measure.kind == "flows" and not has_few:
        yield from _flow_plots(result)
    yield rates
    if not result.is_flow_model:
        was_paused = any(port["paused_ns"] for port in result.ports)
        yield Plot("queue-depth", partial(draw_queues, result))
        yield Plot("pauses", partial(draw_pauses, alone, result.summary["end_ns"]), was_paused)
        if was_paused:
            trees = diagnosis.pause_trees if diagnosis else None
            yield Plot("pause-tree", partial(pause_tree_chart, result, trees), bool(trees))
        yield from controller_plots(alone, by_default=True)
    yield from priority_plots(result)
    if measure is None or measure.kind != "flows" or has_few:
        yield from _flow_plots(result)
    yield Plot("link-load", partial(draw_link_load, alone))


def _flow_plots(result: Result) -> Iterator[Plot]:
    flows = {str(name): [rows] for (name,), rows in group_by(result.flows, "traffic").items()}
    styles = dict.fromkeys(flows, nth_style(0)) | traffic_styles(result)
    if len(flows) > _MAX_ENTRIES or len(flows) == len(result.flows):
        flows, styles = {"all traffic": [result.flows]}, {"all traffic": style_of(result.scenario["cc"]["name"])}
    return flow_plots(flows, styles, [result], by_entry=False)
