"""A run's ports, with their thresholds and series, as the explorer's links."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from experiments.results.figures import grouped
from experiments.results.reading import Result

Data = dict[str, Any]

_FEW_STEPS = 128  # with fewer in links.json, the finer series of series/ports.csv are worth reading
_COUNTERS = ("marks", "trims", "drops")


class Port(NamedTuple):
    """Some columns of ports.csv, as text."""

    node: str
    port: str
    peer: str
    role: str
    rate_bps: str
    tx_bytes: str
    kmin_bytes: str
    kmax_bytes: str
    xoff_bytes: str


def read_ports(result: Result) -> list[Port]:
    return list(map(Port._make, result.cells("ports.csv", *Port._fields)))


def series(axis: str, **named: Sequence[float] | None) -> Data:
    """Returns series that have a value for each step of an axis. One that is zero throughout is left out."""
    return {name: {"axis": axis, "values": values} for name, values in named.items() if values and any(values)}


class PortSeries:
    """The series of a run's ports, keyed by their rows in ports.csv. Loads and pauses are in thousandths."""

    def __init__(self, result: Result, ports: list[Port]) -> None:
        self.ports = ports
        self.coarse: Data = json.loads((result.folder / "series/links.json").read_bytes())
        self.axes: dict[str, list[float]] = {"links": self.coarse["time_ns"]}
        self.has_counters = "counter_time_ns" in self.coarse
        self.axes["counters"] = self.coarse.get("counter_time_ns", [0])
        recorded = zip(*(self.coarse[key] for key in ("ports", "load", "paused", "queue_bytes")), strict=True)
        self.by_row = {
            row: series("links", load=load, paused=paused, queue=queue) for row, load, paused, queue in recorded
        }
        if len(self.axes["links"]) <= _FEW_STEPS:
            self._add_finer(result)
        self.missing = {row for row, port in enumerate(ports) if port.tx_bytes != "0" and row not in self.by_row}
        for counter in _COUNTERS:
            for row, values in self.coarse.get(counter, {}).items():
                self.by_row.setdefault(int(row), {}).update(series("counters", **{counter: values}))

    def _add_finer(self, result: Result) -> None:
        columns = "node", "port", "time_ns", "tx_Gbps", "paused_fraction", "queue_bytes"
        by_port = grouped(result.cells("series/ports.csv", *columns), lambda cells: (cells[0], cells[1]))
        for row, port in enumerate(self.ports):
            if len(own := by_port.get((port.node, port.port), ())) < max(1, len(self.axes["links"])):
                continue
            _, _, times, rates, paused, queues = zip(*own, strict=True)
            self.axes["ports"] = [0, *map(float, times)]
            self.by_row[row] = series(
                "ports",
                load=[round(1e12 * float(rate) / int(port.rate_bps)) for rate in rates],
                paused=[round(1000 * float(share or 0)) for share in paused],
                queue=[int(size or 0) for size in queues],
            )

    def links(self, rows: Collection[int]) -> dict[int, Data]:
        """Returns the links of some rows. Parallel links have their port's number in their names."""
        pairs = Counter((port.node, port.peer) for port in self.ports)
        links = {}
        for row in sorted(rows):
            port = self.ports[row]
            which = f" (port {port.port})" if pairs[port.node, port.peer] > 1 else ""
            thresholds = {"Kmin": port.kmin_bytes, "Kmax": port.kmax_bytes, "XOFF": port.xoff_bytes}
            links[row] = {
                "name": f"{port.node} → {port.peer}{which}",
                "node": port.node,
                "peer": port.peer,
                "gbps": int(port.rate_bps) / 1e9,
                "thresholds": {name: int(size) for name, size in thresholds.items() if size},
                "missing": row in self.missing,
            } | self.by_row.get(row, {})
        return links
