"""Bisection bandwidth."""

import networkx as nx

from topologies.layout import Layout


def bisection_rate(layout: Layout) -> int:
    """Returns the maximum flow from the first half of the hosts to the second, in bits per second."""
    half = len(layout.gpus) // 2
    sides = {host: "the first half" if n < half else "the second half" for n, host in enumerate(layout.gpus)}
    switches = {name for name in layout.switches if not layout.cabling.nodes[name].get("front_end")}
    flows: nx.Graph[str] = nx.Graph()
    flows.add_nodes_from(("the first half", "the second half"))
    for link in layout.links:
        if all(name in sides or name in switches for name in (link.node, link.peer)):
            a, b = sides.get(link.node, link.node), sides.get(link.peer, link.peer)
            flows.add_edge(a, b, capacity=link.rate + (flows[a][b]["capacity"] if flows.has_edge(a, b) else 0))
    return int(nx.maximum_flow_value(flows, "the first half", "the second half"))
