"""Ctrl-C in each phase of a command. A phase is made endless, so the command ends only if it is cut off there."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from experiments import open_result
from support import allreduce, cli, flow, star, wait_until, write_scenario

slow = pytest.mark.slow

HANG = """
import os, pathlib

def hang(*arguments, **keywords):
    pathlib.Path(f"hangs-{os.getpid()}").touch()
    while True: pass
"""
# The command, with one of its functions replaced by one that never returns.
COMMAND = f"""{HANG}
import pkgutil, sys
for target in sys.argv.pop(1).split():
    owner, _, name = target.rpartition(":")
    setattr(pkgutil.resolve_name(owner), name, hang)
from experiments.cli import main
main()
"""
CONTROLLER = f"""{HANG}
from protocols.cc import Controller

class Mine(Controller):
    def on_ack(self, now, *arguments):
        if now > 50_000_000:
            hang()
"""
JOB = star(3, flow("h0", "h1", "1MB"), flow("h2", "h0", 1000), allreduce("ring", 12))


def interrupt(*arguments, hang_in="", processes=1):
    """Sends one Ctrl-C as a terminal does, once that many processes hang, and returns the command's messages."""
    command = [sys.executable, "-c", COMMAND, hang_in, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            wait_until(lambda: len(list(Path().glob("hangs-*"))) >= processes or process.poll() is not None, 120)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
            process.wait(timeout=120)
            _, errors = process.communicate(timeout=120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert (
        process.returncode == 130 and ("interrupted" in errors or arguments[0] == "shell") and "Traceback" not in errors
    ), errors
    assert not list(Path().rglob("*.partial"))
    return errors


def test_a_plugin_that_never_returns_is_named_and_the_run_so_far_is_kept():
    Path("mine.py").write_text(CONTROLLER)
    errors = interrupt("run", write_scenario(JOB), "--set=cc.name=mine.py:Mine", "--out=out", "--no-plots")
    assert "mine.py, line 6; the partial results are in out" in errors
    result = open_result("out")
    assert (result.summary["status"], len(result.collectives)) == ("interrupted", 1)
    assert [row["fct_ns"] is not None for row in result.flows] == [False, True]


@pytest.mark.parametrize("jobs", [pytest.param(1, marks=slow), 2])
def test_in_a_studys_plugins(jobs):
    Path("mine.py").write_text(CONTROLLER)
    cases = [{"name": "built-in"}, *({"name": name, "set": {"cc.name": "mine.py:Mine"}} for name in "abc")]
    interrupt("run", write_scenario(JOB | {"case": cases}), f"--jobs={jobs}", "--out=out", "--no-plots", processes=jobs)
    runs = open_result("out").runs
    assert [row["status"] for row in runs] == ["complete", *["interrupted"] * 3]
    assert [f"{Path('mine.py').resolve()}, line 6" in row["cause"] for row in runs] == [False, True, jobs == 2, False]


@slow
def test_in_a_plugins_file_while_it_is_loaded():
    Path("mine.py").write_text(f"{HANG}\nhang()")
    interrupt("run", write_scenario(JOB), "--set=cc.name=mine.py:Mine", "--out=out")
    assert not Path("out").exists()


@slow
@pytest.mark.parametrize("fidelity", ["packet", "flow"])
def test_a_long_set_up_is_given_up(fidelity):
    hang_in = "experiments.workloads.flows.workload:Flows:install"
    errors = interrupt("run", write_scenario(JOB), f"--fidelity={fidelity}", "--out=out", hang_in=hang_in)
    assert "still being set up, so it has no results" in errors
    assert cli("run", "scenario.toml", f"--fidelity={fidelity}", "--out=out", "--no-plots").returncode == 0


@slow
@pytest.mark.parametrize(
    ("hang_in", "missing"),
    [
        ("experiments.running.ideal:HostLimits", "ideal"),
        ("experiments.running.execution:with_measured_times", "ideal"),
        ("experiments.reporting.findings:diagnose", "findings"),
        ("matplotlib.figure:Figure:savefig", "plots"),
    ],
)
def test_after_the_simulation_its_results_are_whole(hang_in, missing):
    assert "the results are in out" in interrupt("run", write_scenario(JOB), "--out=out", hang_in=hang_in)
    assert cli("run", "scenario.toml", "--out=whole", "--no-plots").returncode == 0
    result, whole = open_result("out"), open_result("whole")
    assert (result.summary, result.flows, result.connections) == (whole.summary, whole.flows, whole.connections)
    assert any(row["ideal_ns"] for row in result.ideal_times) == (missing != "ideal")
    assert Path("out/report.html").exists() and cli("explain", "out").returncode == 0


@slow
@pytest.mark.parametrize(
    ("hang_in", "is_kept"),
    [
        ("experiments.workloads.flows.workload:Flows:install", False),
        ("experiments.running.execution:with_measured_times", False),
        ("experiments.reporting.findings:diagnose", True),
    ],
)
def test_a_study_takes_up_what_lacks_any_result(hang_in, is_kept):
    arguments = "run", write_scenario(JOB), "--seeds=3", "--jobs=2", "--out=out", "--no-plots"
    interrupt(*arguments, hang_in=hang_in, processes=2)
    assert "failed" not in [row["status"] for row in open_result("out").runs]
    written = {path: path.stat().st_mtime_ns for path in Path("out").glob("run-*/summary.json")}
    assert cli(*arguments).returncode == 0
    assert sum(path.stat().st_mtime_ns == time for path, time in written.items()) == 2 * is_kept
    assert all(each.ideal_times[0]["ideal_ns"] for each in open_result("out").results)


@slow
@pytest.mark.mininet
def test_in_a_plugin_of_a_live_session():
    Path("mine.py").write_text(CONTROLLER)
    assert "mine.py, line 6" in interrupt(
        "shell", write_scenario(JOB), "--set=cc.name=mine.py:Mine", "--out=out", "--no-plots"
    )
    assert "had not returned" in open_result("out").summary["cause"]


@slow
def test_in_a_tuning():
    Path("mine.py").write_text(CONTROLLER)
    flags = "--set=cc.name=mine.py:Mine", "--search=ecn.pmax=0.1..1", "--jobs=2", "--seeds=2"
    assert "mine.py, line 6" in interrupt("tune", write_scenario(JOB), *flags, processes=2)


@slow
def test_an_import_leaves_the_earlier_scenario_as_it_was():
    Path("plan.dot").write_text("graph { h1 -- sw -- h2 }")
    assert cli("import", "dot", "plan.dot", "--out=out.toml").returncode == 0
    before = Path("out.toml").read_bytes()
    Path("plan.dot").write_text("graph { h1 -- sw -- {h2 h3} }")
    interrupt("import", "dot", "plan.dot", "--out=out.toml", hang_in="experiments.results.files:give_to_sudo_caller")
    assert Path("out.toml").read_bytes() == before
