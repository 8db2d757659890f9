import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, stdev

import pytest

from experiments import InputError, load, open_result, run
from experiments.results.intervals import critical_t
from support import DETERMINISTIC_FILES, FABRICLAB, allreduce, cli, clos, fabric, flow, star, wait_until, write_scenario

# A run with trouble = 1 raises, one with 2 loses its process, and one with 3 waits while the file $HOLD is there.
CONTROLLER = """
import os, time
from pathlib import Path
from protocols.cc import DCQCN

class Mine(DCQCN):
    defaults = {"trouble": 0}

    def on_cnp(self, now):
        if self.params["trouble"] == 1:
            raise ValueError("no good")
        if self.params["trouble"] == 2:
            os.kill(os.getpid(), 9)
        hold = Path(os.environ.get("HOLD", "absent"))
        while self.params["trouble"] == 3 and hold.exists():
            hold.write_text(str(os.getpid()))
            time.sleep(0.05)
        super().on_cnp(now)
"""


def study(*troubles, seeds=2, folder=Path()):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(CONTROLLER)
    (folder / "flows.csv").write_text("src,dst,size\n" + "".join(f"h{host},h5,600kB\n" for host in range(5)))
    document = clos("leaf-spine", {"kind": "flows", "flows": "flows.csv"}, cc={"name": "mine.py:Mine"}, seeds=seeds)
    return write_scenario(document | {"vary": {"cc.Mine.trouble": list(troubles)}}, folder / "study.toml")


def same_results(a, b):
    names = ["runs.csv", "means.csv"]
    names += [f"{each.folder.name}/{name}" for each in open_result(a).results for name in DETERMINISTIC_FILES]
    return all(Path(a, name).read_bytes() == Path(b, name).read_bytes() for name in names)


def test_processes_give_the_same_results_and_errors_name_the_users_file():
    for jobs in (1, 3):
        assert cli("run", study(1, 0), f"--jobs={jobs}", f"--out={jobs}", "--no-plots").returncode == 1
    assert same_results("1", "3")
    runs = open_result("3").runs
    assert [row["status"] for row in runs] == ["failed", "failed", "complete", "complete"]
    assert runs[0]["cause"] == f"{Path('mine.py').resolve()}, line 11: ValueError: no good"


def test_a_process_that_dies_is_a_row_and_the_rest_go_on():
    done = cli("run", study(2, 0), "--jobs=2", "--out=out")
    assert done.returncode == 1
    assert "run 1 failed: its process was killed by signal 9" in done.stderr
    assert [row["status"] for row in open_result("out").runs] == ["failed", "failed", "complete", "complete"]


def test_two_processes_share_four_runs():
    scenario = study(0, seeds=4)
    with Path("mine.py").open("a") as file:
        file.write(f"with open({str(Path('pids').resolve())!r}, 'a') as file: print(os.getpid(), file=file)\n")
    assert cli("run", scenario, "--jobs=2", "--out=out", "--no-plots").returncode == 0
    assert len(set(Path("pids").read_text().split())) == 3  # with the one that loads the study


def test_a_rerun_does_only_what_is_missing():
    def started(**options):
        first_reports = {}
        run(scenario, out="out", plots=False, on_progress=first_reports.setdefault, **options)
        return [number for number, done in first_reports.items() if done == 0]

    def stop_at_the_third(number, done):
        if number == 2:
            raise KeyboardInterrupt

    scenario = load(study(0, seeds=4))
    run(scenario, out="whole", plots=False)
    with pytest.raises(KeyboardInterrupt):
        run(scenario, out="out", plots=False, on_progress=stop_at_the_third)
    assert started() == [2, 3]
    assert same_results("out", "whole")
    next(Path("out").glob("run-2*/flows.csv")).unlink()
    assert started() == [1]
    assert started() == []
    assert started(force=True) == started(pcap=True) == [0, 1, 2, 3]


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (2, 4.303), (5, 2.571), (10, 2.228), (120, 1.980)])
def test_critical_t_against_the_printed_table(degrees, tabled):
    assert critical_t(degrees) == pytest.approx(tabled, abs=0.0005)


def test_seeds_give_means_with_intervals():
    done = cli("run", study(0, seeds=3), "--out=out", "--no-plots")
    times = [row["mean_fct_ns"] for row in open_result("out").runs]
    (means,) = open_result("out").means
    half = 4.302653 * stdev(times) / 3**0.5
    assert half > 0
    assert (means["mean_fct_ns"], means["mean_fct_ns_ci95"]) == pytest.approx((fmean(times), half))
    assert f"{fmean(times) / 1000:.1f} ± {half / 1000:.1f}" in done.stdout


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on loopback. Yields its address."""
    dask = Path(sys.executable).with_name("dask")
    env = os.environ | {"HOLD": str(tmp_path / "hold"), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    loopback = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    with ExitStack() as stack:

        def start(*arguments):
            process = subprocess.Popen([dask, *arguments, *loopback], cwd="/", env=env, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)

        about = tmp_path / "scheduler.json"
        start("scheduler", "--port=0", f"--scheduler-file={about}")
        address = json.loads(wait_until(lambda: about.exists() and about.read_text()))["address"]
        for _ in range(2):
            start("worker", address, "--nthreads=1", "--no-nanny")
        yield address


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_results(cluster):
    scenario = study(0, 3, 1, folder=Path("mine"))
    cli("run", scenario, "--out=local", "--no-plots")
    Path("hold").touch()
    command = [FABRICLAB, "run", scenario, f"--scheduler={cluster}", "--out=remote", "--no-plots"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as client:
        try:
            busy_worker = int(wait_until(Path("hold").read_text))
            Path("mine").rename("out of the workers' reach")
            os.kill(busy_worker, 9)
            wait_until(lambda: Path("hold").unlink(missing_ok=True) or client.poll() is not None, seconds=120)
        finally:
            client.kill()
        assert client.returncode == 1, client.stderr.read()
    assert same_results("local", "remote")
    assert [row["status"] for row in open_result("remote").runs] == ["complete"] * 4 + ["failed"] * 2


def test_a_scheduler_that_is_not_there(monkeypatch):
    monkeypatch.setattr("experiments.running.studies.cluster.CONNECT_SECONDS", 1)
    with pytest.raises(InputError, match="cannot connect"):
        run(load(study(0)), scheduler="tcp://127.0.0.1:1", out="out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (star(2, flow("h0", "h1", "40.96TB")), r"about 10,000,000,000 data packets.*--set limits.packets=2"),
        (star(8, allreduce("ring", "4GiB", tensors=True)), r"about 144\.\d+ GiB .* --set limits.memory=145GiB"),
        (fabric("fat-tree", {"kind": "all-to-all", "size": "1GiB"}, k=64), "data packets"),
        (fabric("fat-tree", {"kind": "all-to-all", "size": "1MiB"}, k=32), "GiB of memory"),
        (star(64, {"kind": "training", "data_parallel": 64, "steps": 100}), "data packets"),
    ],
)
def test_a_run_that_is_too_large_is_refused_before_its_fabric_is_built(document, message, monkeypatch):
    monkeypatch.delattr("experiments.scenario.plan._layout")
    with pytest.raises(InputError, match=message):
        load(write_scenario(document))


def test_the_limit_counts_listed_flows_and_can_be_raised():
    write_scenario(star(2, {"kind": "flows", "flows": [["h0", "h1", 4097]] * 5}))
    with pytest.raises(InputError, match="about 10 data packets"):
        load("scenario.toml", {"limits.packets": 9})
    assert run(load("scenario.toml", {"limits.packets": 10}), plots=False).summary["counters"]["packet_hops"] == 40


@pytest.mark.slow
def test_bench_runs_a_peer_on_the_same_files():
    peer = Path("peer")
    peer.write_text(f'#!/bin/sh\necho "$@" > {Path.cwd()}/called\ngrep -c -- "->" case.cm >> {Path.cwd()}/called\n')
    peer.chmod(0o755)
    done = cli("bench", "--case=128", "--case=help", "--htsim=peer", "--repeats=1")
    assert done.returncode == 0
    assert Path("called").read_text().startswith("-nodes 128 -topo case.topo -tm case.cm -mtu 1000")
    assert Path("called").read_text().endswith("\n128\n")
    assert "htsim" in done.stdout
    peer.write_text("#!/bin/sh\necho broken >&2\nexit 3\n")
    assert "failed: broken" in cli("bench", "--case=128", "--htsim=peer", "--repeats=1").stderr
