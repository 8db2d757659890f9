"""Turns what a script gives to `load` into the plain values of a TOML file, so that the results can hold a copy."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from experiments.support.errors import InputError
from experiments.support.toml_files import MAX_DEPTH


def plain(value: Any, key: str = "", depth: int = 0) -> Any:
    """Returns a copy made of dicts, lists, text and numbers. A key whose value is None is left out."""
    if depth > MAX_DEPTH:
        raise InputError(f"{key[:80]}: is nested more than {MAX_DEPTH} levels deep")
    if value is None or type(value) in (str, int, float, bool):
        return value
    if (table := _topology_table(value, key)) is not None:
        return table
    if isinstance(value, Mapping):
        return {
            str(name): plain(item, f"{key}.{name}".removeprefix("."), depth + 1)
            for name, item in value.items()
            if item is not None
        }
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        raise InputError(f"{key}: {_advice_on_code(value, key)}")
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return plain(value.tolist(), key, depth + 1)
    if isinstance(value, str):
        return str.__str__(value)
    if hasattr(value, "columns"):
        raise InputError(f"{key}: give a DataFrame's rows, as in frame.values, or the name of a CSV file")
    if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):  # a set has no order
        items = [plain(item, key, depth + 1) for item in value]
        if None in items:
            raise InputError(f"{key}: a list cannot hold None")
        return items
    raise InputError(f"{key}: must be text, a number, a list or a dict, not {value!r:.60}")


def _advice_on_code(code: Any, key: str) -> str:
    name = getattr(code, "__name__", "Name")
    if _is_topology(key):
        return f"call it, as in {name}(), and give the Topo or the graph that it returns"
    return f'the results keep a copy of your code, so put it into a file, and name it as in "mine.py:{name}"'


def _is_topology(key: str) -> bool:
    return key.lower() in ("topology", "case.set.topology")


def _is_instance(value: object, module: str, name: str) -> bool:
    """Asks without importing the module, which whoever holds an instance has imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _topology_table(value: Any, key: str) -> dict[str, Any] | None:
    is_graph = _is_instance(value, "networkx", "Graph")
    if not is_graph and not _is_instance(value, "mininet.topo", "Topo"):
        return None
    if not _is_topology(key):
        raise InputError(
            f"{key}: a graph or a Topo can only be the whole `topology`. To compare several, give each a case, as in "
            '"case": [{"name": "ring", "set": {"topology": ring}}]'
        )
    if not is_graph:
        from experiments.scenario.topologies.mininet import table_of_topo

        return table_of_topo(value)
    if value.is_directed():
        raise InputError("topology: is a directed graph, and a link works both ways; use graph.to_undirected()")
    from experiments.scenario.topologies.graph import table_of_graph

    return table_of_graph(value, "topology: is a graph")
