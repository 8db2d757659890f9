"""Formats a diagnosis as sentences, tables and JSON."""

from dataclasses import asdict
from typing import Any

from experiments.analysis.explain.breakdown import FLOW_MODEL_PARTS, PACKET_PARTS
from experiments.analysis.explain.delays import HEALTHY, Delay
from experiments.analysis.explain.diagnosis import Diagnosis
from experiments.analysis.explain.pauses import PauseTree
from experiments.analysis.explain.wording import counted, duration, first_few
from experiments.reporting.assumptions import assumptions
from experiments.reporting.tables import Column, Table
from experiments.results.files import Row

_MAX_CAUSES = 8
_MAX_TREES = 3
_BOTTLENECKS = {"nic": "its NICs", "nvlink": "NVLink", "host-copy": "copies through host memory", "latency": "latency"}
_NEAR_IDEAL = f"Nothing took more than {HEALTHY:.0%} longer than its ideal time."
_NO_WAIT = f"No measured wait or host-side limit added more than {HEALTHY:.0%} to any time."

ALL_WELL = (_NEAR_IDEAL, _NO_WAIT)


def findings(diagnosis: Diagnosis) -> list[str]:
    causes = [cause.finding for cause in diagnosis.causes]
    if len(causes) > _MAX_CAUSES + 1:
        causes[_MAX_CAUSES:] = [f"There are {len(causes) - _MAX_CAUSES} smaller causes, which --json lists."]
    trees = [
        _about_tree(tree, diagnosis.stats.pauses_name(tree.priority)) for tree in diagnosis.pause_trees[:_MAX_TREES]
    ]
    return [*(causes or _without_a_cause(diagnosis)), *trees, *diagnosis.notes]


def _without_a_cause(diagnosis: Diagnosis) -> list[str]:
    if not diagnosis.stats.result.ran_to_its_end:
        return ["The run did not finish, and what it measured until then points to no cause."]
    delays = [*diagnosis.collectives, *diagnosis.flows]
    if not all(each.is_healthy for each in delays):
        return ["Some traffic was slow, but the measurements point to no cause."]
    verdict = _NO_WAIT if any(map(_is_far_above_bound, delays)) else _NEAR_IDEAL
    return [verdict, *filter(None, map(_about_healthy, diagnosis.collectives[:_MAX_CAUSES]))]


def _is_far_above_bound(delay: Delay) -> bool:
    return delay.slack is not None and delay.time > (1 + HEALTHY) * delay.ideal


def _about_healthy(delay: Delay) -> str:
    took = f'{"A step" if delay.unit == "step" else "An iteration"} of "{delay.traffic}" took {duration(delay.time)}'
    if _is_far_above_bound(delay):
        return f"{took}. Its lower bound is {duration(delay.ideal, delay.time)}, and nothing measured explains the gap."
    return f"{took}, and was limited by {_BOTTLENECKS[delay.bottleneck]}." if delay.bottleneck in _BOTTLENECKS else ""


def _about_tree(tree: PauseTree, what: str) -> str:
    origin = (
        f"the NIC of {tree.root.peer}, on its link to {tree.root.node}"
        if tree.is_storm
        else f"the queue of {tree.root}"
    )
    culprits = f" That queue was filled by {first_few(tree.culprits)}." if tree.culprits else ""
    acks = f"the ACKs of {first_few(tree.ack_victims)}" if tree.ack_victims else "no other flow"
    victims = f"They held up {first_few(tree.victims) if tree.victims else acks}."
    return f"{what} began at {origin}, and reached {counted(len(tree.paused), 'port')}.{culprits} {victims}"


def _parts(diagnosis: Diagnosis) -> tuple[str, ...]:
    return FLOW_MODEL_PARTS if diagnosis.stats.result.is_flow_model else PACKET_PARTS


def _row(delay: Delay, parts: tuple[str, ...]) -> Row:
    """Returns a delay's row, with None for each part of packets that is not among `parts`."""
    times = {"time": delay.time, "ideal": delay.ideal} | {part: delay.breakdown.parts[part] for part in parts}
    row = {"traffic": delay.traffic, "what": delay.what} | {f"{key}_ns": round(x, 3) for key, x in times.items()}
    return row | {f"{part}_ns": None for part in PACKET_PARTS if part not in parts}


def tables(diagnosis: Diagnosis) -> list[Table]:
    columns, parts = [Column("traffic", "traffic"), Column("what", "what")], _parts(diagnosis)
    has_credit = any(each.breakdown.parts["credit"] for each in (*diagnosis.collectives, *diagnosis.flows))
    shown = [part for part in parts if part != "credit" or has_credit]
    columns += [Column(f"{key}_ns", f"{key}\n(µs)", 1000, 1) for key in ("time", "ideal", *shown)]
    titled = {"Collectives, per iteration": diagnosis.collectives, "Slowest flows": diagnosis.flows}
    return [
        Table(f"{title}: where the time went", columns, [_row(each, parts) for each in own])
        for title, own in titled.items()
        if own
    ]


def as_json(diagnosis: Diagnosis) -> dict[str, Any]:
    result, parts = diagnosis.stats.result, _parts(diagnosis)
    trees = [
        {
            "root": [tree.root.node, tree.root.peer],
            "priority": tree.priority,
            "storm": tree.is_storm,
            "paused": [[link.node, link.peer] for link in tree.paused],
            "culprits": tree.culprits,
            "victims": tree.victims,
            "ack_victims": tree.ack_victims,
        }
        for tree in diagnosis.pause_trees
    ]
    return {
        "run": result.folder.name,
        "fidelity": "flow" if result.is_flow_model else "packet",
        "causes": [asdict(cause) for cause in diagnosis.causes],
        "collectives": [
            _row(each, parts) | {"ideal_is_bound": each.slack is not None, "bottleneck": each.bottleneck}
            for each in diagnosis.collectives
        ],
        "flows": [_row(each, parts) for each in diagnosis.flows],
        "pause_trees": trees,
        "notes": [*diagnosis.notes, *assumptions([result], with_path=True)],
    }
