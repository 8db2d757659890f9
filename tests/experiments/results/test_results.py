import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

from experiments import InputError, load, open_result, run
from experiments.scenario.overrides import parse_values
from support import allreduce, cli, clos, flow, incast, star, write_scenario

SMALL = star(3, incast("h2", "300kB"), allreduce("ring", "12kB"))


def test_the_folder_and_its_columns(simulate):
    result = simulate(SMALL, plots=True, out="deep/out")
    plots = ("allreduce-latency", "controller-alpha", "link-load", "queue-depth", "sending-rate")
    tables = (
        "all-reduce", "flows", "fabric", "collectives-per-iteration-where-the-time-went",
        "slowest-flows-where-the-time-went",
    )  # fmt: skip
    assert {str(path.relative_to("deep/out")) for path in Path("deep/out").rglob("*.*")} == {
        ".written", "collectives.csv", "connections.csv", "events.csv", "findings.json", "flows.csv", "hops.csv",
        "ports.csv", "report.html", "run.json", "scenario.toml", "series/controllers.csv", "series/links.json",
        "series/ports.csv", "series/senders.csv", "slowdown.csv", "summary.json", "ideal.csv", "priorities.csv",
        "hosts.csv", "host_limits.csv", "packets.csv",
        *(f"plots/{name}.{ending}" for name in plots for ending in ("png", "svg", "pdf", "csv")),
        *(f"tables/{name}.{ending}" for name in tables for ending in ("md", "tex")),
    }  # fmt: skip
    assert ",".join(result.flows[0]) == "traffic,src,dst,size_bytes,start_ns,fct_ns,ideal_ns,slowdown"
    assert ",".join(result.collectives[0]) == (
        "traffic,collective,algorithm,ranks,size_bytes,iteration,time_ns,algbw_GBps,busbw_GBps,"
        "sent_bytes_per_rank,wrong,max_error,relative_error,recovery,last_to_start,late_ns"
    )
    reopened = open_result("deep/out")
    assert (reopened.summary, reopened.flows) == (result.summary, result.flows)
    assert (result.scenario["ecn"]["kmin"], result.scenario["cc"]["dcqcn"]["rate_ai"]) == ("100kB", "5Mbps")


def test_series_add_up_to_the_counters_and_stay_bounded(simulate):
    result = simulate(star(2, flow("h0", "h1", "400MB")))
    rows = [row for row in result.port_series if row["node"] == "h0"]
    times = [0] + [row["time_ns"] for row in rows]
    sent = sum(row["tx_Gbps"] * (row["time_ns"] - before) / 8 for row, before in zip(rows, times, strict=False))
    assert sent == pytest.approx(result.ports[0]["tx_bytes"] + 20 * result.ports[0]["tx_frames"], rel=1e-6)
    assert 256 <= len(rows) <= 513


def test_default_ecn_thresholds_scale_with_the_port_and_given_ones_do_not(simulate):
    document = clos("leaf-spine", flow("h0", "h1", 1))

    def thresholds(overrides):
        ports = simulate(document, {"topology.uplink_rate": "400G"} | overrides).ports
        return {(port["kmin_bytes"], port["kmax_bytes"]) for port in ports if port["node"] == "leaf0"}

    assert thresholds({}) == {(100_000, 400_000), (400_000, 1_600_000)}
    assert thresholds({"ecn.kmin": "5kB", "ecn.kmax": "9kB"}) == {(5000, 9000)}


def test_another_scenarios_results_need_force_and_other_files_stay(simulate):
    simulate(SMALL, out="out", pcap=True)
    Path("out/notes.txt").write_text("mine")
    simulate(SMALL, out="out")
    with pytest.raises(InputError, match="--force"):
        simulate(SMALL, {"seed": 2}, out="out")
    assert open_result("out").scenario["seed"] == 1
    simulate(SMALL | {"seeds": 2}, out="out", force=True)
    simulate(SMALL, {"seed": 2}, out="out", force=True)
    assert open_result("out").scenario["seed"] == 2
    assert Path("out/notes.txt").read_text() == "mine"
    assert not [*Path("out").glob("run-*"), *Path("out").glob("pcap")]


def test_a_rerun_removes_only_what_a_run_wrote(simulate):
    simulate(SMALL, out="out", pcap=True)
    mine = [Path("out", name) for name in ("pcap/mine.pcap", "series/mine.csv")]
    for path in mine:
        path.write_text("mine")
    mine.append(simulate(SMALL, {"seed": 2}, out="out/run-1").folder / "summary.json")
    simulate(SMALL, out="out")
    assert all(path.exists() for path in mine)
    assert not Path("out/pcap/h0-s0.pcap").exists()


def test_editing_the_saved_scenario_makes_it_another(simulate):
    saved = simulate(SMALL, out="out").folder / "scenario.toml"
    saved.write_text(saved.read_text().replace("seed = 1", "seed = 2"))
    with pytest.raises(InputError, match="--force"):
        run(load(saved), out="out")


def test_a_studys_table_keeps_different_all_reduces_apart():
    traffic = [
        allreduce("ring", "64kB", name="small", ranks=["h0", "h1"]),
        allreduce("ring", "8MB", name="large", ranks=["h2", "h3"]),
    ]
    done = cli("run", write_scenario(star(4, *traffic)), "--seeds=1", "--out=out")
    for row in open_result("out").results[0].collectives:
        (line,) = [line for line in done.stdout.splitlines() if row["traffic"] in line]
        assert f"{row['time_ns'] / 1000:.1f}" in line


def test_a_key_varied_twice_is_refused():
    done = cli("run", "single-flow", "--vary=nic.mtu=256,512", "--vary=nic.mtu=1024")
    assert (done.returncode, "given twice" in done.stderr) == (2, True)


def test_without_out_each_scenario_gets_its_own_folder(simulate):
    folders = [simulate(SMALL, {"seed": seed}).folder.name for seed in (1, 2, 1)]
    assert folders == ["scenario", "scenario-2", "scenario"]


def test_a_folder_without_a_summary_does_not_open(simulate):
    (simulate(SMALL, out="out").folder / "summary.json").unlink()
    with pytest.raises(InputError, match="no finished results"):
        open_result("out")


@pytest.mark.parametrize("study", [{}, {"seeds": 1}])
def test_results_hold_their_input_files(simulate, study):
    np.save("in.npy", np.ones((2, 3)))
    first = simulate(star(2, allreduce("sharp", input="in.npy", name="in.npy")) | study, out="out")
    Path("in.npy").unlink()
    again = run(load("out/scenario.toml"), out="out", plots=False)
    assert again.scenario == first.scenario
    assert np.load(next(Path("out").rglob("in.npy.npy"))).tolist() == [[2, 2, 2]] * 2


def test_a_study_runs_every_combination_and_survives_a_failure():
    cases = [{"name": "ok"}, {"name": "short", "set": {"time_limit": "1us"}}]
    write_scenario(SMALL | {"case": cases})
    done = cli("run", "scenario.toml", "--vary", "cc.name=none,dcqcn", "--seed=5", "--seeds=2", "--out=o", "--no-plots")
    assert done.returncode == 1
    study = open_result("o")
    assert [(row["cc.name"], row["case"], row["seed"], row["status"]) for row in study.runs] == [
        (name, case, seed, status)
        for name in ("none", "dcqcn")
        for case, status in (("ok", "complete"), ("short", "failed"))
        for seed in (5, 6)
    ]
    first = study.results[0]
    assert study.runs[0]["mean_fct_ns"] == pytest.approx(np.mean([row["fct_ns"] for row in first.flows]))
    assert study.runs[0]["collective_ns"] == first.collectives[0]["time_ns"]


def test_values_on_the_command_line():
    assert parse_values('1,2.5,true,100kB,"a,b",[h0,h1],[1,2]') == [1, 2.5, True, "100kB", "a,b", ["h0", "h1"], [1, 2]]


def test_users_names_stay_text():
    name = "=1+[bold]<script>$x^$/../é"
    np.save("in.npy", np.ones((2, 3)))
    traffic = [flow("h0", "h1", 1, name=name + "f"), allreduce("ring", name=name, input="in.npy")]
    done = cli("run", write_scenario(star(2, *traffic, case=[{"name": name}])), "--out=out")
    assert (done.returncode, name in done.stdout) == (0, True)
    study = open_result("out")
    assert study.runs[0]["case"] == study.results[0].collectives[0]["traffic"] == name
    assert len(list(study.results[0].folder.glob("tensors/*.npy"))) == 1
    assert all("<script>" not in page.read_text() for page in Path("out").rglob("report.html"))
    for path in Path("out").rglob("*.csv"):
        assert not any(cell.startswith("=") for row in csv.reader(path.read_text().splitlines()) for cell in row)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_files_written_under_sudo_belong_to_the_caller():
    done = cli("run", write_scenario(SMALL), "--seeds=1", "--pcap", env={"SUDO_UID": "4321", "SUDO_GID": "4322"})
    assert done.returncode == 0
    paths = [Path("results"), *Path("results").rglob("*")]
    assert {(path.stat().st_uid, path.stat().st_gid) for path in paths} == {(4321, 4322)}


def test_topo():
    write_scenario(clos("dual-plane"))
    topology = json.loads(cli("topo", "scenario.toml", "--json", "--plot", "fabric.png").stdout)
    assert (len(topology["hosts"]), len(topology["switches"]), len(topology["links"])) == (6, 10, 24)
    assert ["h0", "leaf3"] in topology["links"]
    assert Path("fabric.png").read_bytes().startswith(b"\x89PNG")
    assert "oversubscription 4:1" in cli("topo", "scenario.toml", "--set", "topology.uplink_rate=25G").stdout


def test_list_names_scenarios_that_load():
    names = [line.split()[0] for line in cli("list").stdout.splitlines()]
    assert "allreduce-congestion" in names
    assert all(load(name).runs for name in names)


def test_doctor_says_what_is_missing_and_notices_the_ssh_library():
    assert "Mininet is not installed" in cli("doctor", env={"PATH": "/nonexistent"}).stdout
    Path("fabric-3.2.dist-info").mkdir()
    Path("fabric-3.2.dist-info/METADATA").write_text("Name: fabric\nVersion: 3.2\n")
    done = cli("doctor", env={"PYTHONPATH": "."})
    assert (done.returncode, "SSH library" in done.stdout) == (2, True)
