"""The estimate before a run: what it refuses, and how near it is to the memory that a run uses."""

from pathlib import Path

import pytest

from experiments import load
from experiments.tools.bench.processes import FABRICLAB, measure
from support import allreduce, flow, star, write_scenario


def leaves(count, *traffic, hosts=16, kind="leaf-spine", **tables):
    topology = {"kind": kind, "leaves": count, "hosts_per_leaf": hosts, "spines": 4}
    return {"topology": topology, "traffic": list(traffic), **tables}


def servers(count, *traffic, **tables):
    topology = {"kind": "rail", "servers": count, "spines": 8, "rate": "400Gbps"}
    return {"topology": topology, "server": {"preset": "h100"}, "traffic": list(traffic), **tables}


def training(**keys):
    return {"kind": "training", **keys}


def poisson(duration):
    return {"kind": "poisson", "load": 0.3, "duration": duration, "sizes": "sizes.csv"}


FLOW = {"fidelity": "flow"}
PERMUTATION = {"kind": "permutation", "size": 4096}
DENSE = {"tensor_parallel": 8, "pipeline_parallel": 4}

MEASURED = {
    "one flow": star(2, flow("h0", "h1", "1MB")),
    "ports": {"topology": {"kind": "fat-tree", "k": 24}, "traffic": [PERMUTATION]},
    "queue pairs": leaves(8, PERMUTATION | {"size": "1MB", "qps": 200}),
    "short flows": leaves(4, poisson("500us")),
    "long links": star(2, flow("h0", "h1", "500MB")) | {"nic": {"mtu": 512}, "cc": {"name": "none"}},
    "repeats": star(3, flow("h0", "h1", 100, repeat_until="long"), flow("h2", "h1", 100, name="long", start="400ms")),
    "series": leaves(4, PERMUTATION | {"size": "5MB", "qps": 16}, series={"senders": 1024, "ports": 100}),
    "all-to-all": leaves(6, {"kind": "all-to-all", "size": 96 * 4096}, kind="dual-plane"),
    "channels": star(4, allreduce("ring", "400kB", channels=4000)),
    "tensors": star(4, allreduce("ring", "48MiB")),
    "nccl": servers(16, allreduce("nccl", "4MiB", tensors=False)),
    "steps": star(2, training(data_parallel=2, layers=4, scale=1e-6, steps=100, micro_batches=500)),
    "training": servers(16, training(**DENSE, data_parallel=4, layers=8, scale=0.001)),
    "flow model, ports": leaves(512, allreduce("ring", "1GiB"), hosts=32, **FLOW),
    "flow model, short flows": leaves(4, poisson("500us"), **FLOW),
    "flow model, all-to-all": leaves(16, {"kind": "all-to-all", "size": "256MiB"}, **FLOW),
    "flow model, nccl": servers(512, allreduce("nccl", "1GiB"), **FLOW),
    "flow model, training": servers(256, training(**DENSE, data_parallel=64, micro_batches=4, layers=16), **FLOW),
    "flow model, experts": servers(
        32, training(model="moe-8x7b", experts=64, expert_parallel=64, data_parallel=256, layers=4), **FLOW
    ),
}
MEASURED["long links"]["topology"]["delay"] = "20ms"


@pytest.fixture(autouse=True)
def sizes(in_scratch_folder):
    Path("sizes.csv").write_text("1000,0\n3000,100\n")


def size_of(scenario, overrides=None):
    return load(scenario, overrides).runs[0][1].size


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::experiments.FabriclabWarning")
@pytest.mark.parametrize("name", MEASURED)
def test_the_memory_is_within_a_factor_of_two(name, tmp_path):
    path = write_scenario(MEASURED[name])
    used = measure([*FABRICLAB, "run", str(path), "--no-plots", "--out=out"], tmp_path).mib
    assert used / 2 <= size_of(path).memory / 2**20 <= 2 * used
