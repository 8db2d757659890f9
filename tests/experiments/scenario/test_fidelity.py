"""What the flow model refuses or warns of, its limits, and that its runs repeat and can be interrupted."""

import signal
import subprocess
from pathlib import Path

import pytest

from experiments import FabriclabWarning, InputError, load, open_result
from support import EXAMPLES, FABRICLAB, allreduce, cli, fabric, fault, flow, loss, star, wait_until, write_scenario

ONE_FLOW = flow("h0", "h1", "1MB")
JOB = {"kind": "training", "tensor_parallel": 8, "pipeline_parallel": 2, "data_parallel": 16}
REAL_SIZE = fabric("rail", JOB, servers=32, servers_per_leaf=8, spines=8, rate="400Gbps")


def load_flows(document, **overrides):
    return load(write_scenario(document), {"fidelity": "flow"} | overrides)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (star(2, ONE_FLOW, fault=[loss("h0", "s0", 0.1)]), "fault.0: the flow model cannot run a loss fault"),
        (star(2, ONE_FLOW, fault=[fault("pause-storm", "0us", host="h1")]), "cannot run a pause-storm fault"),
        (star(2, allreduce("ring", "1MB", tensors=True)), "tensors: the flow model cannot run real tensors"),
        (star(2, ONE_FLOW, switch={"balance": "flowlet"}), "switch.balance: the flow model cannot run flowlet"),
        (star(2, ONE_FLOW, switch={"balance": f"{EXAMPLES}/power_of_two.py:PowerOfTwo"}), "cannot run PowerOfTwo"),
        (fabric("dragonfly", ONE_FLOW, tables={"switch": {"balance": "adaptive"}}), "balancing in a dragonfly"),
        (star(2, ONE_FLOW, nic={"transport": f"{EXAMPLES}/receiver_credit.py:ReceiverCredit"}), "nic.transport"),
    ],
)
def test_what_needs_packets_is_refused_by_name(document, message):
    with pytest.raises(InputError, match=message):
        load_flows(document)


@pytest.mark.parametrize("options", [["--pcap"], ["--backend", "mininet"], ["--codec", "scapy"]])
def test_what_needs_frames_is_refused_before_anything_is_written(options):
    shown = cli("run", "single-flow", "--fidelity", "flow", *options)
    assert shown.returncode == 2 and "needs frames, and the flow model has none" in shown.stderr
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"cc": {"name": f"{EXAMPLES}/aimd.py:AIMD"}}, "cc.name: the flow model does not run AIMD"),
        ({"watchdog": {"enabled": True}}, "watchdog.enabled: has no effect"),
        (
            {
                "switch": {"balance": "adaptive"},
                "fault": [fault("link-degrade", "0us", link=["h0", "s0"], rate="1Gbps")],
            },
            "adaptive routing would avoid a slow link",
        ),
    ],
)
def test_a_setting_that_it_cannot_follow_draws_a_warning(tables, message):
    with pytest.warns(FabriclabWarning, match=message):
        load_flows(star(2, ONE_FLOW, **tables))


def test_a_users_algorithm_and_topology_run_in_it(simulate):
    topology = {"kind": f"{EXAMPLES}/jellyfish.py:jellyfish"}
    ranks = [f"h{number}" for number in range(8)]
    traffic = [allreduce(f"{EXAMPLES}/swing.py:Swing", "8MiB", ranks=ranks)]
    (row,) = simulate({"fidelity": "flow", "topology": topology, "traffic": traffic}).collectives
    assert (row["algorithm"], row["sent_bytes_per_rank"], row["wrong"]) == ("Swing", 14 * 2**20, None)


def test_a_packet_run_that_is_too_large_suggests_it_and_topo_has_no_such_limit():
    name = write_scenario(REAL_SIZE)
    refused = cli("run", name)
    assert refused.returncode == 2 and "--set fidelity=flow" in refused.stderr
    assert "hosts 256" in cli("topo", name).stdout
    assert load_flows(REAL_SIZE).runs[0][1].config.time_limit == 1000 * 10**12


def test_its_work_and_its_memory_are_limited_too():
    with pytest.raises(InputError, match=r"transfers, and limits\.transfers is 100,000,000"):
        load_flows(REAL_SIZE, **{"traffic.training.steps": 60_000})
    with pytest.raises(InputError, match="GiB of memory"):
        load_flows(fabric("fat-tree", {"kind": "all-to-all", "size": "1GiB"}, k=32))


def test_scale_still_works_with_a_warning():
    with pytest.warns(FabriclabWarning, match=r"traffic\.training\.scale: a smaller job"):
        assert load(write_scenario(REAL_SIZE), {"traffic.training.scale": 0.001}).runs[0][1].has_traffic


def test_runs_repeat_exactly_whatever_the_hash_seed_and_what_is_not_modelled_is_empty():
    traffic = {"kind": "poisson", "load": 0.6, "duration": "2ms"}, allreduce("tree", "8MiB", iterations=3)
    tables = {"fidelity": "flow", "fault": [fault("switch-down", "300us", switch="core0")], "nic": {"qps": 2}}
    name = write_scenario(fabric("fat-tree", *traffic, tables=tables))
    for seed in "12":
        assert cli("run", name, "--no-plots", "--out", seed, env={"PYTHONHASHSEED": seed}).returncode == 0
    for path in [*Path("1").rglob("*.csv"), Path("1/summary.json")]:
        assert path.read_bytes() == Path("2", path.relative_to("1")).read_bytes()
    result = open_result("1")
    assert result.run["fidelity"] == "flow"
    assert {*result.summary["counters"].values(), result.summary["peak_queue_bytes"]} == {None}
    assert {row[key] for row in result.ports for key in ("ecn_marks", "paused_ns", "buffer_drops")} == {None}
    assert {row["queue_bytes"] for row in result.port_series} == {None}


@pytest.mark.slow
def test_ctrl_c_keeps_the_steps_that_were_done():
    name = write_scenario(REAL_SIZE | {"fidelity": "flow"})
    command = [FABRICLAB, "run", name, "--no-plots", "--set=traffic.training.steps=2000", "--out=out"]
    with subprocess.Popen([*command, "--set=traffic.training.layers=2"], stderr=subprocess.PIPE, text=True) as process:
        assert "note: this will take about" in wait_until(process.stderr.readline)
        assert "% done" in wait_until(process.stderr.readline)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    result = open_result("out")
    assert result.summary["status"] == "interrupted" and 0 < len(result.steps) < 2000
