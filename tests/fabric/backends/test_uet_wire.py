"""Ultra Ethernet as real frames: with both codecs, on Mininet, and in live mode."""

import pytest
from scapy.utils import rdpcap

from experiments import InputError, load, open_live, run
from protocols.layers import BTH, IP, UDP, Ether
from protocols.uet.layers import PDS, PDSAck, PDSControl, PDSNack, PDSRequest, SESRequest, trimmed
from support import allreduce, clos, flow, incast, loss, star, wait_until, write_scenario

UET = {"transport": "uet"}


def eventful(cc, size=40_000):
    """Real tensors beside an incast and a RoCE flow, with trimming, marks, loss and a PSN that passes 24 bits."""
    return clos(
        "leaf-spine",
        allreduce("ring", size + 4, name="ring", iterations=2, ranks=["h0", "h2", "h5"], dscp=8),
        incast("h5", size + 1, dscp=8),
        flow("h1", "h3", size, name="roce", transport="rc"),
        nic=UET | {"mtu": 1024, "first_psn": 2**24 - 5},
        cc={"name": cc},
        switch={"queue_limit": "6kB"},
        ecn={"kmin": "2kB", "kmax": "5kB"},
        fault=[loss("h0", "leaf0", 0.05)],
    )


def files(result, pattern):
    return {path.name: path.read_bytes() for path in result.folder.glob(pattern)}


def outcome(result):
    return files(result, "*.csv") | files(result, "summary.json")


def runs(document, **variants):
    scenario = load(write_scenario(document))
    return [run(scenario, out=name, plots=False, **options) for name, options in variants.items()]


@pytest.mark.parametrize("cc", ["nscc", "nscc+rccc"])
@pytest.mark.parametrize("backend", ["sim", pytest.param("mininet", marks=pytest.mark.mininet)])
def test_frames_give_what_packet_objects_give(cc, backend):
    variants = {"objects": {}, "captured": {"pcap": True}, "wire": {"backend": backend, "pcap": True}}
    objects, captured, wire = runs(eventful(cc), **variants)
    counters = objects.summary["counters"]
    assert counters["trims"] and counters["ecn_marks"] and counters["drops"]
    assert (objects.summary["status"], [row["wrong"] for row in objects.collectives]) == ("complete", [0, 0])
    ladder = files(captured, "packets.csv")  # which a run has only with captures or plots
    assert outcome(wire) == outcome(captured) == outcome(objects) | ladder
    assert files(wire, "pcap/*") == files(captured, "pcap/*")
    assert wire.run["wire_frames"] == (counters["packet_hops"] if backend == "mininet" else 0)


@pytest.mark.slow
def test_the_scapy_codec_gives_the_same_run_and_scapy_reads_it():
    fast, slow = runs(eventful("nscc+rccc", 8000), fast={"pcap": True}, slow={"pcap": True, "codec": "scapy"})
    assert (outcome(slow), files(slow, "pcap/*")) == (outcome(fast), files(fast, "pcap/*"))
    headers = [frame[PDS] for frame in rdpcap(str(fast.folder / "pcap/h5-leaf2.pcap"))]
    assert {type(each) for each in headers} == {PDSRequest, PDSAck, PDSNack, PDSControl}
    assert sum(each.is_trimmed for each in headers) == sum(isinstance(each, PDSNack) for each in headers)
    assert any(any(bytes(each[SESRequest].payload)) for each in headers if SESRequest in each)  # a tensor


def live(document):
    return open_live(load(write_scenario(document)), slowdown=100, plots=False, paused=True)


@pytest.mark.mininet
@pytest.mark.filterwarnings("ignore:.*cannot keep up")
def test_a_live_fabric_gives_the_flows_of_a_plain_run_and_counts_uet():
    with live(star(4, incast("h0", "300kB"), nic=UET, cc={"name": "nscc+rccc"})) as fabric:
        fabric.step("7us")
        assert len(fabric.queue_pairs()) == 3
        fabric.resume()
        fabric.wait()
        switch, receiver = fabric.counters("s0"), fabric.counters("h0")
        senders = [fabric.counters(host) for host in ("h1", "h2", "h3")]
    plain = run(load("scenario.toml"), out="plain", plots=False)
    assert fabric.result.flows == plain.flows
    trims = plain.summary["counters"]["trims"]
    assert switch["SAI_PORT_STAT_TRIM_PACKETS"] == receiver["uet_rx_trimmed"] == receiver["uet_tx_nacks"] == trims > 0
    assert sum(each["uet_rx_nacks"] for each in senders) == sum(each["retransmitted_packets"] for each in senders)
    assert all(each["uet_rx_credits"] for each in senders)


@pytest.mark.mininet
@pytest.mark.filterwarnings("ignore:.*cannot keep up")
def test_forged_frames_reach_the_nic_and_not_the_kernel():
    outer = Ether(src="02:00:00:00:00:09", dst="02:00:00:00:00:08") / IP(src="10.0.0.1", dst="10.0.0.2")

    def request(**pds):
        return outer / UDP() / PDSRequest(**{"psn": 1000, "dpdcid": 17} | pds) / SESRequest() / bytes(100)

    good = bytes(request())
    forged = [
        trimmed(request()),  # draws a NACK
        request(psn=2**30),  # is beyond any window
        good[:-1] + bytes([good[-1] ^ 1]),
        request(syn=1),
        request(dpdcid=999),
        request(dpdcid=18, psn=0),  # that queue pair speaks RoCE
        outer / UDP(sport=50000) / BTH(opcode=4, dqpn=17) / bytes(8),  # and this one does not
    ]
    traffic = flow("h0", "h1", "100kB", dscp=8), flow("h0", "h1", "100kB", name="roce", transport="rc")
    with live(star(2, *traffic, nic=UET)) as fabric:
        script = "import socket; s = socket.socket(17, 3); s.bind(('h0-eth0', 0))"
        script += f"; [s.send(f) for f in {[bytes(frame) for frame in forged]!r}]"
        assert fabric.net["h0"].pexec(["python", "-c", script])[1:] == ("", 0)
        wait_until(lambda: fabric.counters("s0", 0)["SAI_PORT_STAT_IF_IN_UCAST_PKTS"] == len(forged))
        fabric.resume()
        fabric.wait()
        at_host = fabric.counters("h1")
        kernel = fabric.net["h1"].cmd("nstat -asz IpInReceives").split()[1:3]
    assert kernel == ["IpInReceives", "0"]
    names = ("uet_rx_trimmed", "uet_tx_nacks", "rx_icrc_encapsulated", "rx_unsupported", "rx_unknown_qp")
    assert [at_host[name] for name in names] == [1, 1, 1, 1, 3]
    assert (fabric.result.summary["status"], fabric.result.summary["delivered_bytes"]) == ("complete", 200_000)


@pytest.mark.mininet
@pytest.mark.filterwarnings("ignore:.*(cannot keep up|nothing will be sent)")
def test_traffic_that_is_started_later_has_its_own_controller_and_is_trimmed():
    with live(star(4, nic=UET)) as fabric:
        fabric.start("incast", receiver="h0", size="300kB", cc="rccc")
        fabric.resume()
        fabric.wait()
        receiver = fabric.counters("h0")
    assert receiver["uet_rx_trimmed"] and receiver["uet_tx_credits"]
    assert run(load(fabric.result.folder / "scenario.toml"), out="again", plots=False).flows == fabric.result.flows


@pytest.mark.mininet
@pytest.mark.filterwarnings("ignore:.*(cannot keep up|nothing will be sent)")
def test_a_roce_fabric_refuses_uet_and_takes_other_keys_of_an_entry():
    with live(star(2)) as fabric:
        with pytest.raises(InputError, match="set up without UET"):
            fabric.start("flow", src="h0", dst="h1", size="1MB", transport="uet")
        fabric.start("flow", src="h0", dst="h1", size="1MB", qps=3, cc="dctcp")
        fabric.step("1us")
        assert len(fabric.queue_pairs()) == 3
