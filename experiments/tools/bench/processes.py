"""Measures the CPU time and memory of whole processes, alternating ours with a peer simulator's."""

import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from experiments.results.files import Row
from experiments.results.reading import Result
from experiments.support.errors import InputError
from experiments.tools.bench.cases import Benchmark

MAX_SECONDS = 3600

FABRICLAB = [sys.executable, "-m", "experiments"]
# A child's peak memory starts at its parent's, so the parent is a Python with nothing imported.
_METER = f"""
import os, signal, sys, time
started = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, 1, 0)])
signal.signal(signal.SIGALRM, lambda *_: os.kill(pid, signal.SIGKILL))
signal.alarm({MAX_SECONDS})
_, status, usage = os.wait4(pid, 0)
mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(usage.ru_utime + usage.ru_stime, mib, time.perf_counter() - started)
sys.exit(bool(status))
"""


class Usage(NamedTuple):
    cpu: float  # in seconds, with that of the processes that it started
    mib: float  # the peak memory of the largest of them
    wall: float  # in seconds


def medians(usages: list[Usage]) -> Usage:
    return Usage(*map(median, zip(*usages, strict=True)))


def measure(command: list[str], folder: Path) -> Usage:
    """Runs a command in a folder, and returns what it used."""
    metered = [sys.executable, "-IS", "-c", _METER, *command]
    done = subprocess.run(
        metered, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"it said nothing, or ran for over {MAX_SECONDS} s"
        raise InputError(f"{' '.join(command)} failed: {reason}")
    return Usage(*map(float, done.stdout.split()))


def compare(case: Benchmark, peer: Path | None, repeats: int) -> Row:
    """Returns the medians of our runs and the peer's, and the peer's ratios to ours."""
    ours, loops, theirs = [], [], []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        arguments, peer_arguments = case.prepare(folder)
        for _ in range(repeats):
            ours.append(measure([*FABRICLAB, "run", *arguments, "--no-plots", "--out=out"], folder))
            result = Result(folder / "out")
            loops.append(result.run["engine_cpu_s"])
            if peer is not None:
                theirs.append(measure([str(peer.resolve()), *peer_arguments], folder))
    cpu, mib, _ = medians(ours)
    loop, hops = median(loops), result.summary["counters"]["packet_hops"]
    row = {"hops": hops, "cpu": cpu, "loop": loop, "rate": hops and hops / loop, "mib": mib}
    if not theirs:
        return row | dict.fromkeys(("peer", "peer_cpu", "peer_mib", "cpu_ratio", "loop_ratio", "mib_ratio"))
    peer_cpu, peer_mib, _ = medians(theirs)
    ratios = {"cpu_ratio": peer_cpu / cpu, "loop_ratio": peer_cpu / loop, "mib_ratio": peer_mib / mib}
    return row | {"peer": case.peer, "peer_cpu": peer_cpu, "peer_mib": peer_mib} | ratios
