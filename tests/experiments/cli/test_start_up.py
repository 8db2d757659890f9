"""What a run must not wait for."""

import subprocess
import sys

import pytest

from support import allreduce, flow, star, write_scenario

# Each takes tens or hundreds of milliseconds to import.
HEAVY = {
    "distributed", "google.protobuf", "matplotlib", "mininet", "ml_dtypes", "msgspec", "networkx", "numpy", "optuna",
    "rich.console", "scapy", "scipy", "setuptools", "experiments.workloads.training", "fabric.backends.mininet",
}  # fmt: skip
# Forked processes inherit the watcher, and each prints what it imports itself.
WATCHED = """
import os, sys
class Watcher:
    def find_spec(self, name, *where):
        os.write(2, f"imports {name}\\n".encode())
sys.meta_path.insert(0, Watcher())
from experiments.cli import main
main()
"""


def imports_of_a_run(document, *flags):
    command = [sys.executable, "-c", WATCHED, "run", write_scenario(document), *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return [line.split()[1] for line in done.stderr.splitlines() if line.startswith("imports ")]


@pytest.mark.parametrize(
    ("traffic", "needed"),
    [({"kind": "flows", "flows": "flows.csv"}, set()), (allreduce("ring", "4kB", dtype="float32"), {"numpy"})],
)
def test_a_run_without_plots_imports_no_heavy_library_that_it_can_do_without(traffic, needed, tmp_path):
    (tmp_path / "flows.csv").write_text("src,dst,size\nh0,h1,10kB\n")
    assert HEAVY.intersection(imports_of_a_run(star(2, traffic), "--no-plots")) == needed


def test_the_processes_of_a_study_inherit_the_heavy_libraries():
    document = star(2, flow("h0", "h1", "10kB"), allreduce("ring", "4kB"), vary={"nic.mtu": [1024, 4096]})
    names = imports_of_a_run(document, "--jobs=2")
    once = ("numpy", "numpy.random", "matplotlib", "matplotlib.backends.backend_pdf", "jinja2")
    assert {name: names.count(name) for name in once} == dict.fromkeys(once, 1)
