"""A full disk, a read-only folder and a kill: a clear message, and nothing half-written that passes for whole."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from experiments import InputError, load, open_result, run
from experiments.results.files import write_together
from support import FABRICLAB, cli, flow, star, wait_until, write_scenario

PAGE = os.sysconf("SC_PAGE_SIZE")
SMALL = star(2, flow("h0", "h1", "10kB"))
FULL = "No space left on device; free some space, or write to another disk"


class Disk:
    path = Path("disk")

    def remount(self, options):
        subprocess.run(["mount", "-o", f"remount,{options}", self.path], check=True)

    def resize(self, pages):
        self.remount(f"size={pages * PAGE}")

    def pages_used(self):
        figures = os.statvfs(self.path)
        return figures.f_blocks - figures.f_bfree

    def fill(self):
        (self.path / "ballast").write_text("A tmpfs of size 0 has no limit.")
        self.resize(self.pages_used())


@pytest.fixture
def disk():
    Disk.path.mkdir()
    place = Disk.path.resolve()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", place], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root: sudo tests/run")
    yield Disk()
    subprocess.run(["umount", "--lazy", place], check=True)


def contents(folder):
    """Of the files that every run of a scenario writes alike. Hidden ones are left out, unless they are partial."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.name not in ("run.json", "report.html", ".written", ".finished")
    }


def measured(folder):
    """Without the report's files, which are made from these after summary.json."""
    made = ("findings.json", "plots/", "tables/")
    return {name: content for name, content in contents(folder).items() if not name.startswith(made)}


def the_error(done):
    errors = [line for line in done.stderr.splitlines() if not line.startswith(("run ", "note: "))]
    errors = [line for line in errors if "% done" not in line]
    assert (done.returncode, len(errors)) == (2, 1), done.stderr
    return errors[0]


def test_wherever_the_disk_fills_each_file_is_whole_and_a_rerun_mends_the_folder(disk):
    Path("mine.py").write_text("from protocols.cc import Controller\nclass Mine(Controller): pass\n")
    scenario = load(write_scenario(SMALL | {"cc": {"name": "mine.py:Mine"}}))
    run(scenario, out="whole", pcap=True, plots=False)
    whole, stopped_at = contents("whole"), set()
    for pages in range(1, 100):
        out = disk.path / str(pages)
        disk.resize(disk.pages_used() + pages)
        try:
            run(scenario, out=out, pcap=True, plots=False)
            break
        except OSError as error:
            assert error.strerror == FULL
            stopped_at.add(Path(error.filename).relative_to(out).as_posix())
        assert contents(out).items() <= whole.items()
        if measured(out) != measured("whole"):
            with pytest.raises(InputError, match="holds no finished results"):
                open_result(out)
        disk.resize(4096)
        run(scenario, out=out, pcap=True, plots=False)
        assert contents(out) == whole
    assert {"scenario.toml", "inputs/mine.py", "pcap/h0-s0.pcap", "summary.json", "report.html"} <= stopped_at


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_full_disk_stops_a_study_which_then_goes_on_where_it_was(disk, jobs):
    write_scenario(SMALL | {"vary": {"traffic.flow.size": ["1kB", "2kB", "20MB", "3kB", "20.1MB"]}})
    command = ["run", "scenario.toml", "--pcap", "--no-plots", f"--jobs={jobs}", "--out=disk/out"]
    error = the_error(cli(*command))
    assert error.startswith("error: disk/out/run-")
    assert error.endswith(FULL)
    assert not list(disk.path.rglob(".pcap.partial"))
    assert not Path("disk/out/runs.csv").exists()
    disk.remount("size=128m")
    again = cli(*command)
    assert (again.returncode, "finished runs" in again.stderr) == (0, True)
    assert [row["status"] for row in open_result("disk/out").runs] == ["complete"] * 5
    assert not list(disk.path.rglob("*.partial"))


@pytest.mark.mininet
def test_a_capture_that_fills_the_disk_on_mininet_is_removed(disk):
    disk.remount("size=1m")
    done = cli("run", write_scenario(star(2, flow("h0", "h1", "5MB"))), "--pcap", "--backend=mininet", "--out=disk/out")
    assert the_error(done).endswith(f".pcap: {FULL}")
    assert list(contents("disk/out")) == ["scenario.toml"]


def test_a_plot_that_does_not_fit_leaves_the_figures_whole(disk):
    run(load(write_scenario(SMALL)), out="disk/out", plots=False)
    figures = measured("disk/out")
    disk.resize(disk.pages_used())
    error = the_error(cli("run", "scenario.toml", "--out=disk/out"))
    assert error.startswith("error: disk/out/plots/")
    again = measured("disk/out")
    assert again.pop("packets.csv")  # which only a run with plots has
    assert again == figures
    assert not list(disk.path.rglob("*.partial"))


def test_a_drawing_that_does_not_fit_leaves_the_earlier_one(disk):
    Path("disk/fabric.svg").write_text("earlier")
    disk.fill()
    assert the_error(cli("topo", "incast", "--plot=disk/fabric.svg")) == f"error: disk/fabric.svg: {FULL}"
    assert Path("disk/fabric.svg").read_text() == "earlier"


def test_an_import_that_does_not_fit_leaves_the_earlier_one_whole(disk):
    def import_flows_of(size):
        Path("flows.cm").write_text(f"Nodes 4\nConnections 1\n0->3 start 0 size {size}\n")
        return cli("import", "htsim", "fabric.topo", "flows.cm", "--out=disk/mine.toml")

    links = "Downlink_speed_Gbps 100\nDownlink_Latency_ns 1000\nRadix_Down 2\n"
    Path("fabric.topo").write_text(f"Nodes 4\nTiers 2\nPodsize 4\nTier 0\n{links}Radix_Up 2\nTier 1\n{links}")
    assert import_flows_of(1000).returncode == 0
    earlier = contents("disk")
    disk.resize(disk.pages_used() + 2)  # for the links and the flows
    assert the_error(import_flows_of(2000)) == f"error: disk/mine.toml: {FULL}"
    assert contents("disk") == earlier


def test_a_read_only_disk_is_refused_and_its_results_still_open(disk):
    run(load(write_scenario(SMALL)), out="disk/old", plots=False)
    disk.remount("ro")
    assert the_error(cli("run", "scenario.toml", "--out=disk/new")) == (
        "error: disk/new: Read-only file system; choose a folder that you can write to"
    )
    assert "not writable; choose another --out" in the_error(cli("run", "scenario.toml", "--out=disk/old"))
    assert cli("explain", "disk/old").returncode == 0


def test_files_that_belong_together_are_never_left_mixed(monkeypatch):
    write_together({Path("a.csv"): "old", Path("b.csv"): "old", Path("names-them.toml"): "old"})
    replace = Path.replace

    def fail_at_the_second(path, target):
        if target.name == "b.csv":
            raise OSError(errno.EIO, "Input/output error")
        replace(path, target)

    monkeypatch.setattr(Path, "replace", fail_at_the_second)
    with pytest.raises(OSError, match=r"b\.csv"):
        write_together({Path("a.csv"): "new", Path("b.csv"): "new", Path("names-them.toml"): "new"})
    assert contents(".") == {"a.csv": b"new", "b.csv": b"old"}


def test_a_kill_during_a_capture_leaves_no_pcap_and_a_rerun_clears_the_rest():
    write_scenario(star(2, flow("h0", "h1", "2GB")))
    with subprocess.Popen([FABRICLAB, "run", "scenario.toml", "--pcap", "--out=out"]) as process:
        try:
            wait_until(lambda: any(path.stat().st_size > 1000 for path in Path("out").rglob("*.pcap")))
        finally:
            process.kill()
    assert sorted(path.name for path in Path("out").iterdir()) == [".pcap.partial", ".written", "scenario.toml"]
    run(load(write_scenario(SMALL)), out="out", plots=False, force=True)
    assert not list(Path("out").rglob("*.partial"))


KILLED_HALFWAY = """
import os, signal, sys
from experiments import load, run
from experiments.results import files

write = files._write
def write_half_and_die(path, content):
    write(path, content)
    if path.match(sys.argv[1]):
        os.truncate(path, path.stat().st_size // 2)
        os.killpg(0, signal.SIGKILL)
files._write = write_half_and_die
run(load("scenario.toml"), out="out", plots=False, jobs=2)
"""


@pytest.mark.parametrize("victim", ["run-3*/*summary.json*", "*runs.csv*"])
def test_a_study_that_is_killed_amid_a_file_is_mended_by_a_rerun(victim):
    scenario = load(write_scenario(SMALL | {"seeds": 3}))
    run(scenario, out="whole", plots=False)
    command = [sys.executable, "-c", KILLED_HALFWAY, victim]
    killed = subprocess.run(command, capture_output=True, start_new_session=True, timeout=120)
    assert killed.returncode == -signal.SIGKILL
    visible = {name: content for name, content in contents("out").items() if not name.endswith(".partial")}
    assert visible.items() < contents("whole").items()
    with pytest.raises(InputError, match="holds no finished results"):
        open_result("out")
    run(scenario, out="out", plots=False)
    assert contents("out") == contents("whole")
