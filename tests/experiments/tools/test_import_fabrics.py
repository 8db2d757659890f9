import csv
import json
import re
from pathlib import Path
from random import Random

import pytest

from experiments import InputError, load, run
from experiments.tools.importers import base, cabling, dot, ibnetdiscover, simai
from experiments.tools.importers.into import read_base_scenario
from support import allreduce, cli, flow, loss, shared, star, write_scenario

INFINIBAND = """#
# Topology file
#
vendid=0x2c9
switchguid=0xa0(a0)
Switch	41 "S-00000000000000a0"		# "MF0;leaf-1:MQM8700/U1" enhanced port 0 lid 1 lmc 0
[1]	"H-0000000000000010"[1](11) 		# "gpu10 HCA-1" lid 3 4xHDR
[2]	"H-0000000000000020"[1](21) 		# "localhost" lid 4 2xHDR
[39]	"S-00000000000000b0"[39]		# "$(reboot); x" lid 2 4xEDR
[40]	"S-00000000000000b0"[40]		# "$(reboot); x" lid 2 4xFDR10 s=4 w=2 v=4
[41]	"H-00000000000000a8"[1](a8) 		# "Mellanox Technologies Aggregation Node" lid 9 4xHDR

Switch	41 "S-00000000000000b0"		# "$(reboot); x" base port 0 lid 2 lmc 0
[1]	"H-0000000000000010"[2](12) 		# "gpu10 HCA-1" lid 5 4xQDR
[2]	"H-0000000000000030"[1](31) 		# "localhost" lid 6 4xNDR
[39]	"S-00000000000000a0"[39]		# "MF0;leaf-1:MQM8700/U1" lid 1 4xEDR
[40]	"S-00000000000000a0"[40]		# "MF0;leaf-1:MQM8700/U1" lid 1 4xFDR10

Ca	2 "H-0000000000000010"		# "gpu10 HCA-1"
[1](11) 	"S-00000000000000a0"[1]		# lid 3 lmc 0 "MF0;leaf-1:MQM8700/U1" lid 1 4xHDR
[2](12) 	"S-00000000000000b0"[1]		# lid 5 lmc 0 "$(reboot); x" lid 2 4xQDR
Ca	1 "H-0000000000000020"		# "localhost"
[1](21) 	"S-00000000000000a0"[2]		# lid 4 lmc 0 "MF0;leaf-1:MQM8700/U1" lid 1 2xHDR
Ca	1 "H-0000000000000030"		# "localhost"
[1](31) 	"S-00000000000000b0"[2]		# lid 6 lmc 0 "$(reboot); x" lid 2 4xNDR
"""
PORTS = """CA 5  2 0x0000000000000012 4x QDR - SW 2  1 0x00000000000000b0 ( 'gpu10 HCA-1' - '$(reboot); x' )
CA     3  1 0x0000000000000011 4x HDR - SW     1  1 0x00000000000000a0 ( 'gpu10 HCA-1' - 'MF0;leaf-1:MQM8700/U1' )
SW     1  2 0x00000000000000a0 2x HDR - CA     4  1 0x0000000000000021 ( 'MF0;leaf-1:MQM8700/U1' - 'localhost' )
SW     1  3 0x00000000000000a0 4x ???                                    'MF0;leaf-1:MQM8700/U1'
SW     1 40 0x00000000000000a0 4x FDR10 - SW     2 40 0x00000000000000b0 ( 'MF0;leaf-1:MQM8700/U1' - '$(reboot); x' )
SW     1 39 0x00000000000000a0 4x EDR - SW     2 39 0x00000000000000b0 ( 'MF0;leaf-1:MQM8700/U1' - '$(reboot); x' )
SW     2 39 0x00000000000000b0 4x EDR - SW     1 39 0x00000000000000a0 ( '$(reboot); x' - 'MF0;leaf-1:MQM8700/U1' )
SW     2  2 0x00000000000000b0 4x NDR - CA     6  1 0x0000000000000031 ( '$(reboot); x' - 'localhost' )
"""
SIMAI = """8 2 2 2 9 A100
4 5 6 7
0 4 2400Gbps 0.000025ms 0
2 4 2400Gbps 0.000025ms 0
1 5 2400Gbps 0.000025ms 0
3 5 2400Gbps 0.000025ms 0
0 6 200Gbps 0.001ms 0
1 6 200Gbps 0.001ms 0
2 7 200Gbps 0.001ms 0
3 7 100Gbps 0.002ms 0
6 7 400Gbps 0.001ms 0
"""
PLAN = """/* Rack 4 { */
graph "dc1" {
  graph [hostidtype="hostname"]
  "leaf-1" [function="leaf" os="cumulus-vx-5.10.1" memory="768"]
  "oob-mgmt-switch" [function="oob-switch"]
  subgraph servers { node [function="server"]; "gpu10"; "gpu2" }
  "leaf-1":"swp1" -- "gpu10":"eth1" [speed="200G" left_mac="44:38:39:00:00:01"]
  "leaf-1":"swp2" -- "gpu2":"eth1"
  "leaf-1":"swp49" -- "tor b":"swp49" [speed=400000 delay="2us"]  // a peer link
  "tor b":"swp49" -- "leaf-1":"swp49"
  "tor b":"swp1" -- alice:eth1; "tor b":"swp2" -- gpu2:eth2
  "leaf-1":"eth0" -- "oob-mgmt-switch":"swp1"
  "gpu2":"eth0" -- "oob-mgmt-switch":"swp2"
  "leaf-1":"swp9" -- "unconnected"
  "gpu2":"eth3" -- "gpu10":"eth3"
}
"""
FILES = {ibnetdiscover: INFINIBAND, simai: SIMAI, dot: PLAN}


def imported(reader, text, into=None):
    Path("in.txt").write_bytes(text.encode())
    out = Path("out.toml")
    result = cabling.convert(reader.read(Path("in.txt")), into and read_base_scenario(into, out))
    base.save(result, out, force=True)
    return result


def links(result):
    return [link[:3] for link in result.document["topology"]["links"]]


def assert_carries_all_reduces(overrides=None):
    for algorithm in ("ring", "sharp"):
        entry = {"traffic.allreduce.algorithm": algorithm, "traffic.allreduce.size": 40_000}
        result = run(load("out.toml", entry | (overrides or {})), plots=False, force=True)
        (row,) = result.collectives
        assert (result.summary["status"], row["algorithm"], row["wrong"]) == ("complete", algorithm, 0)


@pytest.mark.parametrize("text", [INFINIBAND, PORTS], ids=["topology", "ports"])
def test_both_forms_of_ibnetdiscover(text):
    result = imported(ibnetdiscover, text)
    assert links(result) == [
        ["reboot_x", "gpu10_HCA-1", "32Gbps"],
        ["reboot_x", "localhost-31", "400Gbps"],
        ["reboot_x", "leaf-1", "100Gbps"],
        ["reboot_x", "leaf-1", "40Gbps"],
        ["leaf-1", "gpu10_HCA-1", "200Gbps"],
        ["leaf-1", "localhost-21", "100Gbps"],
    ]
    assert ["reboot_x", "$(reboot); x"] in list(csv.reader(Path("out-names.csv").read_text().splitlines()))
    assert result.document["link"] == {"layer": "infiniband"}
    assert_carries_all_reduces()


def test_simais_nvswitches_become_servers():
    result = imported(simai, SIMAI)
    assert result.document["server"] == {"gpus": 2, "nvlink_rate": "2.4Tbps", "nvlink_delay": "25ns"}
    assert result.document["topology"]["hosts"] == ["h0", "h2", "h1", "h3"]
    assert result.document["topology"]["links"][3:] == [["h3", "s7", "100Gbps", "2us"], ["s6", "s7", "400Gbps", "1us"]]
    assert_carries_all_reduces()
    lossy = imported(simai, SIMAI.replace("400Gbps 0.001ms 0", "400Gbps 0.001ms 0.01"))
    assert lossy.document["fault"] == [{"kind": "loss", "link": ["s6", "s7", 0], "probability": 0.01}]


def test_a_cabling_plan():
    result = imported(dot, PLAN)
    assert result.document["topology"]["hosts"] == ["alice", "gpu2", "gpu10"]
    assert links(result) == [
        ["leaf-1", "gpu10", "200Gbps"],
        ["leaf-1", "gpu2", ""],
        ["leaf-1", "tor_b", "400Gbps"],
        ["tor_b", "alice", ""],
        ["tor_b", "gpu2", ""],
        ["gpu2", "gpu10", ""],
    ]
    notes = "\n".join(result.notes())
    for note in ("3 links for management", "1 links that are listed a second", "left_mac, memory"):
        assert note in notes
    assert "no rate for 4 links; they have topology.rate, 100Gbps" in notes
    assert_carries_all_reduces()


def test_a_fake_node_only_holds_loose_cables():
    plan = 'graph { stub [function="fake"]; "sw1":"swp1"; a -- sw1 -- b; sw1:swp3 -- stub:eth1; sw1:swp4 -- stub:eth2 }'
    result = imported(dot, plan)
    assert (result.document["topology"]["hosts"], len(links(result)), result.warnings) == (["a", "b"], 2, [])


BACK_TO_BACK = """Ca 1 "H-10" # "a"
[1](11) "H-20"[1](21) # lid 1 lmc 0 "b" lid 2 4xHDR
Ca 1 "H-20" # "b"
[1](21) "H-10"[1](11) # lid 2 lmc 0 "a" lid 1 4xHDR
"""


@pytest.mark.parametrize(
    ("reader", "text"),
    [
        (dot, 'graph { a:eth1 -- b:eth1 [speed="200G"] }'),
        (ibnetdiscover, BACK_TO_BACK),
        (simai, "2 1 0 0 1 H100\n0 1 200Gbps 1us 0"),
    ],
)
def test_two_hosts_back_to_back(reader, text):
    assert [link[2] for link in links(imported(reader, text))] == ["200Gbps"]
    (row,) = run(load("out.toml", {"traffic.allreduce.size": 40_000}), plots=False).collectives
    assert (row["ranks"], row["wrong"]) == (2, 0)


@pytest.mark.parametrize(
    ("reader", "text", "warning"),
    [
        (dot, "graph {\na -- sw1\nb -- sw1 [mtu=1500] }", "are not applied: mtu (line 3: b -- sw1)"),
        (dot, 'graph { a -- sw1 -- b [label="25G"] }', "are not applied: label (line 1: a -- sw1)"),
        (dot, 'graph { a -- sw1 -- b [speed="25G" rate="50G"] }', "are not applied: rate"),
        (dot, 'graph { sw1 [speed="25G"]; a -- sw1 -- b }', "are not applied: speed of sw1"),
        (dot, 'graph { a -- sw1\n sw1 -- b [speed="25Mbps"] }', "line 2: sw1 -- b: a rate of 25Mbps is implausible"),
        (dot, "digraph { a -> sw1 -> a; b -> sw1 }", "joined once in each direction"),
        (dot, 'graph { p [function="pdu"]; a -- sw1 -- {b p} }', 'p (function="pdu") among the hosts'),
        (simai, SIMAI.replace("3 5 2400", "3 5 1200"), "line 6: the NVLinks of 1 GPUs differ from the rest"),
        (simai, SIMAI.replace("25ms 0", "25ms 0.01", 1), "line 3: the error rates of 1 NVLinks are not applied"),
        (simai, SIMAI.replace("0.002ms", "2ms"), "line 10: a delay of 2ms is implausible"),
        (simai, SIMAI.replace("0.002ms", "2ms"), "the default buffer cannot spare, so switch.buffer is 80MiB"),
        (ibnetdiscover, INFINIBAND.partition("Ca\t1")[0], "is the file cut short?"),
        (ibnetdiscover, INFINIBAND.replace("4xNDR", "4x???"), "the file gives no rate for 1 links"),
    ],
)
def test_what_may_change_the_result_draws_a_warning(reader, text, warning):
    assert warning in "\n".join(imported(reader, text).warnings)


def test_plain_graphviz_with_chains_and_sets():
    result = imported(dot, 'graph { edge [rate="25G"]; a -- left -- right -- {b c} }')
    assert [link[:2] for link in links(result)] == [["a", "left"], ["left", "right"], ["right", "b"], ["right", "c"]]
    assert (result.document["topology"]["hosts"], links(result)[3][2]) == (["a", "b", "c"], "25Gbps")


@pytest.mark.parametrize(
    "statement",
    [
        'edge -- "h" + "2" [speed="25G"]',
        'edge:swp2:n -> "h\\\n2" [color=red; label=<<b>a</b> b>, dashed][speed=25000]',
        'SubGraph /* { */ "rack" # 1\n { EDGE [speed="25G"] edge -- h2 };;',
        'rankdir = LR; size = -1.5; edge -- subgraph { h2 [ip=10.0.0.2] } [speed="25G"]',
    ],
)
def test_the_forms_of_a_statement(statement):
    result = imported(dot, f"graph {{ h1 -- edge\n{statement}\n}}")
    assert links(result) == [["h1", "edge", ""], ["edge", "h2", "25Gbps"]]


def test_an_edge_in_the_middle_of_a_chain_is_one_cable():
    result = imported(dot, "graph { h1 -- {sw1 -- sw2} -- h2 }")
    assert sorted("".join(link[:2]) for link in links(result)) == ["h1sw1", "h1sw2", "sw1h2", "sw1sw2", "sw2h2"]


def test_names_stay_safe_and_distinct():
    hosts = ["a b", "a_b", "../x", "=1+1", "日本", "y" * 70, "y" * 71, "two\nlines"]
    result = imported(dot, "graph {" + "".join(f'sw -- "{host}";' for host in hosts) + "}")
    assert {label: name for name, label in result.renamed.items()} == {
        "a b": "a_b-2", "../x": "x", "=1+1": "1_1", "日本": "node", "two\nlines": "two_lines",
        "y" * 70: "y" * 63, "y" * 71: "y" * 55 + "-2",
    }  # fmt: skip
    assert "1_1,'=1+1" in Path("out-names.csv").read_text()
    assert len(load("out.toml").runs[0][1].layout.hosts) == len(hosts)


@pytest.mark.parametrize("reader", FILES, ids=lambda reader: reader.__name__)
@pytest.mark.parametrize(
    "form",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Our fabric, March\n\n" + text.replace("\n", " \n\n"),
        lambda text: re.sub(r"(?m)^", "\t", text).replace("\t", "  "),
        str.upper,
        str.lower,
    ],
)
def test_other_forms_of_a_file(reader, form):
    assert (
        str(imported(reader, form(FILES[reader])).document).lower()
        == str(imported(reader, FILES[reader]).document).lower()
    )


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        (ibnetdiscover, "Switch : 0x1 ports 36\n", "line 1: the file has no links"),
        (ibnetdiscover, INFINIBAND.replace('0020"[1](21)', ""), "line 8: this node or port is cut short"),
        (ibnetdiscover, INFINIBAND.replace('a0"[40]', 'a0"[39]'), "line 17: port 40 .* another cable on line 10"),
        (ibnetdiscover, INFINIBAND.replace("4xNDR", "4xZDR"), "line 15: the speed ZDR"),
        (simai, SIMAI.replace("3 7 100Gbps", "3 9 100Gbps"), "line 10: expected a node number below 8"),
        (simai, SIMAI.replace("0.002ms", "0,002ms"), "line 10: .*decimal point"),
        (simai, SIMAI.replace(" 9 A100", " 99999999999 A100"), "ends where a node number"),
        (dot, PLAN.replace('"swp2" -- "gpu2"', '"swp1" -- "gpu2"'), "line 8: .*leaf-1:swp1 already has a cable"),
        (dot, PLAN.replace('"200G"', "200"), "line 7: .*has no unit"),
        (dot, PLAN.replace('-- "unconnected"', "-- ["), "line 14: is not valid DOT"),
        (dot, "graph {" + "{" * 10_000, "line 1: is nested more than 5"),
        (dot, "graph {" + " " * 2**20 + "}", "larger than 1 MiB"),
        (dot, "graph { a -- a }", "has 0 hosts"),
        (dot, "graph {\na -- b\n", "line 2: is not valid DOT: it ends before its closing }"),
        (dot, "graph {\nleaf-1 -- b }", "line 2: is not valid DOT at '-1 -- b }'; a name with a hyphen needs quotes"),
        (dot, "graph { a -- b } graph { c -- d }", "has 2 graphs"),
        (
            dot,
            "graph { {N} -- {N} }".replace("N", " ".join(map(str, range(300)))),
            "more than 50,000 links",
        ),
        (dot, SIMAI, "is no Graphviz file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files(reader, text, cause):
    with pytest.raises(InputError, match=f"in.txt.*{cause}"):
        imported(reader, text)


def test_into_keeps_the_scenario_and_moves_its_traffic_to_the_new_hosts():
    scenario = star(9, flow("h0", "h2", 5), allreduce("sharp", 8, ranks=["gpu2", "h0"]), ecn={"pmax": 0.5})
    scenario["topology"]["rate"] = "25G"
    scenario |= {"fault": [loss("h0", "s0", 0.1)], "vary": {"topology.hosts": [4, 9], "seed": [1, 2]}}
    notes = "\n".join(imported(dot, PLAN, write_scenario(scenario)).notes())
    (_, plan), _ = load("out.toml").runs
    assert [entry.host_pairs() for entry in plan.config.traffic if entry.name == "flow"] == [{("alice", "gpu10")}]
    assert (plan.config.ecn.pmax, plan.layout.ends["alice"][0].rate, plan.config.fault) == (0.5, 25e9, [])
    assert "ignored: the scenario's fault.0, since this fabric has no s0" in notes
    assert "ignored: topology.hosts in the scenario's study" in notes
    with pytest.raises(InputError, match="names h8, and the imported fabric has only 3 hosts"):
        imported(dot, PLAN, write_scenario(star(9, flow("h0", "h8", 5))))


def test_what_is_being_imported_is_never_overwritten():
    Path("plan.dot").write_text(PLAN)
    assert "choose another --out" in cli("import", "dot", "plan.dot", "--out=plan.dot", "--force").stderr
    assert Path("plan.dot").read_text() == PLAN


def irregular_plan(random):
    """A random tree of switches with extra and parallel links, hosts on one to three of them, and an island."""
    switches = [f"sw{number}" for number in range(random.randint(1, 8))]
    edges = [(name, random.choice(switches[:number])) for number, name in enumerate(switches) if number]
    edges += [(random.choice(switches), random.choice(switches)) for _ in range(random.randint(0, 6))]
    for host in range(random.randint(2, 9)):
        edges += [(f"gpu{host}", random.choice(switches)) for _ in range(random.choice([1, 1, 2, 3]))]
    edges += random.choice([[], [("gpu99", "sw99")], [("gpu0", "sw99")], [("sw98", "sw99")]])
    random.shuffle(edges)
    return "graph {" + "".join(f'{a} -- {b} [rate="{random.choice([25, 100, 400])}G"]\n' for a, b in edges) + "}"


@pytest.mark.parametrize("seed", range(12))
def test_irregular_fabrics_carry_all_reduces(seed):
    imported(dot, irregular_plan(Random(seed)))
    assert_carries_all_reduces({"link.layer": "infiniband" if seed % 2 else "rocev2"})


def test_a_real_ndr_fabric():
    assert (
        cli("import", "ibnetdiscover", shared("samples/ibnetdiscover/ndr-dgx-fabric.out"), "--out=out.toml").returncode
        == 0
    )
    shape = json.loads(cli("topo", "out.toml", "--json").stdout)
    # The file has 582 adapters, of which 40 are aggregation nodes, and 2,228 lines of ports, two for a cable.
    assert [len(shape[key]) for key in ("hosts", "switches", "links")] == [582 - 40, 40, 2228 // 2 - 40]
    assert ["a08-p1-dgx-04-c01_mlx5_5", "A09-P1-IBLEAF-04-04"] in shape["links"]
    assert_carries_all_reduces({"traffic.allreduce.ranks": shape["hosts"][::20]})


def test_simais_own_file():
    (path,) = shared("samples/simai").iterdir()
    done = cli("import", "simai", path, "--out=out.toml")
    assert "16 hosts, 16 switches, 80 links" in done.stdout
    assert "2 servers of 8 GPUs, with NVLink at 900Gbps" in done.stdout
    assert_carries_all_reduces()


def test_a_strict_graph_has_one_cable_between_two_nodes():
    edges = '{ h1 -- leaf1; h2 -- leaf1 [speed="25G"]; leaf1 -- h1 [speed="400G"] }'
    assert links(imported(dot, f"strict graph {edges}")) == [["h1", "leaf1", "400Gbps"], ["h2", "leaf1", "25Gbps"]]
    assert len(links(imported(dot, f"graph {edges}"))) == 3


def test_a_cable_that_is_listed_twice_has_one_rate():
    plan = 'graph {\nh1:eth1 -- leaf1:swp1 [%s]\nleaf1:swp1 -- h1:eth1 [speed="25G"]\nh2 -- leaf1\n}'
    for first in ('color="red"', "speed=25000"):
        assert links(imported(dot, plan % first)) == [["h1", "leaf1", "25Gbps"], ["h2", "leaf1", ""]]
    with pytest.raises(InputError, match="line 3: leaf1:swp1 -- h1:eth1: is listed twice, with two rates"):
        imported(dot, plan % 'speed="100G"')


def test_compass_points_are_not_ports():
    result = imported(dot, "graph { h1:n -- leaf1:s; h2:n -- leaf1:s }")
    assert links(result) == [["h1", "leaf1", ""], ["h2", "leaf1", ""]]


def test_a_management_switch_carries_no_traffic():
    result = imported(dot, 'graph { {h1 h2} -- leaf1; h1:eth0 -- "mgmt-sw1":swp1; h2:eth0 -- "mgmt-sw1":swp2 }')
    assert links(result) == [["h1", "leaf1", ""], ["h2", "leaf1", ""]]


def test_a_port_inside_the_quotes_of_its_node_is_pointed_out():
    with pytest.raises(InputError, match=r"no two of its hosts are joined; .*quote a node and its port apart"):
        imported(dot, 'graph { "h1:eth1" -- "leaf1:swp1"; "h2:eth1" -- "leaf1:swp2" }')
