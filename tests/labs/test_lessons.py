"""Each lab's lesson, read from its results. The expected values are worked out in the handouts' terms."""

from statistics import fmean

import pytest
from scapy.utils import rdpcap

from experiments import load, run
from experiments.scenario.built_in.lab05_scoreboard import ranking
from protocols.layers import RETH
from support import events, loads, tshark

slow = pytest.mark.slow
pytestmark = pytest.mark.parametrize("seed", [1, pytest.param(2, marks=slow), pytest.param(3, marks=slow)])

# The time of a byte of payload at 100 Gb/s, with 82 bytes of overhead on each 4,096.
NS_PER_BYTE = 0.08 * 4178 / 4096


def lab(name, seed, overrides=None):
    """The runs of a lab, by their varied values and then their case."""
    study = run(load(name, {"seed": seed} | (overrides or {})), plots=False)
    assert not study.failures()
    keys = [key for key in study.varied if key != "seed"] + (["case"] if study.runs[0]["case"] else [])
    return {" ".join(str(row[key]) for key in keys): each for row, each in zip(study.runs, study.results, strict=True)}


def times(result, traffic=None):
    return [flow["fct_ns"] for flow in result.flows if traffic in (None, flow["traffic"])]


def count(result, counter):
    return result.summary["counters"][counter]


def mean(rows, column, from_ms, to_ms, **where):
    chosen = [row for row in rows if from_ms < row["time_ns"] / 1e6 <= to_ms and where.items() <= row.items()]
    return fmean(row[column] for row in chosen)


def collective_times(runs):
    return {name: fmean(row["time_ns"] for row in result.collectives) for name, result in runs.items()}


def test_lab01_a_write_is_cut_into_padded_packets_and_congestion_shows_as_marks_cnps_and_pauses(seed):
    result = run(load("lab01-wire", {"seed": seed}), plots=False, pcap=True)
    sender, receiver = (result.folder / f"pcap/{host}-s0.pcap" for host in ("h0", "h2"))
    # 58 bytes of headers and ICRC, 16 of RETH in the first, and 2,501 = 1,024 + 1,024 + 453, which takes 3 of pad.
    frames = tshark(sender, "infiniband.bth.opcode", "infiniband.bth.psn", "infiniband.bth.padcnt", "frame.len")
    assert [tuple(map(int, frame)) for frame in frames[:6]] == [
        (6, 0, 0, 1098), (7, 1, 0, 1082), (8, 2, 3, 514), (17, 0, 0, 62), (17, 1, 0, 62), (17, 2, 0, 62),
    ]  # fmt: skip
    assert rdpcap(str(sender), 1)[0][RETH].length == 2501
    # The three frames, the first again at the switch, the last ACK twice, and four link crossings.
    assert times(result, "hello") == [pytest.approx((1122 + 1106 + 538 + 1122 + 2 * 86) * 0.08 + 4000)]

    def seen(path, where):
        return len(tshark(path, "frame.number", where=where))

    marked, cnp = "ip.dsfield.ecn == 3", "infiniband.bth.opcode == 129"
    assert seen(sender, marked) == 0 < seen(receiver, marked)
    assert 0 < seen(sender, cnp) < seen(receiver, cnp)
    assert tshark(sender, "macc.cbfc.pause_time.c3", where="macc")[:2] == [["65535"], ["0"]]
    assert seen(receiver, "macc") == 0


def test_lab02_pfc_ends_the_drops_and_dcqcn_the_standing_queue(seed):
    lossy, pfc, by_port, dcqcn = lab("lab02-incast", seed).values()
    least = 8 * 10e6 * NS_PER_BYTE
    assert count(lossy, "retransmits") > 8 * 10e6 / 4096  # more than there was to send
    assert max(times(lossy)) > 1.3 * least
    assert count(pfc, "drops") == count(dcqcn, "drops") == 0
    assert max(times(pfc)) == pytest.approx(least, rel=0.005)
    assert mean(pfc.port_series, "queue_bytes", 2, 6, peer="h8") > 1.5e6
    assert mean(dcqcn.port_series, "queue_bytes", 2, 6, peer="h8") < 150e3
    assert count(dcqcn, "pfc_pauses") < count(pfc, "pfc_pauses") / 50
    assert 1.05 * least < max(times(dcqcn)) < 1.25 * least
    # One CNP in 4 us is too few for eight senders, so PFC goes on working.
    assert count(by_port, "cnps") <= max(times(by_port)) / 4000 + 1
    assert count(by_port, "drops") == 0 and count(by_port, "pfc_pauses") > 100 * count(dcqcn, "pfc_pauses")
    assert least < max(times(by_port)) < max(times(dcqcn))


def test_lab03_pfc_shares_by_port_and_holds_the_victim_to_its_neighbours_rate(seed):
    pfc, dcqcn = lab("lab03-victim", seed).values()
    assert mean(pfc.sender_series, "tx_Gbps", 0.5, 3, traffic="near") == pytest.approx(50, rel=0.05)
    assert mean(pfc.sender_series, "tx_Gbps", 0.5, 3, traffic="far") == pytest.approx(50 / 3, rel=0.05)
    assert times(pfc, "victim") == [pytest.approx(6 * 3e6 * NS_PER_BYTE, rel=0.15)]
    for host in ("h0", "h1", "h2", "h4"):
        assert mean(dcqcn.sender_series, "tx_Gbps", 1.5, 6, src=host) == pytest.approx(25, rel=0.2)
    assert times(dcqcn, "victim") == [pytest.approx(3e6 * NS_PER_BYTE, rel=0.05)]


@slow
def test_lab04_the_thresholds_set_the_queue_and_hardly_the_throughput(seed):
    runs = lab("lab04-dcqcn", seed)
    step, paper, high = (mean(result.port_series, "queue_bytes", 40, 90, peer="h2") for result in runs.values())
    assert step < 5e3 < paper < 50e3 and high > 250e3
    for name, result in runs.items():
        assert mean(result.port_series, "tx_Gbps", 3, 6, peer="h2") < 38  # the first cuts are too deep
        rates = [mean(result.sender_series, "tx_Gbps", 40, 90, traffic=flow) for flow in ("first", "second")]
        assert sum(rates) > 39
        assert min(rates) > (15 if name == "step" else 17)
        assert count(result, "pfc_pauses") == 0


def test_lab05_the_starter_comes_last_and_the_solution_first(seed):
    built_in = lab("lab05-controller", seed)
    solved = run(load("lab05-controller", {"seed": seed, "cc.name": "lab05_solution.py:Solution"}), plots=False)
    best, *others, worst = ranking([result.folder for result in (*built_in.values(), solved)])
    assert (best.controller, worst.controller) == ("lab05_solution.py:Solution", "lab05_starter.py:Mine")
    assert len(others) == 5
    assert best.link_use > 0.95 and best.fairness > 0.99 and count(solved, "pfc_pauses") == 0
    # The starter fills the link too. A message then waits behind more than 1 MB, or 80 us, on a path of 4.2.
    assert worst.link_use > 0.98 and worst.short_p99_slowdown > 20
    assert best.short_p99_slowdown < (4.2 + 3 * 0.334) / 4.2  # it waits behind fewer than three packets


@slow
def test_lab06_hashes_collide_a_shared_seed_polarizes_and_planes_even_out_the_downlinks(seed):
    runs = lab("lab06-ecmp", seed)
    alone = 2e6 * NS_PER_BYTE
    assert fmean(times(runs["spray"])) < 1.25 * alone
    assert fmean(times(runs["ECMP"])) > 2 * alone
    assert fmean(times(runs["polarized"])) > 1.5 * fmean(times(runs["ECMP"]))
    assert loads(runs["polarized"], "spine", "core").count(0) == 128 * 3 / 4
    assert loads(runs["ECMP"], "spine", "core").count(0) < 128 / 4
    # Each host receives two stripes of 1 MB. ACKs add a little.
    assert max(loads(runs["dual-ToR"], "leaf", "h")) > 2e6
    assert all(1e6 < each < 1.1e6 for each in loads(runs["dual-plane"], "leaf", "h"))


@slow
def test_lab07_steps_decide_small_messages_bytes_large_ones_and_queues_upset_the_order(seed):
    time = collective_times(lab("lab07-allreduce", seed))
    assert time["4KiB sharp idle"] < 6_000  # four links
    assert time["4KiB ring idle"] > 30 * 2_000  # 30 steps of at least two links
    assert time["4KiB sharp idle"] < time["4KiB tree idle"] < time["4KiB ring idle"] / 2
    assert time["4MiB sharp idle"] == pytest.approx(2**22 * NS_PER_BYTE, rel=0.05)
    assert time["4MiB ring idle"] == pytest.approx(30 / 16 * 2**22 * NS_PER_BYTE, rel=0.05)
    assert time["4MiB ring idle"] < time["4MiB tree idle"]
    # How much congestion costs depends on which spines the incast's flows hash to.
    for name in (name for name in time if name.endswith("idle")):
        assert time[name.replace("idle", "congested")] > 2 * time[name]
    assert time["4MiB sharp congested"] > max(time["4MiB ring congested"], time["4MiB tree congested"])
    more_slots = {"size": "4MiB", "algorithm": "sharp", "slots": 512}
    wider = collective_times(lab("lab07-allreduce", seed, {"traffic": {"gradients": more_slots}}))
    assert wider["congested"] < time["4MiB sharp congested"] / 3


def test_lab08_a_dead_link_costs_little_a_storm_stops_bystanders_and_the_watchdog_frees_them(seed):
    healthy, down, storm, watched, deadlock = lab("lab08-failures", seed).values()
    assert times(healthy) == [pytest.approx(2 * 5e6 * NS_PER_BYTE, rel=0.02)] * 2
    assert 100e3 < max(times(down)) - max(times(healthy)) < 200e3  # convergence, and what was lost meanwhile
    assert count(storm, "drops") == 0 and min(times(storm)) > 5e6  # the storm ends at 5 ms
    assert times(watched, "b")[0] == pytest.approx(times(healthy, "b")[0] + 1e6, rel=0.05)  # detection takes 1 ms
    assert count(watched, "drops") > 0 and times(watched, "a") > times(storm, "a")
    assert events(deadlock).count("deadlock") > 1  # the watchdog does not remove the cause
    with pytest.warns(Warning):
        unwatched = run(load("lab08-failures", {"seed": seed, "watchdog.enabled": False}), plots=False).results[-1]
    assert unwatched.summary["status"] == "failed" and "deadlock" in unwatched.summary["cause"]


@slow
def test_lab09_routes_make_the_large_gap_and_headers_a_small_one(seed):
    time = collective_times(lab("lab09-infiniband", seed))
    assert time["ring RoCEv2"] > 1.8 * time["ring InfiniBand"]  # at least two flows on some link
    # Each link carries a packet and an ACK for every 4,096 bytes.
    headers = (4096 + 82 + 86) / (4096 + 26 + 30)
    assert time["ring RoCEv2, pinned"] / time["ring InfiniBand"] == pytest.approx(headers, abs=0.01)
    assert time["sharp RoCEv2"] / time["sharp InfiniBand"] == pytest.approx(headers, abs=0.01)
    assert time["ring InfiniBand"] / time["sharp InfiniBand"] == pytest.approx(30 / 16, rel=0.1)


@slow
def test_lab10_compute_shrinks_with_more_gpus_and_the_bubble_and_the_gradients_do_not(seed):
    steps = {name: result.steps[0] for name, result in lab("lab10-scaling", seed).items()}

    def efficiency(rate, replicas):
        return steps[f"{rate} 1"]["time_ns"] / steps[f"{rate} {replicas}"]["time_ns"] / replicas

    for replicas in (2, 4, 8):
        step, batches = steps[f"400Gbps {replicas}"], 16 / replicas
        assert step["compute_ns"] == pytest.approx(steps["400Gbps 1"]["compute_ns"] / replicas, rel=0.001)
        assert step["bubble_ns"] / step["time_ns"] == pytest.approx(1 / (batches + 1), rel=0.1)
        assert efficiency("50Gbps", replicas) < efficiency("400Gbps", replicas) < efficiency("400Gbps", replicas // 2)
    assert steps["50Gbps 2"]["data_ns"] < steps["50Gbps 4"]["data_ns"] < steps["50Gbps 8"]["data_ns"]
    assert steps["400Gbps 8"]["bubble_ns"] > 5 * steps["400Gbps 8"]["data_ns"]
    assert steps["50Gbps 8"]["data_ns"] > steps["50Gbps 8"]["compute_ns"]


@slow
def test_lab11_classes_divide_a_port_by_their_rules_and_one_class_by_its_senders(seed):
    runs = lab("lab11-classes", seed)
    alone = 10e6 * NS_PER_BYTE
    for case, share in {"one class": 1 / 4, "equal": 1 / 2, "weighted": 0.8, "storage limited": 0.7}.items():
        assert times(runs[case], "training") == [pytest.approx(alone / share, rel=0.04)]
    assert max(times(runs["storage limited"], "storage")) == pytest.approx(36e6 * NS_PER_BYTE / 0.3, rel=0.01)
    assert times(runs["storage strict"], "training") == [pytest.approx(46e6 * NS_PER_BYTE, rel=0.02)]
    # In one class a query waits behind four senders' 200 kB, and in its own behind one packet.
    assert max(times(runs["one class"], "queries")) > 4 * 200e3 * 0.08
    assert max(times(runs["equal"], "queries")) < 4200 + 2 * 4178 * 0.08


@slow
def test_lab12_spraying_fills_all_paths_and_trimming_keeps_the_queue_short(seed):
    runs = lab("lab12-uet", seed)
    assert max(times(runs["uet healthy"])) < 1.15 * 8e6 * NS_PER_BYTE
    assert all(each > 6e6 for each in loads(runs["uet healthy"], "leaf0", "spine"))
    assert all(each % (8e6 * 4158 / 4096) < 5e4 for each in loads(runs["rc healthy"], "leaf0", "spine"))  # whole flows
    slow_link, *others = loads(runs["uet slow link"], "leaf0", "spine")
    assert slow_link < min(others)
    rc, uet = runs["rc incast"], runs["uet incast"]
    assert count(uet, "pfc_pauses") == count(uet, "drops") == count(rc, "trims") == 0 < count(uet, "trims")
    assert rc.summary["peak_queue_bytes"] > 5 * uet.summary["peak_queue_bytes"]
    # UET has 106 bytes around each payload, and the preamble and gap take 20.
    assert max(times(uet)) == pytest.approx(7 * 2e6 * 0.08 * (4096 + 126) / 4096, rel=0.05)


@slow
def test_lab13_the_expert_job_needs_the_spines_and_the_dense_one_does_not(seed):
    if seed != 1:
        pytest.skip("adaptive routing uses no hash, so the seed changes nothing")
    step = {name: result.steps[0]["time_ns"] for name, result in lab("lab13-fabric", seed).items()}
    assert step["1 dense"] < 1.05 * step["8 dense"]
    assert step["1 expert"] > 2 * step["8 expert"]
