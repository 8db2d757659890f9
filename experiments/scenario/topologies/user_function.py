"""A fabric from a function in a user's file, which returns a networkx graph. docs/extending.md is the manual."""

import inspect
from typing import Any, Self

import networkx as nx
from pydantic import model_validator

from experiments.scenario.inputs import InputFiles
from experiments.scenario.registry import parse_like
from experiments.scenario.topologies.base import Shape, Topology
from experiments.scenario.topologies.graph import GraphTopology, table_of_graph
from experiments.support.errors import InputError, suggest
from experiments.support.user_code import describe, load_name, split_reference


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

    def _shape(self, graph: Any, where: str) -> Shape:
        if not isinstance(graph, nx.Graph) or graph.is_directed():
            raise InputError(f"{where} must return an undirected networkx graph, not {graph!r:.60}")
        table = table_of_graph(graph, f"{where} returned a graph")
        return GraphTopology.model_validate(table | self.model_dump(include={"rate", "delay"})).shape(where)
