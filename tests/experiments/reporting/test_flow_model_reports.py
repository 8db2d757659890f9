import json
import re
from pathlib import Path

import pytest

from experiments import InputError, load, open_live, run
from experiments.reporting import findings, load_plots, page
from experiments.reporting.assumptions import assumptions
from experiments.reporting.explorer import run_data
from experiments.reporting.study_tables import tables_of
from experiments.results.files import read_csv
from plotting import drawn
from support import EXAMPLES, allreduce, cli, flow, incast, loads, star, write_scenario

INCAST = star(4, incast("h3", "400kB"), fidelity="flow")
PACKET_COLUMNS = {"marks", "CNPs", "pauses", "drops", "retransmits", "peak queue\n(kB)"}
IDEAL = "assumes ideal congestion control"


def headings(result):
    return {column.heading for table in tables_of(result) for column in table.columns}


def plots(result):
    return {path.stem for path in result.folder.glob("plots/*.png")}


def test_a_run_leaves_out_what_only_packets_have(simulate):
    result = simulate(INCAST, plots=True)
    assert plots(result) == {"link-load", "sending-rate"}
    assert PACKET_COLUMNS.isdisjoint(headings(result))
    html = (result.folder / "report.html").read_text()
    assert IDEAL in html
    assert "An incast of 3 senders" in html
    assert "never fired" not in html


def test_a_study_of_both_models_has_empty_cells_for_the_flow_model():
    study = run(load(write_scenario(INCAST), vary={"fidelity": ["packet", "flow"]}, seeds=2))
    for table in tables_of(study):
        (drops,) = (column for column in table.columns if column.heading == "drops")
        assert {row["fidelity"]: drops.show(row)[0] for row in table.rows} == {"packet": "0", "flow": "-"}
    queues = read_csv(study.folder / "plots/queue-depth.csv", ["series"])
    assert {"packet", "flow"} & {row["series"] for row in queues} == {"packet"}
    assert PACKET_COLUMNS.isdisjoint(headings(run(load(write_scenario(INCAST), seeds=2), plots=False, out="flows")))


@pytest.mark.filterwarnings("ignore::experiments.FabriclabWarning")
@pytest.mark.parametrize(
    ("controller", "said"),
    [
        ("none", None),
        ("dctcp", None),
        ("hpcc", None),
        ("dcqcn", "measured error is large"),
        ("timely", "error is unknown"),
        (f"{EXAMPLES / 'aimd.py'}:AIMD", "error is unknown"),
    ],
)
def test_zoom_is_suggested_by_the_controllers_error(simulate, controller, said):
    first, *others = assumptions([simulate(INCAST, {"cc.name": controller}, out="a b")], with_path=True)
    assert IDEAL in first
    assert [said in note and "`fabriclab zoom 'a b'`" in note for note in others] == ([True] if said else [])


def test_zoom_is_not_suggested_where_no_link_was_shared_and_packets_assume_nothing(simulate):
    alone = star(2, flow("h0", "h1", "1MB"))
    assert len(assumptions([simulate(alone, {"fidelity": "flow"}, out="flow")], with_path=True)) == 1
    assert assumptions([simulate(alone, out="packet")], with_path=True) == []


def test_the_terminal_and_explain_state_the_assumption():
    for done in (cli("run", "incast", "--fidelity", "flow", "--no-plots", "--out", "out"), cli("explain", "out")):
        assert done.returncode == 0, done.stderr
        assert IDEAL in done.stdout
        assert "`fabriclab zoom out`" in done.stdout


def test_a_large_fabrics_report_stays_small(simulate, monkeypatch):
    for module, limit in ((findings, "_MAX_ROWS"), (run_data, "MAX_PORTS_IN_NODE_MAP"), (page, "_MAX_SCENARIO")):
        monkeypatch.setattr(module, limit, 100)
    monkeypatch.setattr(load_plots, "_MAX_LINKS_LISTED", 100)
    monkeypatch.setattr(load_plots, "_MAX_SORTED_BARS", 10)
    topology = {"kind": "leaf-spine", "leaves": 10, "hosts_per_leaf": 30}
    result = simulate({"topology": topology, "traffic": [allreduce("ring", "1MiB")], "fidelity": "flow"}, plots=True)
    html = (result.folder / "report.html").read_text()
    assert findings.LEFT_OUT.partition(".")[0] in html
    assert list(run_data.run_data(result)["maps"]) == ["groups"]
    assert "# and 292 more, which scenario.toml lists" in html
    drawn = read_csv(result.folder / "plots/link-load.csv", ["tier", "link"])
    assert len(drawn) == 4 * 10
    assert max(row["load (%)"] for row in drawn) == pytest.approx(100 * max(port["load"] for port in result.ports))


@pytest.mark.slow
def test_fabric_choice_puts_step_time_beside_switch_ports():
    study = run(load("fabric-choice"), plots=False)
    drawn(study, "step-time")
    rows = {row["run"]: row for row in read_csv(Path("step-time.csv"), ["run", "rates"])}
    step = {
        name: sum(value for key, value in row.items() if re.fullmatch(r"\w+ \(s\)", key)) for name, row in rows.items()
    }
    assert len(rows) == 16
    for name, row in rows.items():
        # In each plane, 256 ports face the GPUs, and each of 32 leaves has a link with two ends to each spine.
        assert row["switch ports"] == (256 + 2 * 32 * (8 if "1:1" in name else 4)) * (2 if "two" in name else 1)
    dense = [time for name, time in step.items() if name.startswith("dense")]
    assert max(dense) < 1.01 * min(dense)
    for planes in ("one plane", "two planes"):
        full, half = ([step[f"expert, {x}, {planes}, {y}"] for y in ("adaptive", "ecmp")] for x in ("1:1", "2:1"))
        assert full[0] < full[1] < half[0] < half[1]
    # Two planes at half the rate are the same capacity.
    assert step["expert, 2:1, two planes, adaptive"] == pytest.approx(
        step["expert, 2:1, one plane, adaptive"], rel=1e-3
    )
    for result in study.results:
        assert sum(loads(result, "leaf", "spine")) > 0.5 * sum(loads(result, "h", "leaf"))


def test_perf_checks_no_values():
    done = cli("perf", "all_reduce", "dgx-4pod", "-b", "1G", "-e", "1G", "--fidelity", "flow", "-J", "out.json")
    assert "# Out of bounds values : N/A" in done.stdout
    assert IDEAL in done.stdout
    assert [row["wrong"] for row in json.loads(Path("out.json").read_text())["results"]] == [None]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ([], "the default search"),
        (["--search", "nic.qps=1..4", "--search", "ECN.kmin=10kB..90kB"], "--search ECN.kmin cannot"),
        (["--search", "cc.name=none,dcqcn"], "--search cc.name cannot"),
        (["--search", "fidelity=packet,flow"], "--search fidelity"),
        (["--search", "nic.qps=1..4", "--max-paused", "5"], "--max-paused"),
    ],
)
def test_tune_refuses_what_cannot_change_the_results(flags, named):
    done = cli("tune", "tune-me", "--fidelity", "flow", *flags)
    assert (done.returncode, named in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_tune_finds_that_spraying_ends_collisions():
    flags = ["--search", "switch.balance=ecmp,spray", "--trials", 4, "--confirm", 4, "--jobs", 1, "--out", "out"]
    done = cli("tune", "permutation", "--fidelity", "flow", *flags)
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("out/tune.json").read_text())["settings"] == {"switch.balance": "spray"}
    assert {(row["drops"], row["paused_percent"]) for row in read_csv(Path("out/trials.csv"), [])} == {(None, None)}
    assert not Path("out/sonic.json").exists()


def test_a_live_fabric_refuses_the_flow_model():
    with pytest.raises(InputError, match="the flow model has none"), open_live(load("training")):
        pass
    for command in ("shell", "rdma"):
        assert "a live fabric needs frames" in cli(command, "training").stderr
