"""Users' balancers, markers, transports, algorithms and topologies: what they see, and what their mistakes bring."""

import json
import re
from pathlib import Path
from textwrap import dedent, indent

import pytest

from experiments import FabriclabWarning, InputError, load, run
from experiments.scenario.entries import Fault, Workload
from support import allreduce, cli, clos, fabric, flow, incast, star, write_scenario

ACROSS = clos("leaf-spine", flow("h0", "h5", 10 * 4096))
INCAST = star(3, incast("h2", 10 * 4096), cc={"name": "none"})
IMPORTS = (
    "from experiments import Algorithm; from protocols.balancing import *; from protocols.queueing import *\n"
    "from protocols.transport import Endpoint; from protocols.rc.endpoint import *; from protocols.cc import *\n"
)
KEYS = {
    "Balancer": "switch.balance",
    "Spray": "switch.balance",
    "Flowlets": "switch.balance",
    "Marker": "ecn.marker",
    "RED": "ecn.marker",
    "Endpoint": "nic.transport",
    "ReliableConnection": "nic.transport",
    "Algorithm": "traffic.allreduce.algorithm",
    "Controller": "cc.name",
}


def mine(base, body):
    """Writes a class whose body starts on line 4, and returns the override that chooses it."""
    Path("mine.py").write_text(f"{IMPORTS}class Mine({base}):\n{indent(dedent(body).strip(chr(10)), '    ')}\n")
    return {KEYS[base]: "mine.py:Mine"}


def topology(body, parameters=""):
    """Writes a function whose body starts on line 3."""
    head = "import networkx as nx; from topologies import graphs"
    Path("mine.py").write_text(f"{head}\ndef mine({parameters}):\n{indent(dedent(body).strip(chr(10)), '    ')}\n")
    return fabric("mine.py:mine", flow("h0", "h1", 1000))


def test_a_balancer_sees_its_ports_and_its_parameters(simulate, capsys):
    body = """
        defaults = {"Index": 0}
        def choose(self, now, packet, ports):
            print(self.switch, now, [(port.number, port.rate, port.queue_bytes, port.paused) for port in ports])
            return ports[self.params["Index"]]
    """
    result = simulate(ACROSS, mine("Balancer", body) | {"switch.Mine.Index": 1})
    first_arrival = (4096 + 98) * 80 + 1_000_000
    ports = [(number, 10**11, 0, False) for number in (2, 3)]
    assert capsys.readouterr().out.splitlines()[0] == f"leaf0 {first_arrival} {ports}"
    assert {row["peer"] for row in result.ports if row["node"] == "leaf0" and row["tx_bytes"]} == {"h0", "spine1"}
    assert [row["path"] for row in result.connections] == ["h0:0 leaf0:3 spine1:2 leaf2:1"]
    assert result.scenario["switch"]["Mine"] == {"Index": 1}


@pytest.mark.parametrize(
    ("base", "built_in"),
    [
        ("Balancer", {}),
        ("Spray", {"switch.balance": "spray"}),
        ("Flowlets", {"switch.balance": "flowlet"}),
        ("RED", {}),
        ("ReliableConnection", {}),
    ],
)
def test_a_subclass_that_changes_nothing_equals_its_built_in(simulate, base, built_in):
    document = clos("leaf-spine", incast("h5", "1MB"))
    ours, theirs = simulate(document, mine(base, "pass")), simulate(document, built_in)
    assert (ours.summary, ours.flows) == (theirs.summary, theirs.flows)
    assert ours.summary["counters"]["cnps"] > 0


def test_a_marker_sees_every_packet_with_its_queue_and_its_wait(simulate, capsys):
    body = """
        def on_dequeue(self, now, packet, queue):
            if packet.payload_bytes:
                print(queue.bytes, queue.waited, queue.rate)
            return MARK
    """
    result = simulate(star(3, incast("h2", 1000), cc={"name": "none"}), mine("Marker", body))
    # Two frames arrive together. One finds the port free, and the other waits for its 1,098 bytes.
    assert capsys.readouterr().out.splitlines() == [f"0 0 {10**11}", f"0 {1098 * 80} {10**11}"]
    assert result.summary["counters"]["ecn_marks"] == 2  # ACKs are not ECN-capable


@pytest.mark.parametrize("hook", ["on_enqueue", "on_dequeue"])
@pytest.mark.parametrize("action", ["DROP", "TRIM"])
def test_the_built_in_transport_recovers_what_a_marker_drops_or_trims(simulate, hook, action):
    body = f"""
        def start(self, now):
            self.seen = 0
        def {hook}(self, now, packet, queue):
            self.seen += 1
            return {action} if self.seen == 4 and packet.payload_bytes else PASS
    """
    result = simulate(INCAST, mine("Marker", body))
    (port,) = [row for row in result.ports if row["peer"] == "h2"]
    assert (port["marker_drops"], port["trims"]) == ((1, 0) if action == "DROP" else (0, 1))
    assert (result.summary["counters"]["drops"], result.summary["delivered_bytes"]) == (1, 20 * 4096)


@pytest.mark.parametrize("options", [{}, {"pcap": True}, {"codec": "scapy"}])
def test_a_transport_can_read_trimmed_packets(simulate, capsys, options):
    Path("trim.py").write_text(
        f"{IMPORTS}class Trim(Marker):\n    def on_enqueue(self, now, packet, queue):\n"
        "        return TRIM if packet.psn == 1 and now < 2e6 else PASS\n"
    )
    body = """
        reads_trimmed = True
        def on_packet(self, now, packet):
            if packet.trimmed:
                print(packet.psn, packet.payload_bytes, packet.frame_bytes)
            else:
                super().on_packet(now, packet)
    """
    overrides = mine("ReliableConnection", body) | {"ecn.marker": "trim.py:Trim"}
    result = simulate(star(2, flow("h0", "h1", 3 * 4096)), overrides, **options)
    assert capsys.readouterr().out == "1 0 64\n"
    assert (result.summary["counters"]["drops"], result.summary["status"]) == (0, "complete")


def test_a_controller_reads_its_flow(simulate, capsys):
    body = "def start(self, now):\n    print(self.flow.src, self.flow.dst, self.flow.size)"
    simulate(star(3, flow("h2", "h0", 1234), allreduce("ring", 8, ranks=["h0", "h1"])), mine("Controller", body))
    assert sorted(capsys.readouterr().out.splitlines()) == ["h0 h1 None", "h1 h0 None", "h2 h0 1234"]


def test_an_algorithm_has_its_own_table_in_its_entry(simulate):
    body = """
        defaults = {"hub": 0}
        def trees(self, channel):
            hub = self.params["hub"]
            return [{rank: hub for rank in range(self.ranks) if rank != hub}]
    """
    result = simulate(star(4, allreduce("ring", "40kB")), mine("Algorithm", body) | {"traffic.allreduce.Mine.hub": 2})
    assert [(row["wrong"], row["sent_bytes_per_rank"]) for row in result.collectives] == [(0, 120_000)]
    assert {row["dst"] for row in result.connections if row["src"] != "h2"} == {"h2"}
    assert run(load(result.folder / "scenario.toml"), plots=False).collectives == result.collectives


ENDPOINT = """
    def ready_at(self): return {}
    def next_packet(self, now): {}
    def on_packet(self, now, packet): {}
"""
ONE_PACKET = "0 if not self.send_queue.sent else NEVER", "return self.send_queue.packet(0)"


@pytest.mark.parametrize(
    ("base", "body", "cause"),
    [
        ("Balancer", "def choose(self, now, packet, ports):\n    return ports[9]", "line 5: IndexError"),
        ("Balancer", "def choose(self, now, packet, ports):\n    return 0", "line 4: choose returned 0, but .*`ports`"),
        ("Marker", "def on_enqueue(self, now, packet, queue):\n    pass", "line 4: on_enqueue returned None, but"),
        ("Marker", "def on_dequeue(self, now, packet, queue):\n    return True", "line 4: .* PASS, MARK, DROP or TRIM"),
        ("Marker", "def start(self, now):\n    1 / 0", "line 5: ZeroDivisionError"),
        ("Endpoint", ENDPOINT.format("None", "pass", "pass"), "line 4: ready_at returned None, but .* a time"),
        ("Endpoint", ENDPOINT.format("0", "return 5", "pass"), "line 5: next_packet returned 5, but .* a packet"),
        ("Endpoint", ENDPOINT.format("0", "return self.send_queue.packet(7)", "pass"), "line 5: .*packet 7 cannot be"),
        ("Endpoint", ENDPOINT.format(*ONE_PACKET, "self.send_queue.acknowledge(1)"), "line 6: .*only 0 were sent"),
        (
            "Endpoint",
            ENDPOINT.format(*ONE_PACKET, "packet.header = b'x'; self.reply(packet)"),
            "line 6: .*header_bytes",
        ),
        ("Endpoint", ENDPOINT.format(*ONE_PACKET, "self.set_timer(5)"), "line 6: .*a time after now"),
        ("Endpoint", ENDPOINT.format(*ONE_PACKET, "self.set_timer(now + 5)"), "line 6: .*write def on_timer"),
        ("Endpoint", ENDPOINT.format(*ONE_PACKET, "return str(now)"), "line 6: on_packet returned .* return nothing"),
        (
            "Endpoint",
            ENDPOINT.format(*ONE_PACKET, "self.receive_queue.accept(packet); self.receive_queue.accept(packet)"),
            "line 6: .*packet 0 cannot be accepted, since packet 1 is next",
        ),
        (
            "Endpoint",
            ENDPOINT.format(*ONE_PACKET, "packet.trimmed = True; self.receive_queue.accept(packet)"),
            "line 6: .*a trimmed packet",
        ),
    ],
)
def test_a_mistake_in_a_hook_fails_the_run_with_its_line(simulate, base, body, cause):
    with pytest.warns(FabriclabWarning, match=f"mine.py, {cause}"):
        assert simulate(ACROSS, mine(base, body)).summary["status"] == "failed"


def test_a_capture_counts_the_full_copy_of_a_trimmed_packet(simulate):
    body = "def on_enqueue(self, now, packet, queue):\n    return TRIM if packet.psn == 1 and now < 2e6 else PASS"
    result = simulate(star(2, flow("h0", "h1", 3 * 4096)), mine("Marker", body), pcap=True)
    (row,) = json.loads(cli("pcap", result.folder / "pcap/h1-s0.pcap", "--json").stdout)["queue_pairs"]
    assert (sum(port["trims"] for port in result.ports), row["payload_bytes"]) == (1, 3 * 4096)


def test_a_transport_cannot_acknowledge_what_it_has_not_accepted(simulate):
    answer = "self.send_queue.acknowledge(1) if self.send_queue.sent else self.reply(Packet(17))"
    with pytest.warns(FabriclabWarning, match="lost data: Mine acknowledged 1 packets, and had accepted only 0"):
        simulate(ACROSS, mine("Endpoint", ENDPOINT.format(*ONE_PACKET, answer)))


def test_a_balancer_that_changes_its_list_does_not_change_the_routes(simulate):
    body = "def choose(self, now, packet, ports):\n    assert len(ports) == 2\n    ports.pop()\n    return ports[0]"
    assert simulate(ACROSS, mine("Balancer", body)).summary["status"] == "complete"


def test_a_balancer_that_sprays_without_saying_so_does_not_beat_the_ideal(simulate):
    document = fabric("leaf-spine", flow("h0", "h5", "400kB"), spines=4, uplink_rate="25G")
    overrides = mine("Balancer", "def choose(self, now, packet, ports):\n    return ports[packet.psn % 4]")
    assert 1 <= simulate(document, overrides | {"nic.recovery": "reorder"}).flows[0]["slowdown"] < 1.1


def test_in_a_study_the_error_names_the_users_file_and_not_its_copy():
    overrides = mine("Balancer", "def choose(self, now, packet, ports):\n    return ports[9]")
    with pytest.warns(FabriclabWarning, match=re.escape(f"{Path('mine.py').resolve()}, line 5: IndexError")):
        run(load(write_scenario(ACROSS), overrides, seeds=2), plots=False, jobs=2)


@pytest.mark.parametrize(
    ("base", "body", "more", "cause"),
    [
        ("Balancer", "def choose(self, ports): pass", {}, r"line 4: write def choose\(self, now, packet, ports\)"),
        ("Balancer", "reorder = True", {}, 'did you mean "reorders"'),
        ("Balancer", "reoders = True", {}, 'did you mean "reorders"'),
        ("Balancer", "def chose(self, now, packet, ports): pass", {}, 'did you mean "choose"'),
        ("Balancer", "def select(self, now, packet, ports): pass", {}, "select would never be called"),
        ("Marker", "def dequeue(self, now, packet, queue): pass", {}, 'did you mean "on_dequeue"'),
        ("Marker", "defaults = {'at': None}", {}, "its default, None, .*mine.py"),
        ("Marker", "pass", {"switch.pfc.enabled": False}, r"switch.pfc: unknown key; \[pfc\] is a table of its own"),
        ("Marker", "pass", {"ecn.dcqcn.g": 1}, "ecn.dcqcn: unknown key"),
        ("Algorithm", "def trees(self, channel): return [{0: [1, 2]}]", {}, "line 4: .* maps ranks to their parents"),
        ("Algorithm", "def check(self): raise ValueError(self.ranks)\ndef trees(self, channel): pass", {}, "Error: 6"),
        ("Balancer", "reorders = 'yes'", {}, "True or False"),
        ("Balancer", "def start(self, now):\n    1 / 0", {}, "line 5: ZeroDivisionError"),
        ("Balancer", "pass", {"switch.balance": "sprya"}, 'unknown balancer .* did you mean "spray"'),
        ("Balancer", "pass", {"switch.mine.x": 1}, "switch.mine: unknown key"),
        ("Marker", "def on_deque(self, now, packet, queue): pass", {}, 'did you mean "on_dequeue"'),
        ("Marker", "defaults = {'at': '1kB'}", {"ecn.Mine.at": "1us"}, "ecn.Mine.at: .*unknown unit"),
        ("Marker", "pass", {"switch.balance": "mine.py:Mine"}, "must be a subclass of protocols.balancing.Balancer"),
        ("Endpoint", "pass", {}, r"lacks a hook; write def ready_at\(self\)"),
        ("ReliableConnection", "header_bytes = 6", {}, "a multiple of 4"),
        ("Endpoint", ENDPOINT.format(0, "pass", "pass"), {"cc.name": "hpcc"}, "does not use a congestion controller"),
        ("Algorithm", "pass", {}, r"write def trees\(self, channel\)"),
        ("Algorithm", "def trees(self, channel): return []", {}, "line 4: .* a tree for each part"),
        ("Algorithm", "def trees(self, channel): return [{1: 0}]", {}, "line 4: .* 5 have none"),
        ("Algorithm", "def trees(self, channel): return [{9: 0}]", {}, "line 4: .* from 0 to 5"),
        ("Algorithm", "def trees(self, channel): return [{1: 0, 2: 0, 3: 0, 4: 5, 5: 4}]", {}, "line 4: .* a circle"),
    ],
)
def test_mistakes_that_are_found_before_the_first_packet(simulate, base, body, more, cause):
    with pytest.raises(InputError, match=cause):
        simulate(clos("leaf-spine", allreduce("ring", "1kB")), mine(base, body) | more)


@pytest.mark.parametrize(
    ("base", "body", "more", "warning"),
    [
        ("Marker", "pass", {"ecn.kmin": "5kB"}, "ecn.kmin: has no effect, since the marker is Mine"),
        ("Marker", "pass", {"link.layer": "infiniband"}, "ecn.marker: has no effect, since infiniband has no ECN"),
        ("Endpoint", ENDPOINT.format(0, "pass", "pass"), {"nic.retries": 1}, "nic.retries: has no effect"),
        ("Balancer", "pass", {"switch.Other.x": 1}, "switch.Other: has no effect, since the balancer is Mine"),
        ("Spray", "pass", {"nic.recovery": "go-back-n"}, "each packet that Mine balancing reorders"),
    ],
)
def test_a_key_that_cannot_apply_draws_a_warning(base, body, more, warning):
    with pytest.warns(FabriclabWarning, match=warning):
        load(write_scenario(ACROSS), mine(base, body) | more)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("dual-tor", "dual_tor(4, 2, 4, rate, rate, delay)"),
        ("fat-tree", "fat_tree(4, rate, rate, delay)"),
        ("dragonfly", "dragonfly(9, 4, 2, 2, rate, rate, delay)"),
    ],
)
def test_a_function_that_returns_a_built_in_graph_equals_that_kind(simulate, kind, call):
    traffic = {"traffic": [{"kind": "permutation", "size": "200kB"}]}
    ours = simulate(topology(f"return graphs.{call}", "rate, delay") | traffic)
    theirs = simulate(fabric(kind) | traffic)
    assert (ours.flows, ours.ports) == (theirs.flows, theirs.ports)


def test_a_plain_graph_gives_its_links_rates_and_delays(simulate):
    body = """
        graph = nx.Graph([("h0", 7)])
        graph.add_edge(7, "h1", rate=slow, delay="2us")
        return graph
    """
    result = simulate(topology(body, 'slow="10Gbps"'), {"topology.mine.slow": "25Gbps"})
    # A frame of 1,098 bytes and an ACK of 86, on a link of 100 Gb/s and 1 us and on one of 25 Gb/s and 2 us.
    assert result.flows[0]["fct_ns"] == pytest.approx((1098 + 86) * (0.08 + 0.32) + 6000)


@pytest.mark.parametrize(
    ("body", "parameters", "more", "cause"),
    [
        ("return 1 / 0", "", {}, "mine.py, line 3: ZeroDivisionError"),
        ("return [1]", "", {}, "mine.py, line 2: mine must return an undirected networkx graph"),
        ("return nx.path_graph(3)", "", {}, "line 2: mine returned a graph with no host"),
        ("return nx.Graph([('h0', 's 0')])", "", {}, "line 2: .* is no node name"),
        ("return nx.Graph([('h0', 's0', {'rate': 100})])", "", {}, "the link from h0 to s0: rate: .* too small"),
        ("return nx.Graph({'h0': ['s0'], 'h1': []})", "", {}, "h1 is on no link"),
        ("return nx.Graph([('h0', 's0', {'bw': 100})])", "", {}, "`bw`, which would be ignored"),
        ("pass", "size", {}, "topology.mine.size: is required"),
        ("pass", "size=4", {"topology.szie": 1}, 'did you mean "size"'),
        ("pass", "size=4", {"topology.Mine.size": 1}, 'topology.Mine: unknown key; did you mean "mine"'),
        ("pass", "", {"topology.kind": "mine.py:mien"}, 'has no function "mien"; did you mean "mine"'),
    ],
)
def test_mistakes_in_a_topology(body, parameters, more, cause):
    with pytest.raises(InputError, match=cause):
        load(write_scenario(topology(body, parameters)), more)


def test_a_users_own_attributes_mean_nothing_to_the_model(simulate):
    body = """
        graph = nx.Graph([("h0", "s0", {"ports": 2, "delay": None}), ("s0", "s1"), ("s1", "h1"), ("s1", "gpu")])
        graph.add_nodes_from([("s0", {"group": "left"}), ("h1", {"storage": "1TB"}), ("gpu", {"role": "host"})])
        return graph
    """
    result = simulate(topology(body, 'shape="2d"') | {"traffic": [allreduce("ring", "12kB")]})
    assert [(row["ranks"], row["wrong"]) for row in result.collectives] == [(3, 0)]


@pytest.mark.parametrize(("base", "missing"), [(Workload, "check.*estimate.*install"), (Fault, "check.*install")])
def test_a_kind_that_forgets_a_method_cannot_be_used(base, missing):
    class Forgetful(base):
        pass

    with pytest.raises(TypeError, match=missing):
        Forgetful(kind="forgetful")
