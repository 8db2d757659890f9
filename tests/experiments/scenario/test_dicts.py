"""Scenarios that a script gives as dicts, with a Mininet Topo or a networkx graph as the topology."""

from copy import deepcopy
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from experiments import InputError, load, open_result, run
from support import allreduce, cli, flow, star, write_scenario
from topologies import graphs

TOPO = """
import setuptools
from mininet.topo import Topo

class Dumbbell(Topo):
    def build(self):
        left, right = self.addSwitch("s2"), self.addSwitch("s1")
        for number in range(4):
            self.addLink(self.addHost(f"h{number}"), left if number < 2 else right)
        self.addLink(left, right, bw=40_000, delay="2us")
"""
TRAFFIC = [flow("h0", "h2", "200kB"), flow("h1", "h3", "200kB")]


def dumbbell_topo():
    pytest.importorskip("mininet")
    exec(TOPO, names := {})
    return names["Dumbbell"]()


def line(*hosts, **link):
    graph = nx.Graph([(host, "s0") for host in hosts[::2]] + [(host, "s1") for host in hosts[1::2]])
    graph.add_edge("s0", "s1", **link)
    return graph


def ends(scenario):
    (_, plan), *_ = scenario.runs
    return plan.layout.hosts, plan.layout.switches, plan.layout.ends, plan.layout.cabling.nodes


def test_a_dict_is_read_as_its_file_would_be_and_stays_as_it_was():
    given = star(3, flow("h0", "h2", "1MB"), ECN={"Pmax": 0.5})
    before = deepcopy(given)
    assert load(given).document == load(write_scenario(given)).document
    assert given == before


def test_pythons_own_values_become_plain_ones():
    Path("flows.csv").write_text("src,dst,size\nh0,h1,1kB\n")
    traffic = ({"kind": "flows", "flows": Path("flows.csv")}, allreduce("ring", np.int64(64), ranks=("h0", "h1")))
    scenario = load({**star(2), "traffic": traffic, "stop_time": None}, vary={"ecn.pmax": np.linspace(0.5, 1, 2)})
    assert scenario.document["vary"] == {"ecn.pmax": [0.5, 1.0]}
    result = run(scenario, plots=False)
    Path("flows.csv").unlink()
    assert [row["status"] for row in result.runs] == ["complete"] * 2
    assert load(result.folder / "scenario.toml").document == scenario.document


def test_a_topo_gives_the_fabric_that_it_gives_from_a_file():
    topo = dumbbell_topo()
    Path("mine.py").write_text(TOPO)
    from_file = load({"topology": {"kind": "mininet", "topo": "mine.py:Dumbbell"}, "traffic": TRAFFIC})
    assert ends(load({"topology": topo, "traffic": TRAFFIC})) == ends(from_file)


@pytest.mark.parametrize(
    ("graph", "kind"),
    [
        (graphs.leaf_spine(4, 2, 4, 10**11, 10**11, 10**6, planes=2), {"kind": "dual-plane", "spines": 2}),
        (graphs.dual_tor(4, 2, 4, 10**11, 10**11, 10**6), {"kind": "dual-tor", "spines": 2}),
        (graphs.dragonfly(9, 4, 2, 2, 10**11, 10**11, 10**6), {"kind": "dragonfly"}),
    ],
    ids=["dual-plane", "dual-tor", "dragonfly"],
)
def test_the_graph_of_a_built_in_fabric_is_that_fabric(graph, kind):
    saved = load({"topology": graph, "traffic": TRAFFIC}).document
    assert ends(load(write_scenario(saved))) == ends(load({"topology": kind, "traffic": TRAFFIC}))


@pytest.mark.parametrize("fidelity", ["packet", "flow"])
def test_the_folder_reopens_and_reproduces(fidelity):
    graph = line("h0", "h2", "h1", "h3", rate=10**10)
    result = run(load({"topology": graph, "traffic": TRAFFIC, "fidelity": fidelity}), plots=False)
    # Both flows cross the link of 10 Gb/s, which needs 326 µs for their 98 frames.
    assert max(row["fct_ns"] for row in result.flows) == pytest.approx(330_000, rel=0.03)
    assert open_result("results/scenario").flows == result.flows
    assert cli("run", "results/scenario/scenario.toml", "--out=again", "--no-plots").returncode == 0
    assert open_result("again").flows == result.flows


def test_cases_compare_topologies_in_processes_of_their_own():
    cases = [
        {"name": "star"},
        {"name": "topo", "set": {"topology": dumbbell_topo()}},
        {"name": "graph", "set": {"topology": line("h0", "h2", "h1", "h3", rate="10Gbps")}},
    ]
    study = run(load(star(4, *TRAFFIC, case=cases), {"cc.name": "none"}), plots=False, jobs=2)
    assert [min(port["rate_bps"] for port in each.ports) for each in study.results] == [100e9, 40e9, 10e9]
    assert load(study.folder / "scenario.toml").document == study.scenario


def test_a_graph_replaces_a_files_fabric_and_takes_its_rate():
    scenario = load("single-flow", {"topology": line("h0", "h1"), "topology.rate": "25Gbps"})
    assert [end.rate for end in scenario.runs[0][1].layout.ends["s0"]] == [25e9, 25e9]


NODES = [{"name": "h0", "role": "host"}, {"name": "h1", "role": "host"}]


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        (line("h0", "h1"), "load takes a file, a built-in name or a dict"),
        ({}, "topology: is required"),
        ({"topology": line}, r"topology: call it, as in line\(\)"),
        ({"topology": nx.DiGraph(line("h0", "h1"))}, "topology: is a directed graph"),
        ({"topology": nx.path_graph(3)}, "topology: is a graph with no host"),
        ({"topology": line("h0", "h1", bw=10)}, "a link has `bw`, which would be ignored"),
        ({"topology": line("h0", "h1", rate="fast")}, "topology, the link from s0 to s1: rate: "),
        ({"topology": line("h0", "h1", "a b")}, "'a b' is no node name"),
        ({"topology": {"kind": "graph", "nodes": NODES, "edges": [["h0", "h2"]]}}, "both ends must be in"),
        ({"topology": {"kind": "graph", "nodes": NODES * 2, "edges": [["h0", "h1"]]}}, "two nodes have one name"),
        ({"topology": {"kind": "graph", "nodes": [{"name": "h0"}], "edges": [["h0", "h1"]]}}, "nodes.0: needs a name"),
        (star(2, vary={"topology": [line("h0", "h1")]}), "vary.topology: .* give each a case"),
        (star(2, cc={"name": int}), 'cc.name: .* put it into a file, and name it as in "mine.py:int"'),
        (star(2, allreduce("ring", 64, ranks={"h0", "h1"})), "traffic.ranks: must be text, a number, a list or"),
        (star(2, ecn={"pmx": 1}), "^ecn.pmx: unknown key"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_dicts(scenario, cause):
    with pytest.raises(InputError, match=cause):
        load(scenario)


def test_entries_that_are_alike_share_their_settings():
    """Each of those asks all the others for their frame sizes, so a thousand would take minutes to load."""
    entries = [flow("h0", "h1", 1, qps=1 + number % 2) for number in range(50)]
    settings = load(star(2, *entries)).runs[0][1].settings
    assert [own.nic.qps for own in settings.in_use] == [1, 2]
    assert [settings.for_traffic(name).nic.qps for name in ("flow", "flow-2", "flow-49")] == [1, 2, 1]
