"""The built-in fabrics as networkx graphs. `topologies.built_in` has each function's arguments.

A graph is a `MultiGraph`. A node's `role` is "host" or "switch". An edge has `rate` (bits per second),
`delay` (picoseconds) and `ports`, which maps each end's name to its port number.

A switch may have `twin_of`, another whose addresses it shares, or its dragonfly `group`. Storage nodes are hosts
with `storage` set, and the switches of a front-end network have `front_end`.
"""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeAlias

import networkx as nx

from topologies import built_in
from topologies.cabling import Cabling

if TYPE_CHECKING:
    Graph: TypeAlias = nx.MultiGraph[str]
else:
    Graph = nx.MultiGraph

_Arguments = ParamSpec("_Arguments")


def as_graph(cabling: Cabling) -> Graph:
    graph = Graph()
    graph.add_nodes_from(cabling.nodes.items())
    for a, a_port, b, b_port, rate, delay in cabling.links:
        graph.add_edge(a, b, rate=rate, delay=delay, ports={a: a_port, b: b_port})
    if cabling.rails is not None:
        graph.graph["rails"] = cabling.rails
    return graph


def _giving_a_graph(build: Callable[_Arguments, Cabling]) -> Callable[_Arguments, Graph]:
    @wraps(build)
    def build_graph(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Graph:
        return as_graph(build(*arguments, **keywords))

    return build_graph


star = _giving_a_graph(built_in.star)
leaf_spine = _giving_a_graph(built_in.leaf_spine)
rail = _giving_a_graph(built_in.rail)
dual_tor = _giving_a_graph(built_in.dual_tor)
fat_tree = _giving_a_graph(built_in.fat_tree)
dragonfly = _giving_a_graph(built_in.dragonfly)
from_links = _giving_a_graph(built_in.from_links)
