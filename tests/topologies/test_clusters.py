from collections import Counter
from itertools import combinations

import networkx as nx
import pytest

from experiments import InputError, load
from experiments.scenario.topologies.built_in import Rail
from topologies import built_in
from topologies.bisection import bisection_rate
from topologies.layout import Layout
from topologies.routing.by_destination import assign_routes
from topologies.routing.dragonfly import paths_to
from topologies.routing.tables import route_tables

G = 10**9


def counts(layout):
    return len(layout.hosts), len(layout.switches), len(layout.links), bisection_rate(layout)


@pytest.mark.parametrize("k", [2, 4, 6, 8])
def test_fat_tree(k):
    layout = Layout(built_in.fat_tree(k, G, G, 0))
    assert counts(layout) == (k**3 // 4, 5 * k**2 // 4, 3 * k**3 // 4, k**3 // 8 * G)
    assert {len(layout.ends[switch]) for switch in layout.switches} == {k}


@pytest.mark.parametrize(("groups", "a", "p", "h"), [(10, 3, 4, 3), (4, 3, 4, 2), (6, 4, 4, 2), (2, 1, 3, 1)])
def test_dragonfly(groups, a, p, h):
    layout = Layout(built_in.dragonfly(groups, a, p, h, G, G, 0))
    each_pair = a * h // (groups - 1)
    links = groups * a * p + groups * a * (a - 1) // 2 + each_pair * groups * (groups - 1) // 2
    assert counts(layout) == (groups * a * p, groups * a, links, each_pair * groups**2 // 4 * G)
    joined = Counter(
        (layout.groups[switch], layout.groups[peer])
        for switch, peers in enumerate(layout.neighbours)
        for peer in peers
        if peer >= 0
    )
    assert {joined[pair] for pair in combinations(range(groups), 2)} == {each_pair}
    assert max(len(layout.ends[switch]) for switch in layout.switches) <= p + a - 1 + h


@pytest.mark.parametrize("planes", [1, 2])
def test_rail(planes):
    layout = Layout(built_in.rail(8, 4, 4, 3, G, G, 0, planes))
    assert counts(layout) == (32, planes * (8 + 3), planes * (32 + 8 * 3), planes * 4 * 3 * G)
    assert [end.peer for end in layout.ends["leaf1"][:4]] == ["h1", "h5", "h9", "h13"]
    assert len(set(layout.plane_of.values())) == planes


@pytest.mark.parametrize(
    ("name", "expected", "domains"),
    [
        ("dgx-4pod", (8, 2 * (4 + 2), 8 * 4 + 2 * 4 * 2 * 2, 4 * 4 * 400 * G), []),
        ("nvl72", (72, 4 + 18, 72 + 4 * 18, 36 * 400 * G), [72]),
        ("selene", (2240, 14 * 8 + 8 * 20 + 56, 3 * 2240, 1120 * 200 * G), [8] * 280),
        ("eos", (4608, 18 * 8 + 5 * 32 + 128, 2 * 4608 + 5 * 32 * 32, 2304 * 400 * G), [8] * 576),
    ],
)
def test_built_in_clusters(name, expected, domains):
    plan = load(name).runs[0][1]
    assert counts(plan.layout) == expected
    assert [len(gpus) for gpus in plan.settings.nvlink_domains(plan.layout).values()] == domains


@pytest.mark.parametrize(("name", "ports"), [("selene", 40), ("eos", 64)])
def test_no_switch_of_a_built_in_cluster_has_more_ports_than_the_real_ones(name, ports):
    assert max(map(len, load(name).runs[0][1].layout.ends.values())) == ports


def test_three_tiers_have_the_counts_of_a_dgx_superpod():
    """NVIDIA's reference architecture has 128 leaves, 128 spines, 64 cores and 4,096 cables a tier for 16 units."""
    shape = {"topology.servers": 512, "topology.cores": 64, "topology.core_links": 2}
    layout = load("eos", shape).runs[0][1].layout
    tier = {name: name.rstrip("0123456789") for name in layout.ends}
    assert Counter(map(tier.get, layout.switches)) == {"leaf": 128, "spine": 128, "core": 64}
    assert set(Counter((tier[link.node], tier[link.peer]) for link in layout.links).values()) == {4096}
    assert {len(layout.ends[name]) for name in layout.switches} == {64}


@pytest.mark.parametrize("by_rail", [False, True])
@pytest.mark.parametrize(("servers", "cores", "planes"), [(8, 4, 1), (7, 3, 2), (3, 1, 1), (10, 6, 2)])
def test_three_tiers_join_all_hosts_and_know_their_size_beforehand(servers, cores, planes, by_rail):
    keys = {"servers": servers, "cores": cores, "planes": planes, "spines_by_rail": by_rail, "core_links": 2}
    table = Rail.model_validate({"kind": "rail", "rails": 2, "servers_per_leaf": 2, "servers_per_pod": 4} | keys)
    layout = Layout(table.cabling())
    largest = max(len(layout.ends[name]) for name in layout.switches)
    assert table.extent() == (2 * servers, len(layout.switches), len(layout.links), largest)
    assert len(layout.common_planes(layout.hosts)) == planes


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cores": 0, "spine_links": 1}, "spines_by_rail: has no effect without a third tier"),
        ({"servers_per_pod": 48}, "must be a multiple of servers_per_leaf, 32"),
        ({"servers": 16_385}, "at most 131072 hosts"),
    ],
)
def test_a_third_tier_that_does_not_fit_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load("eos", {"topology": keys})


def test_dgx_4pod_link_by_link():
    layout = load("dgx-4pod").runs[0][1].layout
    assert Counter((end.peer, end.rate) for end in layout.ends["h3"]) == {("leaf1", 400 * G): 2, ("leaf5", 400 * G): 2}
    assert [end.rate for end in layout.between("leaf5", "spine3")] == [1600 * G] * 2


@pytest.mark.parametrize("shape", [(9, 4, 1, 2), (4, 3, 1, 2), (3, 2, 1, 1)])
def test_no_dragonfly_route_or_detour_closes_a_cycle_of_lanes(shape):
    """Dally and Seitz: routing is free of deadlock if the channels' dependencies have no cycle."""
    layout = Layout(built_in.dragonfly(*shape, G, G, 0))
    groups, waits_for = layout.groups, nx.DiGraph()

    def follow(ways, destination, switch, after_local, lane, channel):
        assert lane <= 2
        if switch == destination:
            return
        own = ways[switch][after_local]
        assert own.ports
        for port in own.ports + [port for port, _ in own.detours if lane == 0]:
            peer = layout.neighbours[switch][port]
            waits_for.add_edge(channel, (switch, port, lane))
            local = groups[peer] == groups[switch]
            follow(ways, destination, peer, local, lane + (not local), (switch, port, lane))

    for destination in range(len(groups)):
        ways = paths_to(destination, layout.neighbours, groups)
        for source in range(len(groups)):
            follow(ways, destination, source, False, 0, "host")
            assert source == destination or ways[source][0].links <= 3
    assert nx.is_directed_acyclic_graph(waits_for)
    assert not nx.is_directed_acyclic_graph(nx.DiGraph((a[:2], b[:2]) for a, b in waits_for.edges if a != "host")), (
        "one lane would not do"
    )


def test_routes_by_destination_are_even_and_the_alternates_disjoint():
    layout = Layout(built_in.fat_tree(4, G, G, 0))
    neighbours = layout.neighbours
    tables, host_ports = route_tables(neighbours), [[0, 1]] * 8 + [[]] * 12
    primary = assign_routes(tables, neighbours, host_ports)
    alternate = assign_routes(tables, neighbours, host_ports, primary)

    def path(table, switch, leaf, port):
        while switch != leaf:
            yield switch, (switch := neighbours[switch][table[switch][leaf][port]])

    pairs = [(source, leaf, port) for source in range(8) for leaf in range(8) for port in (0, 1)]
    use = Counter(link for pair in pairs for link in path(primary, *pair))
    # A leaf's 14 destinations on two uplinks; and a pod's 2 leaves x 12 destinations on four.
    assert {use[link] for link in use if max(link) < 16} == {7}
    assert {use[link] for link in use if max(link) >= 16} == {6}
    assert all(set(path(primary, *pair)).isdisjoint(path(alternate, *pair)) for pair in pairs)
