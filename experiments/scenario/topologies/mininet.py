"""Reads the fabric from a user's Mininet `Topo`."""

import re
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Self

from experiments.scenario.inputs import InputFiles
from experiments.scenario.topologies.base import Shape, Topology
from experiments.scenario.topologies.links import LINK_COLUMNS, link_list
from experiments.support.errors import FabriclabWarning, InputError, suggest
from experiments.support.text_tables import inline_records
from experiments.support.user_code import describe, run_file, split_reference

_MODELLED_OPTIONS = {"node1", "node2", "port1", "port2", "bw", "delay", "cls", "intfName1", "intfName2", "use_htb"}


class MininetTopo(Topology):
    kind: Literal["mininet"]
    topo: str

    def resolve(self, files: InputFiles, seed: int) -> tuple[Self, Shape]:
        if (reference := split_reference(self.topo)) is None:
            raise InputError(f'topology.topo: write "FILE.py:NAME", as in "my_topo.py:MyTopo", not {self.topo!r}')
        topo = _build(files.find("topology.topo", reference[0]), reference[1])
        return self, link_list(
            self, inline_records("topology.links", _rows(topo, "topology.topo"), LINK_COLUMNS), topo.hosts()
        )


def table_of_topo(topo: Any) -> dict[str, Any]:
    """Returns the `[topology]` table of a Topo that a script has built. It gives the same fabric as one in a file."""
    rows, hosts = _rows(topo, "topology"), dict.fromkeys(topo.hosts())
    names = dict.fromkeys([*hosts, *(name for row in rows for name in row[:2])])
    nodes = [{"name": name, "role": "host" if name in hosts else "switch"} for name in names]
    return {"kind": "graph", "nodes": nodes, "edges": rows}


def _rows(topo: Any, key: str) -> list[list[object]]:
    links = [options for _, _, options in topo.links(sort=True, withInfo=True)]
    linked = {link[end] for link in links for end in ("node1", "node2")}
    if lonely := [name for name in topo.nodes() if name not in linked]:
        raise InputError(f"{key}: {lonely[0]} is on no link")
    if not topo.hosts():
        raise InputError(f"{key}: the Topo has no hosts")
    ignored = {option for link in links for option in link.keys() - _MODELLED_OPTIONS}
    ignored |= {option for host in topo.hosts() for option in topo.nodeInfo(host)}
    if ignored:
        message = f"{key}: the options {', '.join(sorted(ignored))} have no effect here; bw and delay do"
        warnings.warn(message, FabriclabWarning, stacklevel=2)
    return [[link["node1"], link["node2"], _rate(link), _delay(link)] for link in links]


def _rate(link: dict[str, Any]) -> str:
    return "" if link.get("bw") is None else f"{link['bw']}Mbps"


def _delay(link: dict[str, Any]) -> str:
    """Returns a link's delay with its unit. As in tc, a bare number is in microseconds."""
    return "" if link.get("delay") is None else re.sub(r"(?<=\d)$", "us", str(link["delay"]))


def _build(path: Path, call: str) -> Any:
    """Builds the Topo. `call` is a class, or a key of the file's `topos`, with arguments as `mn --topo` takes them."""
    if find_spec("mininet") is None:
        raise InputError("topology.topo: needs the Python package mininet; install it with `pip install mininet`")
    import setuptools  # noqa: F401 (provides the distutils that Mininet imports)
    from mininet.topo import Topo
    from mininet.util import splitArgs

    name, arguments, keywords = splitArgs(call)
    names = run_file("topology.topo", path)
    try:
        known = {key: each for key, each in names.items() if isinstance(each, type) and issubclass(each, Topo)}
        known = {key: each for key, each in known.items() if each is not Topo} | names.get("topos", {})
        topo = known[name](*arguments, **keywords) if name in known else None
    except (Exception, SystemExit) as error:
        raise InputError(f"topology.topo: {describe(error, [path])}") from None
    if name not in known:
        raise InputError(f'topology.topo: {path} has no Topo class or key of `topos` "{name}"; {suggest(name, known)}')
    if not isinstance(topo, Topo):
        raise InputError(f"topology.topo: {name} must give a Mininet Topo, and gave {topo!r}")
    return topo
