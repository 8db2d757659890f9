import json

import pytest

from experiments.results import link_series
from experiments.results.groups import group_nodes
from support import fabric, flow, incast, star
from topologies import graphs

RATE = 10**11


def groups_of(graph):
    links = [pair for a, b in graph.edges() for pair in ((a, b), (b, a))]
    return [(each["tier"], each["pods"], each["nodes"]) for each in group_nodes(links, dict(graph.nodes(data="role")))]


def names(prefix, first, count):
    return [f"{prefix}{number}" for number in range(first, first + count)]


def test_a_fat_tree_has_k_pods_under_its_cores():
    tiers = enumerate([("h", 4), ("leaf", 2), ("spine", 2)])
    pods = [(tier, [pod, pod], names(prefix, pod * size, size)) for tier, (prefix, size) in tiers for pod in range(4)]
    assert groups_of(graphs.fat_tree(4, RATE, RATE, 1)) == [*pods, (3, [], names("core", 0, 4))]


def test_two_planes_share_their_pods():
    assert groups_of(graphs.leaf_spine(2, 1, 3, RATE, RATE, 1, planes=2)) == [
        (0, [0, 0], names("h", 0, 3)),
        (0, [1, 1], names("h", 3, 3)),
        (1, [0, 0], ["leaf0", "leaf2"]),
        (1, [1, 1], ["leaf1", "leaf3"]),
        (2, [], ["spine0", "spine1"]),
    ]


def test_a_dragonflys_pods_are_its_groups():
    switches = [nodes for tier, _, nodes in groups_of(graphs.dragonfly(5, 4, 1, 1, RATE, RATE, 1)) if tier == 1]
    assert switches == [names("s", 4 * group, 4) for group in range(5)]


def test_of_many_pods_neighbours_share_a_group():
    leaves = [(pods, nodes) for tier, pods, nodes in groups_of(graphs.leaf_spine(40, 2, 1, RATE, RATE, 1)) if tier == 1]
    assert leaves == [([first, first + 2], names("leaf", first, 3)) for first in range(0, 39, 3)] + [
        ([39, 39], ["leaf39"])
    ]


@pytest.mark.parametrize("fidelity", ["packet", "flow"])
def test_groups_json_has_the_mean_and_the_busiest_link(simulate, monkeypatch, fidelity):
    monkeypatch.setattr(link_series, "_MAX_LINKS", 2)
    document = fabric("leaf-spine", flow("h0", "h4", "4MB"), leaves=2, spines=2, hosts_per_leaf=4)
    content = json.loads((simulate(document | {"fidelity": fidelity}).folder / "series/groups.json").read_bytes())
    first = [group["nodes"][0] for group in content["groups"]]
    links = {(first[row["from"]], first[row["to"]]): row for row in content["links"]}
    # One flow at line rate takes one of four host links, and one of two uplinks.
    for pair, count in ((("h0", "leaf0"), 4), (("leaf0", "spine0"), 2), (("spine0", "leaf1"), 2), (("leaf1", "h4"), 4)):
        assert links[pair]["links"] == count
        assert len(links[pair]["load"]) == len(content["time_ns"]) - 1 == 32
        assert links[pair]["peak_load"][16] == pytest.approx(1000, rel=0.04)
        assert links[pair]["load"][16] == pytest.approx(1000 / count, rel=0.04)


@pytest.mark.parametrize(
    ("counter", "column", "tables"),
    [
        ("marks", "ecn_marks", {}),
        ("drops", "buffer_drops", {"pfc": {"priorities": []}, "switch": {"buffer": "200kB"}, "cc": {"name": "none"}}),
        ("trims", "trims", {"nic": {"transport": "uet"}, "switch": {"trim": True, "queue_limit": "40kB"}}),
    ],
)
# The larger switch's counters are read for every fourth sample.
@pytest.mark.parametrize("hosts", [pytest.param(4, marks=pytest.mark.slow), 70])
def test_the_steps_of_a_counter_add_up_to_its_total(simulate, hosts, counter, column, tables):
    result = simulate(star(hosts, incast("h3", "3MB", senders=["h0", "h1", "h2"]), **tables))
    assert result.summary["end_ns"] > 512_000  # so the samples have been thinned
    content = json.loads((result.folder / "series/links.json").read_bytes())
    steps, edges = content[counter], content["counter_time_ns"]
    assert (edges[0], edges[-1]) == (0, content["time_ns"][-1])
    assert {len(values) for values in steps.values()} == {len(edges) - 1} and len(edges) > 64
    totals = {row: port[column] for row, port in enumerate(result.ports) if port[column]}
    assert {int(row): sum(values) for row, values in steps.items()} == totals != {}
