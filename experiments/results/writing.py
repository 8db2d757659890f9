"""Writes a `RunRecord` into a result folder."""

import json
from collections.abc import Sequence
from pathlib import Path

from experiments.results import FORMAT
from experiments.results.connections import write_connections
from experiments.results.figures import SLOWDOWN_COLUMNS, bus_factor, slowdown_by_size
from experiments.results.files import file_name, nanoseconds, write_csv, write_result
from experiments.results.record import (
    CopyRecord,
    Drops,
    IdealRecord,
    LimitRecord,
    PacketCounters,
    PortRecord,
    PriorityRecord,
    RunRecord,
)
from experiments.results.series import write_series
from experiments.results.training import write_training
from experiments.support import installation
from experiments.support.measurements import CollectiveRecord, FlowRecord
from protocols.units import NS, SECOND

FLOW_COLUMNS = ("traffic", "src", "dst", "size_bytes", "start_ns", "fct_ns", "ideal_ns", "slowdown")
COLLECTIVE_COLUMNS = (
    "traffic", "collective", "algorithm", "ranks", "size_bytes", "iteration", "time_ns",
    "algbw_GBps", "busbw_GBps", "sent_bytes_per_rank", "wrong", "max_error", "relative_error", "recovery",
    "last_to_start", "late_ns",
)  # fmt: skip
PORT_COLUMNS = (
    "node", "port", "peer", "rate_bps", "tx_frames", "tx_bytes", "peak_queue_bytes", "ecn_marks", "buffer_drops",
    "link_drops", "pauses_sent", "pauses_received", "paused_ns", "kmin_bytes", "kmax_bytes", "load", "role", "up",
    "peak_ingress_bytes", "xoff_bytes", "trims", "no_route_drops", "ttl_drops", "watchdog_drops", "marker_drops",
    "nic_drops", "link_down_drops", "loss_drops", "achieved_bps", "link_downs", "down_ns",
)  # fmt: skip
PRIORITY_COLUMNS = (
    "node", "port", "peer", "priority", "pauses_sent", "pauses_received", "paused_ns", "tx_frames", "tx_bytes",
    "peak_queue_bytes", "ecn_marks", "trims", "drops",
)  # fmt: skip
HOST_COLUMNS = (
    "host", "direction", "copied_bytes", "copy_busy_ns", "copy_rate_bps", "copies", "copy_latency_ns", "start_ns",
    "end_ns", "server",
)  # fmt: skip
IDEAL_COLUMNS = ("traffic", "ideal_ns", "bound_ns", "bottleneck")
LIMIT_COLUMNS = ("traffic", "limit", "lost_ns", "actual", "best", "where")
EVENT_COLUMNS = ("time_ns", "event", "where", "detail")
PACKET_COLUMNS = (
    "arrived_ns", "sent_ns", "node", "port", "peer", "kind", "frame_bytes", "src", "dst", "dest_qp", "psn", "marked",
)  # fmt: skip

_NOT_COUNTED = PacketCounters._make(
    Drops._make([None] * len(Drops._fields)) if name == "drops" else None for name in PacketCounters._fields
)


def write_results(folder: Path, record: RunRecord) -> None:
    write_csv(folder / "flows.csv", FLOW_COLUMNS, map(_flow_row, record.flows))
    by_size = slowdown_by_size(dict(zip(FLOW_COLUMNS, _flow_row(flow), strict=True)) for flow in record.flows)
    write_csv(folder / "slowdown.csv", SLOWDOWN_COLUMNS, [list(row.values()) for row in by_size])
    write_csv(folder / "collectives.csv", COLLECTIVE_COLUMNS, map(_collective_row, record.collectives))
    write_csv(folder / "ideal.csv", IDEAL_COLUMNS, map(_ideal_row, record.ideals))
    write_csv(folder / "host_limits.csv", LIMIT_COLUMNS, map(_limit_row, record.host_limits))
    write_csv(folder / "ports.csv", PORT_COLUMNS, (_port_row(port, record.end_time) for port in record.ports))
    write_csv(folder / "priorities.csv", PRIORITY_COLUMNS, map(_priority_row, record.priorities))
    write_csv(folder / "hosts.csv", HOST_COLUMNS, map(_host_row, record.copies))
    write_connections(folder, record)
    write_series(folder / "series", record)
    write_csv(folder / "events.csv", EVENT_COLUMNS, [(nanoseconds(time), *rest) for time, *rest in record.events])
    if record.frames:
        frames = [(nanoseconds(arrived), nanoseconds(sent), *rest) for arrived, sent, *rest in record.frames]
        write_csv(folder / "packets.csv", PACKET_COLUMNS, frames)
    if record.steps is not None:
        write_training(folder, record.steps, record.step_collectives, record.timelines)
    for number, (traffic, content) in enumerate(record.tensors.items()):
        if content is not None:
            name = file_name(traffic)  # two names may come to the same once they are made safe
            write_result(folder / "tensors" / (f"{name}.npy" if name == traffic else f"{name}+{number}.npy"), content)
    about = record.facts | {"compiled": installation.is_compiled(), "versions": installation.versions()}
    write_result(folder / "run.json", json.dumps(about, indent=2) + "\n")
    counted = [port.packets for port in record.ports if port.packets is not None]
    summary = {
        "format": FORMAT,
        "status": record.status,
        "cause": record.cause,
        "stopped": record.stopped,
        "unfinished_flows": record.unfinished_flows,
        "end_ns": record.end_time / NS,
        "peak_queue_bytes": max((port.peak_queue_bytes for port in counted), default=None),
        "delivered_bytes": record.delivered_bytes,
        "counters": record.counters,
        "drops_by_reason": {
            name: sum(getattr(port.drops, name) for port in counted) if counted else None for name in Drops._fields
        },
    }
    # The summary comes last, so that a folder that has one is whole.
    write_result(folder / "summary.json", json.dumps(summary, indent=2) + "\n")


def _flow_row(flow: FlowRecord) -> Sequence[object]:
    given = flow.traffic, flow.src, flow.dst, flow.size, nanoseconds(flow.start)
    if flow.end is None:
        return *given, None, nanoseconds(flow.ideal), None
    time = flow.end - flow.start
    return *given, nanoseconds(time), nanoseconds(flow.ideal), round(time / flow.ideal, 6)


def _collective_row(each: CollectiveRecord) -> Sequence[object]:
    algbw = each.size * NS / each.time if each.time else 0.0  # bytes a nanosecond are gigabytes a second
    rates = (float(f"{rate:.9g}") for rate in (algbw, algbw * bus_factor(each.collective, each.ranks)))
    check = each.check
    errors = (None,) * 3 if check is None else (check.wrong, *(float(f"{error:.4g}") for error in check[1:]))
    what = each.traffic, each.collective, each.algorithm, each.ranks, each.size, each.iteration
    lateness = each.last_to_start, nanoseconds(each.late_by)
    return *what, nanoseconds(each.time), *rates, each.sent_bytes_per_rank, *errors, each.recovery, *lateness


def _ideal_row(each: IdealRecord) -> Sequence[object]:
    measured = None if each.measured is None else nanoseconds(each.measured)
    return each.traffic, measured, nanoseconds(each.bound), each.bottleneck


def _limit_row(each: LimitRecord) -> Sequence[object]:
    lost = None if each.lost is None else nanoseconds(each.lost)
    return each.traffic, each.kind, lost, each.actual, each.best, " ".join(each.hosts)


def _port_row(port: PortRecord, end_time: int) -> Sequence[object]:
    end, own = port.end, port.packets or _NOT_COUNTED
    load = round(8 * port.wire_bytes * SECOND / end.rate / end_time, 6) if end_time else None
    achieved = round(8 * port.wire_bytes * SECOND / port.busy_time) if port.busy_time else None
    drops, (on_wire, paused) = (
        own.drops,
        (own.drops.on_wire, nanoseconds(own.paused_time)) if port.packets else (None, None),
    )
    return (
        end.node, end.port, end.peer, end.rate, own.tx_frames, port.tx_bytes, own.peak_queue_bytes, own.ecn_marks,
        drops.buffer, on_wire, own.pauses_sent, own.pauses_received, paused, own.kmin_bytes, own.kmax_bytes, load,
        port.role, int(port.up), own.peak_ingress_bytes, own.xoff_bytes, own.trims, drops.no_route, drops.ttl,
        drops.watchdog, drops.marker, drops.nic, drops.link_down, drops.loss, achieved, port.link_downs,
        nanoseconds(port.down_time),
    )  # fmt: skip


def _host_row(each: CopyRecord) -> Sequence[object]:
    bus = each.copied_bytes, nanoseconds(each.busy_time), round(8 * each.copied_bytes * SECOND / each.busy_time)
    times = map(nanoseconds, (each.latency, each.first_start, each.last_end))
    return each.host, each.direction, *bus, each.copies, *times, each.server


def _priority_row(each: PriorityRecord) -> Sequence[object]:
    where = each.end.node, each.end.port, each.end.peer, each.priority
    traffic = each.tx_frames, each.tx_bytes, each.peak_queue_bytes, each.ecn_marks, each.trims, each.drops
    paused = None if each.paused_time is None else nanoseconds(each.paused_time)
    return *where, each.pauses_sent, each.pauses_received, paused, *traffic
