"""A fabric from a function in a user's file, which returns a networkx graph. docs/extending.md is the manual."""

import inspect
import math
import re
from dataclasses import dataclass
from typing import Any, Self

import networkx as nx
from pydantic import model_validator

from experiments.scenario.inputs import InputFiles
from experiments.scenario.registry import parse_like
from experiments.scenario.topologies.base import Extent, Shape, Topology
from experiments.scenario.topologies.links import LinkList, link_list
from experiments.support.errors import InputError, suggest
from experiments.support.text_tables import Record
from experiments.support.user_code import describe, load_name, split_reference
from topologies.cabling import Cabling, Link

_NODE_ATTRIBUTES = ("twin_of", "group", "storage", "front_end")  # as `topologies.graphs` sets them
_LIKE_RATE_OR_DELAY = re.compile(r"rate|delay|bw|bandwidth|capacity|speed|latency", re.IGNORECASE)


@dataclass(frozen=True)
class _UserGraph:
    links: LinkList
    nodes: tuple[tuple[str, tuple[tuple[str, Any], ...]], ...]  # in the user's order, each with its attributes
    wanted_ports: tuple[tuple[float, float], ...]  # at the two ends of each link; infinite where any will do

    def extent(self) -> Extent:
        return self.links.extent()

    def cabling(self) -> Cabling:
        cabling, hosts = Cabling(), set(self.links.hosts)
        for name, attributes in self.nodes:
            cabling.add_node(name, "host" if name in hosts else "switch", **dict(attributes))
        ports: list[dict[str, int]] = [{} for _ in self.links.links]
        ends = [(wanted[side], number, side) for number, wanted in enumerate(self.wanted_ports) for side in (0, 1)]
        for _, number, side in sorted(ends):
            name = self.links.links[number][1] if side else self.links.links[number][0]
            ports[number][name] = cabling.take_port(name)
        for (a, b, rate, delay), own in zip(self.links.links, ports, strict=True):
            cabling.links.append(Link(a, own[a], b, own[b], rate, delay))
        return cabling


class UserTopology(Topology):
    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        """Accepts every key for now, since only the function knows its own."""
        return table

    def resolve(self, files: InputFiles, seed: int) -> tuple[Self, Shape]:
        file, name = split_reference(self.kind) or ("", "")
        path = files.find("topology.kind", file)
        function = load_name("topology.kind", path, name, "function")
        table, arguments = self._arguments(function, name, {"seed": seed, "rate": self.rate, "delay": self.delay})
        try:
            graph = function(**arguments)
        except (Exception, SystemExit) as error:
            raise InputError(f"topology.kind: {describe(error, [path])}") from None
        line = f", line {function.__code__.co_firstlineno}" if inspect.isfunction(function) else ""
        shape = self._shape(graph, f"topology.kind: {path}{line}: {name}")
        return self.model_validate(
            self.model_dump(include=set(Topology.model_fields)) | ({name: table} if table else {})
        ), shape

    def _arguments(self, function: Any, name: str, offered: dict[str, int]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the function's table with its defaults filled in, and its arguments.

        A key may stand in the function's own table, or straight in [topology] as a built-in kind's do.
        """
        every = inspect.signature(function).parameters.values()
        defaults = {
            each.name: each.default for each in every if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }
        offered = {key: value for key, value in offered.items() if defaults.get(key) is inspect.Parameter.empty}
        given = {
            key: value for key, value in self.model_dump(exclude_unset=True).items() if not isinstance(value, dict)
        }
        given = {key: value for key, value in given.items() if key in defaults or key not in Topology.model_fields}
        own = (self.model_extra or {}).get(name, {})
        given = own | given if isinstance(own, dict) else given
        table, arguments = {}, dict[str, Any](offered)
        for key in (self.model_extra or {}).keys() - {name}:
            if key.lower() == name.lower():
                raise InputError(f'topology.{key}: unknown key; did you mean "{name}"?')
        for key in given.keys() - defaults.keys():
            raise InputError(f"topology.{name}.{key}: unknown key; {suggest(key, defaults.keys() - offered.keys())}")
        for key, default in defaults.items():
            if key in offered and key not in own:
                continue
            value = given.get(key, default)
            if value is inspect.Parameter.empty:
                raise InputError(f"topology.{name}.{key}: is required, since the function gives it no default")
            has_form = isinstance(default, bool | int | float | str)
            try:
                parsed = parse_like(default, value) if has_form else value
            except ValueError as error:
                raise InputError(f"topology.{name}.{key}: {error}") from None
            arguments[key] = int(parsed) if isinstance(default, str) and isinstance(parsed, float) else parsed
            if has_form or key in given:
                table[key] = value
        return table, arguments

    def _shape(self, graph: Any, where: str) -> _UserGraph:
        if not isinstance(graph, nx.Graph) or graph.is_directed():
            raise InputError(f"{where} must return an undirected networkx graph, not {graph!r:.60}")
        if not graph.edges or nx.number_of_isolates(graph):
            raise InputError(f"{where} returned a graph in which {next(nx.isolates(graph), 'nothing')} is on no link")
        if len({str(node).lower() for node in graph}) < len(graph):
            raise InputError(f"{where} returned two nodes whose names differ only in letter case")
        roles = {str(node): data.get("role") for node, data in graph.nodes(data=True)}
        if unknown := set(roles.values()) - {"host", "switch", None}:
            raise InputError(f'{where} gave a node the role {unknown.pop()!r}; a role is "host" or "switch"')
        # Our own builders count each node's ports. In any other graph, these names mean what the user means by them.
        is_ours = all("port_count" in data for _, data in graph.nodes(data=True))
        records, ports = [], []
        for a, b, link in graph.edges(data=True):
            for key in link.keys() - {"rate", "delay"}:
                if _LIKE_RATE_OR_DELAY.fullmatch(str(key)):
                    raise InputError(f"{where} gave a link `{key}`, which would be ignored; use `rate` and `delay`")
            units = {"rate": "bps", "delay": "ps"}
            cells = {key: _with_unit(link[key], unit) for key, unit in units.items() if link.get(key) is not None}
            records.append(Record(f"{where}, the link from {a} to {b}", cells | {"a": str(a), "b": str(b)}))
            wanted = link.get("ports", {}) if is_ours else {}
            ports.append((wanted.get(a, math.inf), wanted.get(b, math.inf)))
        hosts = [
            name for name, role in roles.items() if role == "host" or (not role and re.fullmatch(r"[hH]\d+", name))
        ]
        if not hosts:
            raise InputError(f'{where} returned no host; name the hosts h0, h1, ..., or give them role="host"')
        nodes = tuple(
            (str(node), tuple((key, data[key]) for key in _NODE_ATTRIBUTES if is_ours and key in data))
            for node, data in graph.nodes(data=True)
        )
        return _UserGraph(link_list(self, records, hosts), nodes, tuple(ports))


def _with_unit(value: object, unit: str) -> object:
    return value if isinstance(value, str) else f"{value}{unit}"
