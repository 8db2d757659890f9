"""The running fabric, through the Python API. Whatever depends on time is stepped."""

import json
import subprocess
from pathlib import Path

import pytest
from scapy.utils import RawPcapReader

from experiments import InputError, load, open_live, run
from protocols.layers import BTH, IP, UDP, Ether
from support import clos, events, flow, incast, star, tshark, wait_until, write_scenario

pytestmark = [
    pytest.mark.mininet,
    pytest.mark.filterwarnings("ignore:.*(nothing will be sent|cannot keep up|PFC fires)"),
]

EXAMPLE = "python -m experiments.examples."


def live(document, **options):
    return open_live(load(write_scenario(document)), **{"slowdown": 100, "plots": False} | options)


def send_raw(node, interface, frames):
    script = f"import socket; s = socket.socket(17, 3); s.bind(({interface!r}, 0)); [s.send(f) for f in {frames!r}]"
    assert node.pexec(["python", "-c", script])[1:] == ("", 0)


def roce(opcode, qp, rest=b"", **ip):
    ether = Ether(src="02:00:00:00:00:09", dst="02:00:00:00:00:08")
    return bytes(ether / IP(**{"src": "10.0.0.1"} | ip) / UDP(sport=50000) / BTH(opcode=opcode, dqpn=qp) / rest)


def test_a_stepped_fabric_gives_the_flows_of_a_plain_run():
    document = star(4, incast("h0", "300kB"), pfc={"xoff": "50kB"})
    with live(document, paused=True) as fabric:
        fabric.step("7.001us")
        assert (fabric.now_ns, fabric.paused) == (7001, True)
        with pytest.raises(InputError, match="paused"):
            fabric.wait()
        fabric.resume()
        fabric.wait()
        switch, senders = fabric.counters("s0"), [fabric.counters(host) for host in ("h1", "h2", "h3")]
    plain = run(load("scenario.toml"), out="plain", plots=False)
    assert (fabric.result.flows, fabric.result.summary["status"]) == (plain.flows, "complete")
    assert fabric.result.summary["counters"] == plain.summary["counters"]
    assert switch["SAI_PORT_STAT_PFC_3_TX_PKTS"] == 2 * plain.summary["counters"]["pfc_pauses"] > 0  # XOFF and XON
    assert [each["rx_prio3_pause_duration"] for each in senders] == [
        row["paused_ns"] // 1000 for row in plain.ports if row["node"] in ("h1", "h2", "h3")
    ]


def test_traffic_that_is_started_later_is_in_the_results():
    with live(clos("leaf-spine"), paused=True) as fabric:
        fabric.step("10us")
        assert fabric.start("allreduce", size="64KiB", algorithm="sharp") == "allreduce"
        assert fabric.start("flow", src="h0", dst="h5", size="200kB", start="5us") == "flow"
        with pytest.raises(InputError, match="unknown host 'h9'"):
            fabric.start("flow", src="h0", dst="h9", size=1)
        fabric.resume()
        fabric.wait()
    result = fabric.result
    assert ([row["start_ns"] for row in result.flows], [row["wrong"] for row in result.collectives]) == ([15_000], [0])
    assert {row["traffic"] for row in result.sender_series} == {"allreduce", "flow"}
    again = run(load(result.folder / "scenario.toml"), out="again", plots=False)
    assert (again.flows, again.collectives) == (result.flows, result.collectives)


def test_ping_crosses_the_model_on_the_lossy_priority_and_roce_draws_no_icmp():
    with live(clos("leaf-spine", flow("h0", "h5", "20kB")), pcap=True) as fabric:
        assert fabric.net.pingAll(timeout=10) == 0
        fabric.wait()
        statistics = fabric.net["h5"].cmd("nstat -asz IcmpOutDestUnreachs UdpNoPorts IcmpInEchos").split()[1:]
    assert statistics[0::3] == ["IcmpInEchos", "IcmpOutDestUnreachs", "UdpNoPorts"]
    assert statistics[1::3] == ["5", "0", "0"]
    rows = tshark(
        fabric.result.folder / "pcap/h5-leaf2.pcap", "ip.src", "ip.ttl", "ip.dsfield.dscp", where="icmp.type == 8"
    )
    assert ["10.0.0.1", "61", "0"] in rows
    assert ["10.0.8.1", "63", "0"] in rows
    assert {dscp for _, _, dscp in rows} == {"0"}


@pytest.mark.slow
def test_tcp_is_marked_and_answers_the_marks():
    document = clos("leaf-spine", ecn={"kmin": "5kB", "kmax": "20kB"})
    document["topology"]["uplink_rate"] = "25Gbps"
    with live(document, slowdown=1000, pcap=True) as fabric:
        server = fabric.net["h5"].popen(["iperf3", "-s", "-1", "--forceflush"])
        server.stdout.readline()
        report = json.loads(fabric.net["h0"].pexec(["iperf3", "-J", "-c", fabric.net["h5"].IP(), "-n", "2M"])[0])
        server.communicate(timeout=30)
    assert report["end"]["sum_received"]["bytes"] > 500_000
    rows = tshark(fabric.result.folder / "pcap/h5-leaf2.pcap", "ip.dsfield.ecn", "tcp.flags.cwr", where="tcp.len > 0")
    assert "3" in {ecn for ecn, _ in rows}
    assert {cwr for _, cwr in rows} & {"1", "True"}  # the sender has cut its window


@pytest.mark.slow
def test_scapy_on_a_host_sends_from_that_hosts_address_and_gets_a_reply():
    script = "from scapy.all import *; print(sr1(IP(dst='10.0.8.2') / ICMP(), timeout=20, verbose=0).summary())"
    with live(clos("leaf-spine")) as fabric:
        assert "10.0.8.2 > 10.0.0.1 echo-reply" in fabric.net["h0"].pexec(["python", "-c", script])[0]


@pytest.mark.parametrize(("slowdown", "words"), [(2000, "1 us lasts 2 ms and 100 Gb/s is 50 Mb/s"), (1, "")])
def test_a_script_is_told_when_the_clock_is_slowed(slowdown, words, capsys):
    with open_live(write_scenario(star(2)), slowdown=slowdown, plots=False):
        note = capsys.readouterr().err
    assert words in note and bool(note) == bool(words)


def test_a_forged_pfc_frame_pauses_the_port_for_its_quanta():
    with live(star(2, flow("h0", "h1", "10MB")), paused=True) as fabric:
        fabric.step("10us")
        assert "paused" in fabric.net["h1"].cmd(f"{EXAMPLE}send_pfc h1-eth0 --quanta 10000")
        wait_until(lambda: fabric.counters("s0", 1)["SAI_PORT_STAT_PFC_3_RX_PKTS"])
        sent = fabric.counters("s0", 1)["SAI_PORT_STAT_IF_OUT_OCTETS"]
        fabric.step("51.199us")  # 10,000 quanta of 512 bits at 100 Gb/s are 51.2 us
        assert fabric.counters("s0", 1)["SAI_PORT_STAT_IF_OUT_OCTETS"] == sent
        fabric.step("2ns")
        assert fabric.counters("s0", 1)["SAI_PORT_STAT_IF_OUT_OCTETS"] > sent
    assert [row["paused_ns"] for row in fabric.result.ports if row["paused_ns"]] == [51_200]
    assert fabric.result.summary["status"] == "interrupted"


def test_a_forged_cnp_cuts_that_queue_pairs_rate():
    with live(star(3, flow("h0", "h1", "10MB"), flow("h0", "h2", "10MB")), paused=True) as fabric:
        fabric.step("5us")
        assert "sent a CNP" in fabric.net["h2"].cmd(f"{EXAMPLE}send_cnp 10.0.0.1 18")
        # The first CNP sets 85% of the line rate. The cut follows 4 us later, after as many quiet periods of alpha.
        for rate in 85, 85 * (1 - 1023 / 2048 * (1019 / 1024) ** 4):
            fabric.step("5us")
            rates = {each["qp"]: each["allowed_Gbps"] for each in fabric.queue_pairs()}
            assert rates == {17: 100, 18: pytest.approx(rate)}
        assert fabric.counters("h0")["rp_cnp_handled"] == 1


def test_bad_frames_are_counted_and_dropped_and_the_run_goes_on():
    good = roce(0x04, 17, bytes(8), dst="10.0.0.2")
    frames = [
        good[:-6],  # shorter than its IP header says
        good[:-1] + bytes([good[-1] ^ 1]),
        roce(0x04, 999, bytes(8), dst="10.0.0.2"),
        roce(0x0A, 17, bytes(8), dst="10.0.0.2"),  # half a RETH
        roce(0x0C, 17, bytes(16), dst="10.0.0.2"),  # READ
    ]
    with live(star(2, flow("h0", "h1", "100kB")), paused=True) as fabric:
        send_raw(fabric.net["h0"], "h0-eth0", frames)
        wait_until(lambda: fabric.counters("s0", 0)["SAI_PORT_STAT_IF_IN_UCAST_PKTS"] == 4)
        fabric.resume()
        fabric.wait()
        at_host = fabric.counters("h1")
        assert fabric.counters("s0")["SAI_PORT_STAT_IF_IN_ERRORS"] == 1
    assert [at_host[f"rx_{name}"] for name in ("icrc_encapsulated", "unknown_qp", "truncated", "unsupported")] == [
        1
    ] * 4
    summary = fabric.result.summary
    assert (summary["status"], summary["delivered_bytes"], summary["counters"]["drops"]) == ("complete", 100_000, 5)


def test_frames_of_every_opcode_cross_with_their_bytes():
    def frames(**ip):
        return [
            roce(opcode, 999, bytes(range(32)), dst="10.0.8.2", id=opcode + 7, tos=106, **ip) for opcode in range(256)
        ]

    with live(clos("leaf-spine"), pcap=True) as fabric:
        send_raw(fabric.net["h0"], "h0-tap0", frames())
        wait_until(lambda: fabric.counters("h5")["rx_packets_phy"] == 256)
    with RawPcapReader(str(fabric.result.folder / "pcap/h5-leaf2.pcap")) as reader:
        assert [frame[12:] for frame, _ in reader] == [frame[12:] for frame in frames(ttl=61)]


def test_new_settings_take_hold_with_full_queues():
    with live(
        star(4, incast("h0", "1MB"), cc={"name": "none"}, ecn={"enabled": False}, pfc={"enabled": False}), paused=True
    ) as fabric:
        fabric.step("20us")
        before = fabric.counters("s0")
        assert before["SAI_QUEUE_STAT_CURR_OCCUPANCY_BYTES"] > 400_000
        assert before["SAI_QUEUE_STAT_WRED_ECN_MARKED_PACKETS"] == 0
        with pytest.raises(InputError, match=r"above ecn\.kmax"):
            fabric.set({"ecn.kmin": "1MB"})
        fabric.set({"ecn.enabled": True, "pfc.enabled": True, "pfc.xoff": "20kB"})
        fabric.step("40us")
        after = fabric.counters("s0")
        assert after["SAI_QUEUE_STAT_CURR_OCCUPANCY_BYTES"] < 3 * (20_000 + 40_000)  # XOFF and headroom
        assert after["SAI_QUEUE_STAT_WRED_ECN_MARKED_PACKETS"] > 0
        fabric.set({"pfc.enabled": False})
        fabric.step("20us")
        assert fabric.counters("s0")["SAI_QUEUE_STAT_CURR_OCCUPANCY_BYTES"] > 300_000
        fabric.resume()
        fabric.wait()
    assert (fabric.result.summary["counters"]["drops"], fabric.result.summary["delivered_bytes"]) == (0, 3_000_000)
    assert fabric.network.switches["s0"].ingress.buffer.free == 32 * 2**20


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dual-plane", "dual-tor"])
def test_hosts_with_two_ports_ping(kind):
    document = {"topology": {"kind": kind, "leaves": 2, "spines": 1, "hosts_per_leaf": 1}}
    with live(document) as fabric:
        assert fabric.net.pingAll(timeout=10) == 0
        if kind == "dual-tor":
            fabric.net.configLinkStatus("h0", "leaf0", "down")
            wait_until(lambda: "linkdown" in fabric.net["h0"].cmd("ip route"))
            assert fabric.net.pingAll(timeout=10) == 0


@pytest.mark.slow
def test_a_failed_flow_leaves_the_fabric_running(recwarn):
    with live(star(3, nic={"timeout": "20us"})) as fabric:
        fabric.net.configLinkStatus("h1", "s0", "down")
        fabric.start("flow", src="h0", dst="h1", size=1)
        fabric.wait()
        fabric.start("flow", src="h0", dst="h2", size=1)
        fabric.wait()
    assert "h0 -> h1 got no ACK" in " ".join(str(each.message) for each in recwarn)
    assert [row["fct_ns"] is None for row in fabric.result.flows] == [True, False]
    assert (fabric.result.summary["status"], "failure" in events(fabric.result)) == ("failed", True)


@pytest.mark.slow
def test_a_servers_nvlink_works_beside_the_wires():
    with live(star(4, server={"gpus": 2})) as fabric:
        fabric.start("allreduce", size="16KiB", algorithm="hierarchical")
        fabric.wait()
    assert [row["wrong"] for row in fabric.result.collectives] == [0]


def test_a_guests_host_has_a_bare_tap_and_no_traffic_of_the_models():
    with (
        pytest.raises(InputError, match="h1, whose port belongs to a virtual machine"),
        live(star(2, flow("h0", "h1", 1)), guests=["h1"]),
    ):
        pass
    with live(star(2), guests=["h1"]) as fabric:
        (tap,) = json.loads(fabric.net["h1"].pexec("ip -json address show h1-tap0")[0])
        assert (tap["addr_info"], "NO-CARRIER" in tap["flags"]) == ([], True)


def test_results_are_written_when_a_script_fails():
    with pytest.raises(ZeroDivisionError), live(star(2), out="out") as fabric:
        daemon = fabric.net["h0"].popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(lambda: Path(f"/proc/{daemon.pid}/comm").read_text() == "sleep\n")
        raise ZeroDivisionError
    assert daemon.wait(timeout=10) == -9
    assert "s0,1,SAI_QUEUE_STAT_DROPPED_PACKETS,0" in Path("out/counters.csv").read_text()
