"""The estimate before a run: what it refuses, and how near it is to the memory that a run uses."""

import re
from pathlib import Path

import pytest

from experiments import FabriclabWarning, InputError, load
from experiments.scenario.limits import describe_if_large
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
LINK_DOWN = {"kind": "link-down", "link": ["leaf0", "spine0"], "at": "1s"}
DENSE = {"tensor_parallel": 8, "pipeline_parallel": 4}

MEASURED = {
    "one flow": star(2, flow("h0", "h1", "1MB")),
    "ports": {"topology": {"kind": "fat-tree", "k": 24}, "traffic": [PERMUTATION]},
    "queue pairs": leaves(8, PERMUTATION | {"size": "1MB", "qps": 200}),
    "short flows": leaves(4, poisson("500us")),
    "short flows and a link fault": leaves(4, poisson("200us"), fault=[LINK_DOWN]),
    "long links": star(2, flow("h0", "h1", "500MB"), nic={"mtu": 512, "timeout": "1s"}, pfc={"enabled": False}),
    "repeats": star(3, flow("h0", "h1", 100, repeat_until="long"), flow("h2", "h1", 100, name="long", start="400ms")),
    "series": leaves(4, PERMUTATION | {"size": "5MB", "qps": 16}, series={"senders": 1024, "ports": 100}),
    "all-to-all": leaves(6, {"kind": "all-to-all", "size": 96 * 4096}, kind="dual-plane"),
    "channels": star(4, allreduce("ring", "400kB", channels=4000)),
    "tensors": star(4, allreduce("ring", "48MiB")),
    "nccl": servers(16, allreduce("nccl", "4MiB", tensors=False)),
    "steps": star(2, training(data_parallel=2, layers=4, scale=1e-6, steps=100, micro_batches=500)),
    "training": servers(16, training(**DENSE, data_parallel=4, layers=8, scale=0.001)),
    "flow model, ports": leaves(512, allreduce("ring", "1GiB"), hosts=32, **FLOW),
    "flow model, short flows": leaves(4, poisson("250us"), **FLOW),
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


RING = star(4, allreduce("ring", "4MB", name="t", tensors=False))
FLOWS = leaves(4, PERMUTATION | {"name": "t", "size": "100MB"})
TRAINING = star(4, training(name="t", data_parallel=2, layers=4, scale=1e-6), storage={"nodes": 2})
NCCL = servers(4, allreduce("nccl", "1GiB", name="t"), nccl={"algo": "ring"}, **FLOW)
BACKGROUND = star(3, flow("h0", "h1", "1MB", repeat_until="t"), flow("h2", "h1", 1000, name="t"))


@pytest.mark.filterwarnings("ignore::experiments.FabriclabWarning")
@pytest.mark.parametrize(
    ("scenario", "key", "base", "small", "large", "figure"),
    [
        (RING, "traffic.t.channels", 1, 1000, 10_000, "memory"),
        (RING, "traffic.t.qps", 1, 1000, 10_000, "memory"),
        (RING, "nic.qps", 1, 1000, 10_000, "memory"),
        (RING, "traffic.t.slice", 4096, 64, 6, "packets"),
        (RING, "traffic.t.iterations", 1, 1000, 10_000, "packets"),
        (RING, "traffic.t.iterations", 10, 1000, 10_000, "memory"),
        (FLOWS, "traffic.t.qps", 1, 100, 1000, "memory"),
        (FLOWS | {"nic": {"qps": 100}}, "series.senders", 1, 100, 1000, "memory"),
        (NCCL, "nccl.ib_qps_per_connection", 1, 100, 1000, "memory"),
        (TRAINING, "traffic.t.steps", 1, 100, 1000, "transfers"),
        (TRAINING, "traffic.t.steps", 1, 1000, 10_000, "memory"),
        (TRAINING, "traffic.t.micro_batches", 1, 100, 1000, "transfers"),
        (TRAINING, "traffic.t.sample_size", 0, "1TB", "10TB", "packets"),
        (BACKGROUND, "traffic.t.start", "0us", "100ms", "1s", "packets"),
        (leaves(1, poisson("1us")), "traffic.poisson.duration", "1us", "20us", "200us", "kept_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ten_times_the_work_is_ten_times_the_estimate(scenario, key, base, small, large, figure):
    alone = {"limits.ideal_hops": 0, "series.senders": 1, "series.ports": 1}
    sizes = (size_of(scenario, alone | {key: value}) for value in (base, small, large))
    least, before, after = (getattr(size, figure) for size in sizes)
    assert (after - least) / (before - least) == pytest.approx(10, rel=0.15)


def test_steps_without_packets_are_refused_by_their_passes():
    job = training(data_parallel=2, scale=1e-9, steps=65_536, micro_batches=20_000)
    # Two GPUs make 40,000 passes a step, and a pass counts twice.
    with pytest.raises(InputError, match=r"about 10,\d{3},\d{3},\d{3} transfers, and limits.transfers is 100,000,000"):
        load(star(2, job))


def test_a_stop_time_leaves_out_the_steps_that_never_come():
    job = training(data_parallel=2, layers=2, scale=1e-3, steps=65_536, micro_batches=2000)
    with pytest.warns(FabriclabWarning, match="scale"):
        assert size_of(star(2, job, stop_time="1ms")).memory < 2**28


def test_absurdly_many_channels_draw_a_warning():
    with pytest.warns(FabriclabWarning, match="each of the 60,000 has its own queue pairs at every rank, for 66 B"):
        size = size_of(star(8, allreduce("ring", "4MB", channels=60_000)))
    assert re.fullmatch(
        r"this will take about \d\.\d GiB of memory, and 7,680,000 data packets", describe_if_large([size])
    )
    assert describe_if_large([size_of(RING)]) == ""


def test_a_studys_seeds_multiply_its_work_and_its_results():
    scenario = star(2, flow("h0", "h1", 4096 * 400), limits={"packets": 1000})
    with pytest.warns(FabriclabWarning, match="the 3 runs have about 1,200 data packets together, which is 1.2 times"):
        load(scenario, seeds=3)
    with pytest.raises(InputError, match="to hold the flows and iterations of all its runs, this study would need"):
        load(leaves(1, poisson("200us")), seeds=10_000)
