"""The part of a `RunRecord` that is the same under both engines: what the workloads measured."""

from operator import attrgetter
from typing import Any

from experiments.results.record import RunRecord
from experiments.running.experiment import Experiment
from experiments.scenario.plan import NO_TRAFFIC
from experiments.support.measurements import FlowRecord
from protocols.wire.opcodes import MIDDLE, WRITE


def _in_order(flows: list[FlowRecord], host_order: dict[str, int]) -> list[FlowRecord]:
    """Returns flows by their starts, and then by their senders. Two sorts take less memory than one by pairs."""
    return sorted(sorted(flows, key=lambda flow: host_order[flow.src]), key=attrgetter("start"))


def record_with(experiment: Experiment, facts: dict[str, object], **measured: Any) -> RunRecord:
    """Returns the record, given an engine's own facts and the fields that it has measured."""
    plan, traffic = experiment.plan, experiment.traffic
    host_order = {host: number for number, host in enumerate(experiment.network.layout.hosts)}
    framing, mtu = plan.settings.framing, plan.settings.nic.mtu
    trains = any(entry.computes and entry.enabled for entry in plan.config.traffic)
    return RunRecord(
        status=experiment.status,
        cause=experiment.cause,
        stopped=experiment.stopped,
        unfinished_flows=sum(each.unfinished_flows() for each in traffic),
        end_time=experiment.end_time,
        flows=[flow for each in traffic for flow in _in_order(each.flows, host_order)],
        collectives=[record for each in traffic for record in each.collectives],
        ideals=[],
        host_limits=[],
        steps=[step for each in traffic for step in each.steps] if trains else None,
        step_collectives=[row for each in traffic for row in each.step_collectives],
        timelines=[timeline for each in traffic for timeline in each.timelines if timeline.spans],
        tensors={each.name: each.saved_tensors() for each in traffic},
        series_ports=plan.config.series.ports,
        facts={
            "fidelity": plan.config.fidelity,
            "engine_cpu_s": round(experiment.engine_cpu_seconds, 6),
            "per_packet_balancing": all(own.sprays for own in plan.settings.in_use),
            "sprayed_traffic": [name for name in plan.settings.dscps if plan.settings.for_traffic(name).sprays],
            "frame_overhead_bytes": framing.size(WRITE + MIDDLE, mtu) + framing.gap - mtu,
            "warnings": plan.warnings + ([] if plan.has_traffic or experiment.open_ended else [NO_TRAFFIC]),
        }
        | facts,
        **measured,
    )
