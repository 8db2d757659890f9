from random import Random

import networkx as nx
import pytest

from topologies.built_in import from_links, leaf_spine, star
from topologies.graphs import as_graph
from topologies.layout import Layout
from topologies.routing.tables import route_tables
from topologies.routing.trees import aggregation_trees


def clos(planes=1):
    return Layout(leaf_spine(4, 2, 3, rate=100, uplink_rate=400, delay=1, planes=planes))


def test_counts_and_names():
    single, dual = clos(), clos(2)
    assert Layout(star(5, 100, 1)).switches == ["s0"]
    assert (len(single.hosts), len(single.switches), len(single.links)) == (12, 6, 12 + 8)
    assert (len(dual.hosts), len(dual.switches), len(dual.links)) == (12, 12, 2 * (12 + 8))
    assert [end.peer for end in dual.ends["h4"]] == ["leaf1", "leaf5"]
    assert [(end.peer, end.rate) for end in dual.ends["leaf5"]] == [
        ("h3", 100), ("h4", 100), ("h5", 100), ("spine2", 400), ("spine3", 400),
    ]  # fmt: skip


def test_no_link_joins_the_planes():
    layout = clos(2)
    planes = nx.connected_components(as_graph(layout.cabling).subgraph(layout.switches))
    assert sorted(map(sorted, planes)) == [
        ["leaf0", "leaf1", "leaf2", "leaf3", "spine0", "spine1"],
        ["leaf4", "leaf5", "leaf6", "leaf7", "spine2", "spine3"],
    ]


def test_routes_are_the_shortest_paths_that_avoid_hosts():
    layout = clos(2)
    switches = as_graph(layout.cabling).subgraph(layout.switches)
    for name, table in zip(layout.switches, route_tables(layout.neighbours), strict=True):
        for destination, ports in zip(layout.switches, table, strict=True):
            reachable = destination != name and "leaf" in destination and nx.has_path(switches, name, destination)
            expected = {path[1] for path in nx.all_shortest_paths(switches, name, destination)} if reachable else set()
            assert {layout.ends[name][port].peer for port in ports} == expected


def test_every_host_port_has_its_own_address():
    layout = clos(2)
    assert len({layout.address(end) for host in layout.hosts for end in layout.ends[host]}) == 24


def test_trees():
    layout = clos(2)
    assert [tree.root for tree in aggregation_trees(layout, ["h0", "h1"], 0)] == ["leaf0", "leaf4"]
    first, second = aggregation_trees(layout, ["h0", "h1", "h9"], 1)
    assert {node: end.peer for node, end in first.uplinks.items()} == {
        "h0": "leaf0", "h1": "leaf0", "h9": "leaf3", "leaf0": "spine1", "leaf3": "spine1",
    }  # fmt: skip
    assert second.root == "spine3"


@pytest.mark.mininet
def test_mininet_topo_has_the_same_nodes_and_ports():
    from topologies.mininet_topo import GraphTopo

    layout = clos(2)
    topo = GraphTopo(as_graph(layout.cabling))
    assert (topo.hosts(), topo.switches(), len(topo.links())) == (layout.hosts, layout.switches, 40)
    assert topo.port("h4", "leaf5") == (1, 1)


def shuffled_fabric(seed: int) -> Layout:
    """Returns a small fabric with parallel links in any order. It may be in several parts, or have odd cycles."""
    random = Random(seed)
    links = [(*random.sample(["s0", "s1", "s2", "s3", "s4", "s5", "s6"], 2), 100, 1) for _ in range(seed % 9)]
    return Layout(from_links(["h1", "h0"], [*links, ("s3", "h0", 100, 1), ("h1", "s5", 100, 1)]))


def test_links_and_sides_are_those_that_networkx_finds():
    layouts = list(map(shuffled_fabric, range(200)))
    for layout in layouts:
        graph = as_graph(layout.cabling)
        edges = [(a, link["ports"][a], b, link["ports"][b]) for a, b, link in graph.edges(data=True)]
        assert [end[:4] for end in layout.links] == edges
        colours = nx.bipartite.color(graph) if nx.is_bipartite(graph) else None
        sides = [[name for name in graph if colours[name] == colour] for colour in (1, 0)] if colours else []
        assert layout.bipartition() == sides
    assert {bool(layout.bipartition()) for layout in layouts} == {True, False}


def test_the_tables_of_any_fabric_lead_one_hop_nearer_to_a_switch_or_its_twin():
    for layout in map(shuffled_fabric, range(200)):
        graph = as_graph(layout.cabling).subgraph(layout.switches)
        s3, s5 = layout.switch_numbers["s3"], layout.switch_numbers["s5"]
        for twins, owners in (({}, ["s3"]), ({s3: s5}, ["s3", "s5"])):
            hops = nx.multi_source_dijkstra_path_length(graph, owners)
            for name, table in zip(layout.switches, route_tables(layout.neighbours, twins), strict=True):
                ends = [end for end in layout.ends[name] if end.peer in hops]
                assert table[s3] == [end.port for end in ends if hops[end.peer] == hops[name] - 1]
