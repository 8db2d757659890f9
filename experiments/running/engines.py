"""The engine for each `fidelity`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from experiments.results.record import RunRecord
from experiments.running import packet_recording
from experiments.running.experiment import Experiment
from experiments.running.packet_experiment import PacketExperiment
from experiments.scenario.plan import Plan


class Engine(NamedTuple):
    build: Callable[[Plan], Experiment]
    record: Callable[[Any], RunRecord]  # takes what `build` returned


def _build_flow_model(plan: Plan) -> Experiment:
    from experiments.running.flow_experiment import FlowExperiment  # a run of packets need not wait for it

    return FlowExperiment(plan)


def _record_flow_model(experiment: Any) -> RunRecord:
    from experiments.running.flow_recording import record_of

    return record_of(experiment)


ENGINES = {
    "packet": Engine(PacketExperiment, packet_recording.record_of),
    "flow": Engine(_build_flow_model, _record_flow_model),
}
