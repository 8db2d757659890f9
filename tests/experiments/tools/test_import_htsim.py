import re
from collections import Counter
from pathlib import Path

import networkx as nx
import pytest

from experiments import InputError, load, run
from experiments.tools.importers import base, htsim
from support import DETERMINISTIC_FILES, cli, shared, star, write_scenario
from topologies import graphs


def tier(number, down, up=None, **more):
    keys = {"Downlink_speed_Gbps": 100, "Downlink_Latency_ns": 1000, "Radix_Down": down, "Radix_Up": up} | more
    return f"Tier {number}\n" + "".join(f"{key} {value}\n" for key, value in keys.items() if value is not None)


TWO_TIERS = "Nodes 8\nTiers 2\nPodsize 8\n" + tier(0, 4, 4) + tier(1, 2)
FLOW = "Nodes 8\nConnections 1\n0->1 id 1 start 0 size 10000\n"
# Ten frames of 1,064 B, one more at the switch, two ACKs of 64 B, and four links.
ALONE_NS = (11 * 1064 + 2 * 64) * 0.08 + 4000


def imported(topology=TWO_TIERS, matrix=FLOW):
    Path("a.topo").write_text(topology)
    Path("a.cm").write_text(matrix)
    base.save(htsim.convert([Path("a.topo"), Path("a.cm")], 1000), Path("a.toml"), force=False)
    return load("a.toml")


def flows(**files):
    return {row["src"]: row for row in run(imported(**files), plots=False).flows}


def test_the_command_lists_what_it_assumed_and_ignored():
    imported(TWO_TIERS + "Queue_Down 9000\n", FLOW.replace("id 1", "prio 3"))
    done = cli("import", "htsim", "a.topo", "a.cm", "--mtu=1000", "--out=b.toml")
    for note in ("8 hosts, 16 links, 1 flows", "assumed: -mtu 1000", "line 13: queue_down 9000", "ignored: prio"):
        assert note in done.stdout
    assert run(load("b.toml"), plots=False).flows[0]["fct_ns"] == pytest.approx(ALONE_NS)


def test_three_tiers_make_a_fat_tree():
    topology = "Nodes 16\nTiers 3\nPodsize 4\n" + tier(0, 2, 2) + tier(1, 2, 2) + tier(2, 4)
    graph = graphs.as_graph(imported(topology, FLOW.replace("Nodes 8", "Nodes 16")).runs[0][1].layout.cabling)
    assert nx.vf2pp_is_isomorphic(graph, graphs.fat_tree(4, 1, 1, 1))


def test_bundles_and_a_latency_for_each_tier():
    topology = "Nodes 8\nTiers 2\nPodsize 8\n"
    topology += tier(0, 4, 4, Switch_Latency_ns=100) + tier(1, 4, Bundle=2, Switch_Latency_ns=301)
    links = Counter((link.node, link.peer) for link in imported(topology).runs[0][1].layout.links)
    assert links["leaf1", "spine1"] == 2
    across = flows(topology=topology, matrix=FLOW.replace("0->1", "0->7"))["h0"]["fct_ns"]
    assert across == pytest.approx((13 * 1064 + 4 * 64) * 0.08 + 8000 + 2 * (100 + 301 + 100))


@pytest.mark.parametrize(
    ("kind", "first", "second"), [("barrier count 2", "h2", "h2"), ("multishot", "h0", "h2"), ("oneshot", "h0", "h0")]
)
def test_triggers_start_flows_at_the_instant_of_the_signal(kind, first, second):
    done = flows(
        matrix=f"""Nodes 8\nConnections 4\nTriggers 1
0->1 id 1 start 0 size 10000 send_done_trigger 9
2->3 id 2 start 5000000 size 10000 send_done_trigger 9
4->5 id 3 trigger 9 size 10000
6->7 id 4 trigger 9 size 10000
trigger id 9 {kind}"""
    )
    ends = {"h0": ALONE_NS, "h2": 5000 + ALONE_NS}
    assert [done["h4"]["start_ns"], done["h6"]["start_ns"]] == pytest.approx([ends[first], ends[second]])


@pytest.mark.mininet
def test_a_ring_of_signals_is_the_same_on_both_back_ends():
    rows = [
        [
            f"h{rank}",
            f"h{(rank + 1) % 3}",
            9000,
            0,
            26,
            f"{step + 1}/{(rank + 1) % 3}",
            f"{step}/{rank}" if step else "",
        ]
        for step in range(4)
        for rank in range(3)
    ]
    scenario = load(write_scenario(star(3, {"kind": "flows", "flows": rows})))
    sim, mininet = (run(scenario, backend, backend, plots=False) for backend in ("sim", "mininet"))
    assert sim.summary["end_ns"] == pytest.approx(sum(row["fct_ns"] for row in sim.flows if row["src"] == "h0"))
    for name in DETERMINISTIC_FILES:
        assert (sim.folder / name).read_bytes() == (mininet.folder / name).read_bytes()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"topology": FLOW}, "is this the .topo file"),
        ({"matrix": TWO_TIERS}, "is this the .cm file"),
        ({"topology": TWO_TIERS.replace("Radix_Down 4", "Radix_Down 3")}, "leaves in a pod would be 8/3"),
        ({"topology": TWO_TIERS.replace("Radix_Down 2", "Radix_Down 4")}, "tier 1 has Radix_Down 4, and needs 2"),
        ({"topology": TWO_TIERS.replace("Gbps 100", "Gbps fast")}, "line 5: downlink_speed_gbps needs one whole"),
        ({"topology": TWO_TIERS.replace("Radix_Up 4", "Radix_Up 2")}, "400 Gb/s down and 200 up, and Oversubscribed 1"),
        ({"matrix": FLOW.replace("Nodes 8", "Nodes 9")}, "is for 9 nodes"),
        ({"matrix": FLOW.replace("Connections 1", "Connections 2")}, "declares 2 connections, and has 1"),
        ({"matrix": FLOW.replace("0->1", "0->8")}, "line 3: a flow joins two different hosts"),
        ({"matrix": FLOW.replace("size", "sise")}, 'did you mean "size"'),
        ({"matrix": FLOW.replace("start 0 size 10000", "")}, "line 3: a flow needs a size, and a start or a trigger"),
        (
            {"topology": TWO_TIERS.replace("Downlink_Latency_ns 1000", "").replace("Radix_Up 4", "")},
            "line 4: tier 0 needs a downlink_latency_ns and a radix_up above zero; a.topo, line 9: tier 1 needs",
        ),
        ({"matrix": FLOW.replace("start 0", "trigger 4")}, "trigger 4 has no line"),
        (
            {"matrix": "Triggers 1\n" + FLOW.replace("start 0", "trigger 4") + "trigger id 4 oneshot"},
            "a.cm, line 4: would never start",
        ),
    ],
)
def test_bad_files(files, message):
    with pytest.raises(InputError, match=message):
        imported(**files)


def test_an_endless_flow_sends_until_the_end():
    imported(matrix=FLOW.replace("10000", "0"))
    assert "a.cm, line 3: size 0 is an endless flow, so the run stops after 1ms" in Path("a.toml").read_text()
    done = cli("import", "htsim", "a.topo", "a.cm", "--mtu=1000", "--end=100us", "--out=b.toml")
    summary = run(load("b.toml"), plots=False).summary
    assert (done.stderr, summary["status"], summary["unfinished_flows"]) == ("", "complete", 1)
    # A frame takes 85.12 ns. The n-th arrives after n + 1 frames and two links.
    assert summary["delivered_bytes"] == 1000 * (int((100_000 - 2000) / 85.12) - 1)


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"topology": TWO_TIERS + "Queue_Up 9000"}, "a.topo: these keys are not applied, so the result may differ"),
        ({"topology": TWO_TIERS.replace("ns 1000", "ns 1000000")}, "a.topo, line 4: a delay of 1ms is implausible"),
        ({"matrix": FLOW.replace("start 0", "start 2.5")}, "a.cm, line 3: start is read as picoseconds"),
        ({"matrix": FLOW + "Failures 1\nfailure switch_type AGG switch_id 0 link_id 0"}, "a.cm, line 5: failures are"),
    ],
)
def test_what_may_change_the_result_draws_a_warning(files, warning):
    imported(**files)
    assert f"# warning: {warning}" in Path("a.toml").read_text()


def test_a_topology_alone_gets_an_allreduce():
    imported()
    document = htsim.convert([Path("a.topo")], 1000).document
    assert (len(document["topology"]["links"]), document["traffic"][0]["kind"]) == (16, "allreduce")


def test_the_128_host_case_sends_each_packet_and_ack_once():
    folder = shared("reference/htsim")
    scenario = imported((folder / "leafspine_128.topo").read_text(), (folder / "perm_128_2MB.cm").read_text())
    counters = run(scenario, plots=False).summary["counters"]
    pairs = re.findall(r"(\d+)->(\d+)", Path("a.cm").read_text())
    links = sum(2 if int(src) // 16 == int(dst) // 16 else 4 for src, dst in pairs)
    assert counters["packet_hops"] == links * 2000 * 2  # packets, and their ACKs
    assert counters["drops"] == counters["cnps"] == 0
