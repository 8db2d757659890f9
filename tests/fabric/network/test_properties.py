"""What must hold on any fabric, with any traffic and controller."""

from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from protocols.cc import BUILT_IN
from protocols.wire.packet import PauseFrame
from support import Tap, allreduce, build, finish, incast, loss, outcome, star

RATES = st.sampled_from(["10G", "25G", "37G", "100G", "400G"])
DELAYS = st.sampled_from(["0ns", "130ns", "1us", "3us"])


@st.composite
def topologies(draw):
    """With the number of hosts, and the switch that h0 is on."""
    kind = draw(st.sampled_from(["star", "leaf-spine", "dual-plane", "links"]))
    common = {"kind": kind, "rate": draw(RATES), "delay": draw(DELAYS)}
    if kind == "star":
        hosts = draw(st.integers(2, 7))
        return common | {"hosts": hosts}, hosts, "s0"
    if kind == "links":  # a tree of switches, since a cycle can deadlock PFC
        switches, hosts = draw(st.integers(1, 4)), draw(st.integers(2, 6))
        pairs = [(f"s{n}", f"s{draw(st.integers(0, n - 1))}") for n in range(1, switches)]
        pairs += [(f"h{n}", f"s{draw(st.integers(0, switches - 1)) if n else 0}") for n in range(hosts)]
        return common | {"links": [[a, b, draw(RATES), draw(DELAYS)] for a, b in pairs]}, hosts, "s0"
    leaves, each = draw(st.integers(1, 3)), draw(st.integers(2, 3))
    shape = {"leaves": leaves, "hosts_per_leaf": each, "spines": draw(st.integers(1, 2)), "uplink_rate": draw(RATES)}
    return common | shape, leaves * each, "leaf0"


@st.composite
def scenarios(draw):
    topology, count, first_switch = draw(topologies())
    hosts = st.sampled_from([f"h{n}" for n in range(count)])
    pair = st.lists(hosts, min_size=2, max_size=2, unique=True)
    rows = st.tuples(pair, st.integers(1, 150_000), st.integers(0, 20), st.sampled_from([26, 34]))
    flows = [
        [*ends, size, f"{start}us", dscp] for ends, size, start, dscp in draw(st.lists(rows, min_size=1, max_size=8))
    ]
    traffic = [{"kind": "flows", "flows": flows}]
    if algorithm := draw(st.sampled_from([None, "ring", "sharp"])):
        ranks = draw(st.lists(hosts, min_size=2, unique=True))
        traffic.append(allreduce(algorithm, 4 * draw(st.integers(1, 20_000)), ranks=ranks, iterations=2))
    lossless = draw(st.booleans())
    return {
        "seed": draw(st.integers(0, 1000)),
        "time_limit": "100s",
        "topology": topology,
        "switch": {"buffer": "8MB" if lossless else draw(st.sampled_from(["30kB", "1MB"]))},
        "ecn": {"kmin": "5kB", "kmax": "30kB", "mark_at": draw(st.sampled_from(["enqueue", "dequeue"]))},
        "pfc": {"enabled": lossless, "priorities": [3, 4], "reserved": draw(st.sampled_from([0, 4096]))}
        | draw(st.sampled_from([{"xoff": 1}, {"xoff": "12kB"}, {"alpha": 0.002}, {"xoff": "9kB", "quanta": 140}])),
        "nic": {
            "mtu": draw(st.sampled_from([512, 1000, 4096])),
            "ack_every": draw(st.sampled_from([1, 1, 7])),
            "qps": draw(st.sampled_from(["auto", 1, 3])),
            "recovery": draw(st.sampled_from(["go-back-n", "selective-repeat"])),
            "retries": 100,
        },
        "cc": {"name": draw(st.sampled_from(list(BUILT_IN)))},
        "traffic": traffic,
        "fault": [loss("h0", first_switch, 0.03)] if not lossless and draw(st.booleans()) else [],
    }


def check(document):
    """Runs it on the fast path, and again with a tap on each wire, which turns the fast path off."""
    fast = finish(build(document))
    check_invariants(document, fast)
    tapped = build(document)
    taps = {end: Tap(tapped, end.node, end.peer) for end in tapped.network.wires}
    assert outcome(finish(tapped)) == outcome(fast)
    assert not any(port.far_inbox for port in tapped.network.ports.values())
    if not document["fault"]:  # a frame that is lost on the wire never reaches the tap
        check_wires(document, tapped.network, taps)


def check_invariants(document, experiment):
    network, record = experiment.network, outcome(experiment)
    assert record.status == "complete", record.cause

    # Every byte that was posted arrived once, and every frame that was sent arrived or was dropped.
    assert sum(pair.send_queue.posted_bytes for pair in network.queue_pairs) == sum(
        pair.receive_queue.received_bytes for pair in network.queue_pairs
    )
    assert sorted(flow.size for flow in record.flows) == sorted(row[2] for row in document["traffic"][0]["flows"])
    assert all(each.check.wrong == 0 for each in record.collectives)
    if not document["pfc"]["enabled"]:  # pause frames are sent, but are no hops
        assert (
            sum(port.counted.tx_frames - port.counted.drops.on_wire for port in record.ports)
            == record.counters["packet_hops"]
        )

    for name, switch in network.switches.items():
        assert switch.ingress.buffer.free == network.settings.pool(network.layout.ends[name])
    assert not any(port.queue_bytes or port.paused for port in network.ports.values())
    if document["pfc"]["enabled"]:
        assert record.counters["drops"] == 0
    assert all(flow.end - flow.start >= flow.ideal for flow in record.flows)


def check_wires(document, network, taps):
    for end, tap in taps.items():
        assert network.ports[end].tx_bytes == sum(packet.frame_bytes for _, packet in tap.seen)
        for (earlier, _), (later, packet) in pairwise(tap.seen):
            assert (later - earlier) * end.rate >= (packet.frame_bytes + 20) * 8 * 10**12
    for name, switch in network.switches.items() if only_forwards(document) else ():
        ends = network.layout.ends[name]
        came, went = (
            sum(not isinstance(packet, PauseFrame) for end in side for _, packet in taps[end].seen)
            for side in (map(network.layout.far_end, ends), ends)
        )
        assert came == went + sum(port.drops for port in switch.ports)


def test_an_untapped_run_takes_the_fast_path():
    assert all(port.far_inbox for port in finish(build(star(3, incast("h2", 5000)))).network.ports.values())


def only_forwards(document):
    """Whether switches only forward. An aggregation node also takes packets in and makes new ones."""
    return all(entry.get("algorithm") != "sharp" for entry in document["traffic"])


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(scenarios())
def test_invariants(document):
    check(document)


@pytest.mark.slow
@settings(max_examples=5000, suppress_health_check=list(HealthCheck))
@given(scenarios())
def test_invariants_at_length(document):
    check(document)
