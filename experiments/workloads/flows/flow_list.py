"""Flows that are given one by one, in the scenario or in a CSV file."""

from collections import Counter
from collections.abc import Callable
from random import Random
from typing import ClassVar, Literal

from experiments.scenario.entries import Context, Estimate
from experiments.scenario.rows import MAX_ROWS, quantity, read_rows, two_names, whole_number
from experiments.scenario.schema import Config
from experiments.scenario.topologies.base import Extent
from experiments.support.errors import InputError
from experiments.support.text_tables import Record
from experiments.workloads.flows.traffic import FlowSpec
from experiments.workloads.flows.workload import Flows
from fabric.cluster.cluster import Path
from fabric.settings.fields import FileOrRows
from protocols.units import SIZE, TIME
from topologies.layout import Layout, LinkEnd

FLOW_COLUMNS = ("src", "dst", "size", "start", "dscp", "signals", "waits_for", "needs", "path")
ANY_WAY = "..."  # between a path's first step and its last


class FlowList(Flows):
    kind: Literal["flows"]
    flows: FileOrRows

    file_keys: ClassVar[tuple[str, ...]] = ("flows",)

    def estimate_from_keys(self, config: Config, extent: Extent) -> Estimate:
        return Estimate()  # the number of rows is limited, so it is safe to read them first

    def host_groups(self, layout: Layout) -> list[list[str]]:
        return []  # each row is checked as it is read, so that an error can name its line

    def list_flows(self, context: Context, random: Random) -> list[FlowSpec]:
        layout, records = (
            context.layout,
            read_rows(f"traffic.{self.name}.flows", self.flows, FLOW_COLUMNS, 3, context.files),
        )
        hosts, spell = context.hosts, context.spell
        flows = []
        for record in records:
            src, dst = two_names(record, "src", "dst", spell)
            for name in (src, dst):
                if name not in hosts:
                    raise InputError(f"{record.place}: unknown host {name!r}; `fabriclab topo` lists the hosts")
            if not layout.common_planes([src, dst]):
                raise InputError(f"{record.place}: no path of switches joins {src} and {dst}")
            dscp, needs = whole_number(record, "dscp", self.dscp, 0, 63), whole_number(record, "needs", 1, 1, MAX_ROWS)
            size, start = quantity(record, "size", SIZE, None, least=1), quantity(record, "start", TIME, 0)
            signals, waits_for = (str(record.cells.get(name, "")).lower() for name in ("signals", "waits_for"))
            if needs > 1 and not waits_for:
                raise InputError(f"{record.place}: needs: counts a signal, and waits_for names none")
            flows.append(
                FlowSpec(
                    src,
                    dst,
                    size,
                    self.start + start,
                    dscp,
                    signals,
                    waits_for,
                    needs,
                    _path(record, src, dst, layout, spell),
                )
            )
        _check_all_can_start(flows, records)
        return flows


def _path(record: Record, src: str, dst: str, layout: Layout, spell: Callable[[str], str]) -> Path:
    """Reads a path as connections.csv has it: each node but the last, with the port by which the flow leaves it."""
    path: list[LinkEnd] = []
    steps = str(record.cells.get("path", "")).split()
    if has_gap := ANY_WAY in steps:
        if len(steps) != 3 or steps[1] != ANY_WAY:
            raise InputError(f'{record.place}: path: "{ANY_WAY}" stands for all the steps but the first and the last')
        del steps[1]
    for step in steps:
        name, _, port = step.rpartition(":")
        here = path[-1].peer if path else src
        if has_gap and here in layout.plane_of and layout.plane_of.get(spell(name)) == layout.plane_of[here]:
            here = spell(name)
        if not port.isdecimal() or not name:
            raise InputError(f'{record.place}: path: write each step as NODE:PORT, as in "{src}:0", and not {step!r}')
        if spell(name) != here and has_gap and path:
            raise InputError(f"{record.place}: path: no path of switches leads from {here} to {name}")
        if spell(name) != here:
            raise InputError(f"{record.place}: path: the flow has come to {here}, and the next step is {step}")
        if path and (here not in layout.switch_numbers or any(end.node == here for end in path)):
            raise InputError(f"{record.place}: path: goes on from {here}, which is a host or was passed before")
        if int(port) >= len(layout.ends[here]):
            raise InputError(
                f"{record.place}: path: {here} has the ports 0 to {len(layout.ends[here]) - 1}, so no {port}"
            )
        path.append(layout.ends[here][int(port)])
    if path and path[-1].peer != dst:
        raise InputError(f"{record.place}: path: ends at {path[-1].peer}, and the flow goes to {dst}")
    return tuple(path)


def _check_all_can_start(flows: list[FlowSpec], records: list[Record]) -> None:
    waiting: dict[tuple[str, int], list[FlowSpec]] = {}
    for flow in flows:
        waiting.setdefault((flow.waits_for, flow.needs), []).append(flow)
    given: Counter[str] = Counter()
    started = waiting.pop(("", 1), [])
    for flow in started:
        if flow.signals:
            given[flow.signals] += 1
            started += waiting.pop((flow.signals, given[flow.signals]), [])
    for flow, record in zip(flows, records, strict=True):
        if (flow.waits_for, flow.needs) in waiting:
            raise InputError(
                f"{record.place}: would never start: it waits for {flow.waits_for!r} from {flow.needs} of the flows, "
                f"and {given[flow.waits_for]} that can start signal it"
            )
