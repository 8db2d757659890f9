import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from experiments import open_result
from experiments.analysis.explain.diagnosis import diagnose
from experiments.reporting.diagnosis_text import findings
from experiments.results.files import read_csv
from support import DETERMINISTIC_FILES, FABRICLAB, REPOSITORY, cli


@pytest.fixture(scope="module")
def on_sim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("main") / "sim"
    done = cli("run", "allreduce-congestion", "--out", folder)
    assert done.returncode == 0, done.stderr
    return done.stdout, open_result(folder)


def test_congestion_slows_every_all_reduce(on_sim):
    runs = on_sim[1].runs
    assert [row["case"] for row in runs] == ["idle", "PFC alone", "DCQCN"] * 4
    for idle, pfc, dcqcn in zip(runs[::3], runs[1::3], runs[2::3], strict=True):
        assert min(pfc["collective_ns"], dcqcn["collective_ns"]) > idle["collective_p99_ns"]
        assert idle["pfc_pauses"] == idle["cnps"] == pfc["cnps"] == 0
        assert min(pfc["pfc_pauses"], dcqcn["cnps"], dcqcn["ecn_marks"]) > 0
        assert idle["drops"] == pfc["drops"] == dcqcn["drops"] == 0


def test_tensors_are_right_and_the_incast_lasts_the_whole_run(on_sim):
    for row, result in zip(on_sim[1].runs, on_sim[1].results, strict=True):
        assert [each["wrong"] for each in result.collectives] == [0] * 5
        all_reduce_ends = 1_500_000 + sum(each["time_ns"] for each in result.collectives)
        ends = {flow["src"]: flow["start_ns"] + flow["fct_ns"] for flow in result.flows}
        assert len(ends) == (0 if row["case"] == "idle" else 4)
        assert all(end > all_reduce_ends for end in ends.values())


def test_the_page_says_that_pauses_spread_under_pfc_alone(on_sim):
    page = (on_sim[1].folder / "report.html").read_text()
    assert re.search(r"PFC alone:</\w+>\s*Pauses of priority 3 spread from the queue of", page)


def test_a_flow_whose_acks_are_paused_is_named(on_sim):
    # The ring's h14 sends away from the incast's leaf, so only its ACKs enter that leaf from a spine.
    found = diagnose(on_sim[1].results[1])
    assert (found.pause_trees[0].victims, "h14 → h0 (gradients)" in found.pause_trees[0].ack_victims) == ([], True)
    assert not any("no other flow" in text for text in findings(found))


def test_the_output_names_files_that_exist(on_sim):
    paths = [Path(word) for word in on_sim[0].split() if word.endswith((".png", ".html"))]
    assert len(paths) > 2
    assert all(path.exists() for path in paths)


def test_the_comparison_comes_in_every_format_and_its_many_runs_draw_no_plots_of_their_own(on_sim):
    study = on_sim[1]
    assert {path.suffix for path in study.folder.glob("plots/allreduce-latency.*")} == {".png", ".svg", ".pdf", ".csv"}
    assert {x.stem for x in study.folder.rglob("*.png")} == {"allreduce-latency", "sending-rate", "queue-depth"}
    plotted = read_csv(study.folder / "plots/allreduce-latency.csv", ["run"])
    assert plotted[1]["run"] == "leaf-spine, ring, PFC alone"
    assert [row["median time (µs)"] for row in plotted] == pytest.approx(
        [x["collective_ns"] / 1000 for x in study.runs]
    )
    assert "overloaded the port from leaf3 to h12" in (study.folder / "report.html").read_text()


@pytest.mark.mininet
def test_mininet_gives_the_same_table_and_files(on_sim):
    output, sim = on_sim
    done = cli("run", "allreduce-congestion", "--backend", "mininet", "--out", "wire", "--no-plots", timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split("Results")[0] == output.split("Results")[0]
    for ours, theirs in zip(open_result("wire").results, sim.results, strict=True):
        assert ours.run["wire_frames"] >= ours.summary["counters"]["packet_hops"]
        for name in DETERMINISTIC_FILES:
            assert (ours.folder / name).read_bytes() == (theirs.folder / name).read_bytes()


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [FABRICLAB, "run", "incast", "--no-plots"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # the terminal's other end has closed
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert "━━━━" in shown.decode()


@pytest.mark.mininet
@pytest.mark.parametrize(
    ("script", "expected"),
    [pytest.param("allreduce", "sharp  DCQCN", marks=pytest.mark.slow), ("watch_the_wire", "RC_RDMA_WRITE_LAST")],
)
@pytest.mark.slow
def test_example_scripts(script, expected):
    path = REPOSITORY / "experiments/examples" / f"{script}.py"
    assert (
        expected
        in subprocess.run([sys.executable, path], capture_output=True, text=True, check=True, timeout=300).stdout
    )


@pytest.mark.skipif(shutil.which("vagrant") is None, reason="Vagrant is not installed")
def test_the_vagrantfile_is_valid(tmp_path):
    shutil.copy(REPOSITORY / "Vagrantfile", tmp_path)
    environment = os.environ | {"VAGRANT_HOME": str(tmp_path / "home"), "VAGRANT_CHECKPOINT_DISABLE": "1"}
    done = subprocess.run(["vagrant", "validate", "--ignore-provider"], capture_output=True, text=True, env=environment)
    assert "validated successfully" in done.stdout
