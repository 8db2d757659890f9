"""Gathers what the explorer and the animation show of one run. Times are in nanoseconds."""

from collections.abc import Iterable
from typing import Any

from experiments.reporting.explorer.flows import Flows
from experiments.reporting.explorer.maps import GroupedMap, node_map
from experiments.reporting.explorer.outages import add_outages
from experiments.reporting.explorer.ports import Data, PortSeries, read_ports
from experiments.results.reading import Result
from experiments.results.record import MAX_FRAMES

MAX_PORTS_IN_NODE_MAP = 2048  # more would be slow to draw and too dense to read

_FEW_HOSTS = 16  # up to this many, a packet run has no grouped map
_MANY_HOSTS = 64  # of more, the grouped map comes first, as it does in the flow model for more than a few
_MAX_EVENTS = 300
_MAX_GPUS = 16
_MAX_SPANS = 40_000


def run_data(result: Result) -> Data:
    ports = read_ports(result)
    recorded, flows = PortSeries(result, ports), Flows(result, ports)
    fits = len(ports) <= MAX_PORTS_IN_NODE_MAP
    on_paths = {row for flow in flows.flows for row in flow["path"]}
    links = recorded.links(range(len(ports)) if fits else on_paths | recorded.by_row.keys())
    add_outages(result, links)
    place = {row: number for number, row in enumerate(links)}
    hosts = len({port.node for port in ports if port.role == "host"})
    notes = _notes(result, recorded, flows)
    run: dict[str, Any] = {
        "hasPackets": not result.is_flow_model,
        "hasCounters": recorded.has_counters,
        "end": max(result.summary["end_ns"], recorded.axes["links"][-1]),
        "axes": recorded.axes | flows.axes,
        "links": list(links.values()),
        "maps": {"nodes": node_map(ports)} if fits else {},
        "isGrouped": not fits or hosts > (_FEW_HOSTS if result.is_flow_model else _MANY_HOSTS),
        "flows": [flow | {"path": [place[row] for row in flow["path"]]} for flow in flows.flows],
        "events": _events(result, flows, notes),
        "timeline": _timeline(result, notes),
        "packets": _packets(result, notes),
        "notes": notes,
    }
    if run["isGrouped"] or result.is_flow_model or hosts > _FEW_HOSTS:
        groups = GroupedMap(result, recorded)
        run["maps"]["groups"] = groups.map
        run["links"] += groups.links
        run["axes"] |= groups.axes
        if groups.is_partial:
            notes.append("This folder has no series/groups.json, so a group's figures cover only its recorded links.")
    return run


def _notes(result: Result, recorded: PortSeries, flows: Flows) -> list[str]:
    """Returns a sentence on each thing that the folder does not hold."""
    notes = []
    if result.is_flow_model:
        notes.append("The flow model has no queues, marks, pauses or packets.")
    elif not recorded.has_counters:
        notes.append("This folder has no series of marks and drops: its fabric is too large, or its Fabriclab too old.")
    if recorded.missing:
        notes.append(f"{len(recorded.missing):,} of the quieter ports have no series of their own.")
    if (watched := sum(flow["watched"] for flow in flows.flows)) < flows.total:
        notes.append(f"Rates cover {watched:,} of the {flows.total:,} queue pairs; series.senders sets how many.")
    return notes


def _events(result: Result, flows: Flows, notes: list[str]) -> list[Data]:
    """Returns the faults with what followed them, and each traffic entry's start and end."""
    events = [
        {"time": row["time_ns"], "where": row["where"].split()}
        | {"text": " ".join(filter(None, [row["event"], row["where"]])) + (f": {row['detail']}" * bool(row["detail"]))}
        for row in result.events
    ]
    for traffic, life in flows.lives.items():
        events += [
            {"time": time, "where": [], "text": f'"{traffic}" {verb}'}
            for time, verb in zip(life, ("starts", "ends") if result.ran_to_its_end else ("starts",), strict=False)
        ]
    if len(events) > _MAX_EVENTS:
        notes.append(f"These are the first {_MAX_EVENTS} of {len(events):,} events.")
    return sorted(events, key=lambda event: event["time"])[:_MAX_EVENTS]


def _columns(names: Iterable[str], rows: list[Any]) -> Data | None:
    return dict(zip(names, zip(*rows, strict=True), strict=True)) if rows else None


def _timeline(result: Result, notes: list[str]) -> Data | None:
    if not (result.folder / "timeline.csv").exists():
        return None
    gpus: dict[tuple[str, str, str], int] = {}
    spans = []
    columns = "traffic", "host", "stage", "track", "kind", "name", "start_ns", "end_ns"
    for job, host, stage, track, kind, name, start, end in result.cells("timeline.csv", *columns):
        if (gpu := gpus.setdefault((job, host, stage), len(gpus))) < _MAX_GPUS:
            part = name.split()[0] if kind == "compute" and name.startswith(("forward", "backward")) else kind
            spans.append((float(start), float(end), gpu, int(track == "gpu"), part, name))
    if len(gpus) > _MAX_GPUS or len(spans) > _MAX_SPANS:
        notes.append(f"The timeline has at most {_MAX_GPUS} GPUs and {_MAX_SPANS:,} spans; timeline.json has all.")
    table = _columns(("start", "end", "gpu", "onGpu", "kind", "name"), sorted(spans)[:_MAX_SPANS])
    return table and table | {"gpus": list(gpus)[:_MAX_GPUS]}


def _packets(result: Result, notes: list[str]) -> Data | None:
    if not (result.folder / "packets.csv").exists():
        if not result.is_flow_model:
            notes.append("There is no ladder diagram: only a small run with plots or --pcap records its packets.")
        return None
    columns = "node", "peer", "kind", "src", "dst", "psn", "marked", "frame_bytes"
    cells = result.cells("packets.csv", "sent_ns", "arrived_ns", *columns)
    rows = [(float(sent), float(arrived), *rest) for sent, arrived, *rest in cells]
    if len(rows) >= MAX_FRAMES:
        notes.append(f"The ladder diagram has the first {MAX_FRAMES:,} frames.")
    return _columns(("sent", "arrived", *columns), sorted(rows))
