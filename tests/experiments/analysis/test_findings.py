"""What `explain` blames, and how it says so."""

import json
from pathlib import Path

import pytest
from planted_pairs import DEVELOPMENT, MODEL, measure

from experiments.analysis.explain.diagnosis import diagnose
from experiments.analysis.explain.stats import ConnectionStats, LinkStats
from experiments.analysis.explain.wording import duration, first_few
from experiments.reporting.diagnosis_text import as_json, findings
from support import allreduce, fabric, fault, flow, incast, loss, star

pytestmark = pytest.mark.filterwarnings("ignore::experiments.FabriclabWarning")

NO_CONTROLLER = {"cc": {"name": "none"}}
TWO_FLOWS = [flow("h0", "h2", "1MB"), flow("h1", "h3", "1MB")]


def two_leaves(*traffic, spines=2, hosts=2, **tables):
    return fabric("leaf-spine", *traffic, leaves=2, spines=spines, hosts_per_leaf=hosts, tables=NO_CONTROLLER | tables)


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 30), marks=pytest.mark.slow)], ids=len)
def test_two_planted_causes_are_both_named(seeds):
    outcomes, false = measure(DEVELOPMENT, seeds, Path())
    assert sum(each.together == 2 for each in outcomes) >= len(seeds)
    assert sum(each.is_named and each.is_first for each in outcomes) >= 0.95 * len(outcomes)
    assert not any(false)


@pytest.mark.parametrize(
    ("life", "mean"), [((10, 20), 2.7), ((0, 40), 1.425), ((20, 30), 1), ((12.5, 13), 3), ((50, 60), 0), ((15, 15), 0)]
)
def test_the_mean_number_of_connections_on_a_link(life, mean):
    def connection(start, end):
        return ConnectionStats(0, {"traffic": "t", "src": "a", "dst": "b", "start_ns": start, "end_ns": end}, [])

    link = LinkStats({"node": "a", "peer": "b", "rate_bps": 1, "up": 1})
    link.connections = [connection(*each) for each in ((0, 40), (10, 20), (12, 19), (15, 15))]
    assert link.mean_connections(connection(*life)) == pytest.approx(mean)
    assert sum(link.overlaps(connection(*life)).values()) == pytest.approx(mean)


def test_a_finding_gives_the_time_of_one_flow_beside_its_own(simulate):
    result = simulate(star(5, incast("h0", 409_600), **NO_CONTROLLER))
    (cause,) = diagnose(result).causes
    # Each waits for the others' 300 frames of 4,178 B, less those that follow its own last one. Alone it takes 37.8 µs.
    assert cause.finding == (
        "An incast of 4 senders (h1, h2, h3 and h4) overloaded the port from s0 to h0. "
        'This added 99.8 µs to each of 4 flows of "incast", which took 138 µs on average.'
    )
    assert cause.lost_ns == pytest.approx(4 * 298.5 * 4178 * 0.08, rel=0.001)
    assert json.loads((result.folder / "findings.json").read_text())[0] == cause.finding


def test_lists_and_times_read_well():
    assert [first_few("abcde"[:n], 2) for n in (1, 2, 3, 5)] == ["a", "a and b", "a, b and c", "a, b and 3 more"]
    assert [duration(520), duration(2_345_600), duration(4e6, 2e8)] == ["0.52 µs", "2,346 µs", "4.0 ms"]


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("dscp", [0, 26, 34])
def test_only_a_flow_in_the_paused_priority_is_a_victim(simulate, dscp, older):
    noise = incast("h3", "1MB", senders=["h0", "h1", "h4"])
    tables = {"pfc": {"xoff": "30kB", "priorities": [3, 4]}, "nic": {"window": "bdp"}}
    result = simulate(two_leaves(noise, flow("h2", "h5", "1MB", dscp=dscp), spines=1, hosts=3, **tables))
    if older and dscp != 34:  # without priorities in the results, only a lossy one can be told apart
        for row in result.connections:
            del row["priority"]
    found = as_json(diagnose(result))
    (tree,) = [each for each in found["pause_trees"] if each["root"] == ["leaf1", "h3"]]
    assert tree["victims"] == (["h2 → h5 (flow)"] if dscp == 26 else [])
    assert ("pfc-spreading" in [cause["kind"] for cause in found["causes"]]) == (dscp == 26)


def test_a_flow_that_ended_before_the_pauses_is_no_victim(simulate):
    noise = incast("h3", "1MB", senders=["h0", "h1", "h4"], start="100us")
    result = simulate(two_leaves(noise, flow("h2", "h5", "100kB"), spines=1, hosts=3, pfc={"xoff": "30kB"}))
    assert [tree.victims for tree in diagnose(result).pause_trees] == [[]]


def test_drops_without_a_route_are_blamed_on_the_link_that_was_down(simulate):
    link = ["leaf1", "spine0"]
    faults = [fault("link-down", "0us", link=link, convergence="0us"), fault("link-up", "300us", link=link)]
    result = simulate(two_leaves(flow("h0", "h2", 40_960), spines=1, fault=faults))
    (cause,) = diagnose(result).causes
    assert (cause.kind, cause.where) == ("loss", link)
    assert "went down, for 300 µs. Meanwhile leaf0 had no route for 10 packets." in cause.finding


def test_a_flapping_link_says_how_often_it_went_down(simulate):
    flap = fault("link-flap", "10us", link=["h0", "s0"], down_for="5us", up_for="15us", until="60us")
    result = simulate(star(2, flow("h0", "h1", "1MB"), fault=[flap]))
    assert "between h0 and s0 went down 3 times, for 15.0 µs in all" in diagnose(result).causes[0].finding


def test_a_watchdogs_drops_are_blamed_on_the_storm(simulate):
    tables = {"watchdog": {"enabled": True, "detection": "100us", "restoration": "100us"}, "nic": {"timeout": "500us"}}
    storm = fault("pause-storm", "10us", host="h1", until="1ms")
    result = simulate(star(2, flow("h0", "h1", "500kB"), fault=[storm], **tables))
    (cause,) = diagnose(result).causes
    assert cause.kind == "pause-storm"
    assert f"watchdog dropped {result.summary['drops_by_reason']['watchdog']} packets" in cause.finding


def test_a_storm_that_holds_only_the_end_of_a_message_is_found(simulate):
    """The sender times its first packet, which gets through, and has sent all the others before that one's ACK."""
    broadcast = allreduce("ring", 40_960, slice=40_960) | {"kind": "broadcast"}
    result = simulate(star(2, broadcast, fault=[fault("pause-storm", "2us", host="h1", until="200us")]))
    (cause,) = diagnose(result).causes
    assert (cause.kind, cause.lost_ns) == ("pause-storm", pytest.approx(198_000, rel=0.01))


def test_a_full_buffer_names_the_senders_that_filled_it(simulate):
    tables = {"pfc": {"enabled": False}, "switch": {"buffer": "100kB"}, "nic": {"timeout": "100us"}}
    first = diagnose(simulate(star(4, incast("h0", "300kB"), **tables, **NO_CONTROLLER))).causes[0]
    assert "for h0 because its buffer was full. That port was fed by h1, h2 and h3." in first.finding


def test_a_one_way_loss_names_its_direction(simulate):
    result = simulate(star(2, flow("h0", "h1", "1MB"), fault=[loss("s0", "h1", 0.02) | {"one_way": True}]))
    lost = result.summary["counters"]["drops"]
    assert f"s0 → h1 lost {lost} frames on the wire, and none in the other" in diagnose(result).causes[0].finding


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"switch": {"hash_fields": ["dst_port"]}}, "were hashed onto"),
        ({"path": [{"src": f["src"], "dst": f["dst"], "via": ["spine0"]} for f in TWO_FLOWS]}, "were pinned to"),
    ],
)
def test_a_collision_says_how_the_flows_came_there(simulate, tables, words):
    (cause,) = diagnose(simulate(two_leaves(*TWO_FLOWS, **tables))).causes
    assert cause.kind == "ecmp-collision" and f"h0 → h2 and h1 → h3 {words}" in cause.finding


def test_a_fabric_with_room_for_its_hosts_is_never_oversubscribed(simulate):
    ring = allreduce("ring", "2MiB", tensors=False)
    lossy = simulate(two_leaves(ring, spines=1, hosts=1, fault=[loss("h0", "leaf0", 0.01)], nic={"timeout": "50us"}))
    assert [cause.kind for cause in diagnose(lossy).causes] == ["loss"]
    down = fault("link-down", "0us", link=["leaf0", "spine0"], convergence="0us")
    (cause,) = diagnose(simulate(two_leaves(*TWO_FLOWS, fault=[down]), out="down")).causes
    assert (cause.kind, cause.where) == ("loss", ["leaf0", "spine0"])


def test_a_collision_in_the_upper_tier_of_a_fat_tree_is_no_oversubscription(simulate):
    links = [[f"h{n}", f"e{n}"] for n in range(4)]
    links += [[f"e{edge}", f"a{edge // 2 * 2 + n}"] for edge in range(4) for n in range(2)]
    links += [[f"a{n}", f"c{n % 2}"] for n in range(4)]
    pins = [{"src": each["src"], "dst": each["dst"], "via": ["c0"]} for each in TWO_FLOWS]
    (cause,) = diagnose(
        simulate(fabric("links", *TWO_FLOWS, links=links, tables=NO_CONTROLLER | {"path": pins}))
    ).causes
    assert (cause.kind, cause.where) == ("ecmp-collision", ["a0", "c0"])


def test_a_ring_that_keeps_crossing_the_spine_gets_advice(simulate):
    ring = allreduce("ring", "512KiB", ranks=["h0", "h2", "h1", "h3"], tensors=False)
    diagnosis = diagnose(simulate(two_leaves(ring, spines=1)))
    assert diagnosis.causes[0].kind == "oversubscription"
    assert "takes its ring out of leaf0 2 times" in findings(diagnosis)[-1]


def test_a_training_job_waits_for_the_network_and_the_culprit_is_named(simulate):
    job = {"kind": "training", "name": "job", "data_parallel": 2, "tensor_parallel": 2, "micro_batches": 1} | MODEL
    job |= {"ranks": ["h0", "h1", "h4", "h5"], "gpu_tflops": 100.0, "scale": 0.25}
    shape = {"servers": 4, "rails": 2, "servers_per_leaf": 2, "spines": 1}
    alone = simulate(fabric("rail", job, **shape)).steps[0]
    result = simulate(fabric("rail", job, flow("h2", "h6", "8MB", name="other"), **shape), out="shared")
    (step,), found = result.steps, as_json(diagnose(result))
    added = step["time_ns"] - alone["time_ns"]
    assert added > 0.2 * alone["time_ns"]
    assert step["bubble_ns"] == 0
    assert step["data_ns"] - alone["data_ns"] == pytest.approx(added, rel=0.01)
    assert [(row["what"], row["ideal_ns"]) for row in found["collectives"]] == [
        ("step", pytest.approx(alone["time_ns"], rel=0.15))
    ]
    first = found["causes"][0]
    (effect,) = [each for each in first["effects"] if each["traffic"] == "job"]
    assert (first["kind"], first["where"], set(first["culprits"])) == ("oversubscription", ["leaf0"], {"job", "other"})
    assert effect["delay_ns"] == pytest.approx(added, rel=0.3)
