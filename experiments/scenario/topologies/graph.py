"""A fabric that is given as nodes and edges. A networkx graph or a Mininet `Topo` is saved in this form."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from experiments.scenario.inputs import InputFiles
from experiments.scenario.topologies.base import Extent, Shape, Topology
from experiments.scenario.topologies.links import LINK_COLUMNS, LinkList, link_list
from experiments.support.errors import InputError
from experiments.support.text_tables import Record, inline_records
from topologies.cabling import Cabling, Link

_NODE_ATTRIBUTES = {"twin_of": str, "group": int, "storage": bool, "front_end": bool}  # as our builders set them
_PORT_COLUMNS = ("a_port", "b_port")
_LIKE_RATE_OR_DELAY = re.compile(r"rate|delay|bw|bandwidth|capacity|speed|latency", re.IGNORECASE)


@dataclass(frozen=True)
class _NodesAndLinks:
    links: LinkList
    nodes: tuple[tuple[str, tuple[tuple[str, Any], ...]], ...]  # in the user's order, each with its attributes
    wanted_ports: tuple[tuple[float, ...], ...]  # at the two ends of each link; infinite where any will do

    def extent(self) -> Extent:
        return self.links.extent()

    def cabling(self) -> Cabling:
        cabling = Cabling()
        for name, attributes in self.nodes:
            cabling.add_node(name, **dict(attributes))
        ports: list[dict[str, int]] = [{} for _ in self.links.links]
        ends = [(wanted[side], number, side) for number, wanted in enumerate(self.wanted_ports) for side in (0, 1)]
        for _, number, side in sorted(ends):
            name = self.links.links[number][1] if side else self.links.links[number][0]
            ports[number][name] = cabling.take_port(name)
        for (a, b, rate, delay), own in zip(self.links.links, ports, strict=True):
            cabling.links.append(Link(a, own[a], b, own[b], rate, delay))
        return cabling


class GraphTopology(Topology):
    kind: Literal["graph"]
    nodes: list[dict[str, Any]]
    edges: Annotated[list[list[Any]], Field(min_length=1)]

    def resolve(self, files: InputFiles, seed: int) -> tuple[Self, Shape]:
        return self, self.shape()

    def shape(self, where: str = "topology") -> Shape:
        """Checks the nodes and edges. An error in an edge is placed by its ends, after `where`."""
        nodes = _by_name(self.nodes)
        records = [
            Record(f"{where}, the link from {each.cells.get('a')} to {each.cells.get('b')}", each.cells)
            for each in inline_records("topology.edges", self.edges, LINK_COLUMNS + _PORT_COLUMNS)
        ]
        for record in records:
            if any(str(record.cells.get(end)) not in nodes for end in ("a", "b")):
                raise InputError(f"{record.place}: both ends must be in topology.nodes")
            if any(type(record.cells.get(column, 0)) is not int for column in _PORT_COLUMNS):
                raise InputError(f"{record.place}: a port must be a whole number")
        linked = {record.cells[end] for record in records for end in ("a", "b")}
        for name in (name for name in nodes if name not in linked):
            raise InputError(f"topology.nodes: {name} is on no link")
        hosts = [name for name, attributes in nodes.items() if attributes["role"] == "host"]
        links = link_list(self, records, hosts, nodes)
        ports: list[Any] = [tuple(each.cells.get(column, math.inf) for column in _PORT_COLUMNS) for each in records]
        return _NodesAndLinks(links, tuple((name, tuple(own.items())) for name, own in nodes.items()), tuple(ports))


def _by_name(nodes: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Returns each node's other keys by its name."""
    types = {"name": str, "role": str} | _NODE_ATTRIBUTES
    for number, node in enumerate(nodes):
        if "name" not in node or node.get("role") not in ("host", "switch"):
            raise InputError(f'topology.nodes.{number}: needs a name, and a role that is "host" or "switch"')
        for key in (key for key, value in node.items() if type(value) is not types.get(key)):
            raise InputError(f"topology.nodes.{number}.{key}: a node cannot have {key} = {node[key]!r}")
    found = {node["name"]: {key: value for key, value in node.items() if key != "name"} for node in nodes}
    if len({name.lower() for name in found}) < len(nodes):
        raise InputError("topology.nodes: two nodes have one name, or names that differ only in letter case")
    if all(node["role"] != "host" for node in nodes):
        raise InputError('topology.nodes: no node has the role "host"')
    for twin in {node["twin_of"] for node in nodes if "twin_of" in node} - found.keys():
        raise InputError(f"topology.nodes: twin_of names {twin}, which is no node")
    return found


def table_of_graph(graph: Any, subject: str) -> dict[str, Any]:
    """Returns the `[topology]` table of an undirected networkx graph. `subject` begins a message, up to "a graph"."""
    if not graph.edges or (lonely := [node for node, degree in graph.degree if not degree]):
        raise InputError(f"{subject} in which {lonely[0] if graph.edges else 'nothing'} is on no link")
    if len({str(node).lower() for node in graph}) < len(graph):
        raise InputError(f"{subject} with two nodes whose names differ only in letter case")
    # Our own builders count each node's ports. In any other graph, these names mean what the user means by them.
    is_ours = all("port_count" in data for _, data in graph.nodes(data=True))
    nodes = []
    for node, data in graph.nodes(data=True):
        role = data.get("role") or ("host" if re.fullmatch(r"[hH]\d+", str(node)) else "switch")
        if role not in ("host", "switch"):
            raise InputError(f'{subject} in which {node} has the role {role!r}; a role is "host" or "switch"')
        own = {key: data[key] for key in _NODE_ATTRIBUTES if is_ours and key in data}
        nodes.append({"name": str(node), "role": role} | own)
    if all(node["role"] != "host" for node in nodes):
        raise InputError(f'{subject} with no host; name the hosts h0, h1, ..., or give them role="host"')
    edges = []
    for a, b, link in graph.edges(data=True):
        for key in link.keys() - {"rate", "delay"}:
            if _LIKE_RATE_OR_DELAY.fullmatch(str(key)):
                raise InputError(
                    f"{subject} in which a link has `{key}`, which would be ignored; use `rate` and `delay`"
                )
        ports = [link["ports"].get(end, "") for end in (a, b)] if is_ours and "ports" in link else []
        edges.append([str(a), str(b), _with_unit(link.get("rate"), "bps"), _with_unit(link.get("delay"), "ps"), *ports])
    return {"kind": "graph", "nodes": nodes, "edges": edges}


def _with_unit(value: object, unit: str) -> str:
    return "" if value is None else value if isinstance(value, str) else f"{value}{unit}"
