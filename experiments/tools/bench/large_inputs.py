"""Measures inputs whose cost lies outside the event loop: a wide all-to-all, and a large cabling plan."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import tomli_w

from experiments.results.reading import Result
from experiments.tools.bench.cases import Measurement
from experiments.tools.bench.processes import FABRICLAB, measure, medians

# One packet from each of 240 ranks to each other one: 57,360 connections.
_ALL_TO_ALL = {
    "topology": {"kind": "leaf-spine", "leaves": 20, "hosts_per_leaf": 12, "spines": 4},
    "traffic": [{"kind": "all-to-all", "size": 240 * 4096}],
}
_PLAN_HOSTS = 2000
_RADIX = 32  # a leaf's ports in each direction


def _all_to_all(repeats: int) -> dict[str, str]:
    usages, loops = [], []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "case.toml").write_text(tomli_w.dumps(_ALL_TO_ALL), encoding="utf-8")
        for _ in range(repeats):
            usages.append(measure([*FABRICLAB, "run", "case.toml", "--no-plots", "--out=out"], folder))
            loops.append(Result(folder / "out").run["engine_cpu_s"])
    usage, loop = medians(usages), median(loops)
    return {
        "all-to-all of 240 ranks, CPU": f"{usage.cpu:.2f} s, {usage.cpu / loop:.1f} times its loop's {loop:.2f} s",
        "all-to-all of 240 ranks, peak memory": f"{usage.mib:.0f} MiB",
    }


def cabling_plan(hosts: int) -> str:
    """Returns a non-blocking leaf-spine fabric as a DOT file, in the style of NVIDIA Air's."""
    leaves = -(-hosts // _RADIX)
    counts = {"spine": _RADIX, "leaf": leaves, "host": hosts}
    nodes = [f'"{role}{n}" [function="{role}" memory="768"]' for role, count in counts.items() for n in range(count)]
    cables = [f'"leaf{n // _RADIX}":"swp{n % _RADIX}" -- "host{n}":"eth1"' for n in range(hosts)]
    cables += [f'"leaf{n}":"swp{_RADIX + m}" -- "spine{m}":"swp{n}"' for n in range(leaves) for m in range(_RADIX)]
    return "\n".join(['graph "plan" {', *nodes, *(f'{cable} [speed="400G"]' for cable in cables), "}\n"])


def _dot(repeats: int) -> dict[str, str]:
    with TemporaryDirectory() as scratch:
        Path(scratch, "plan.dot").write_text(cabling_plan(_PLAN_HOSTS), encoding="utf-8")
        command = [*FABRICLAB, "import", "dot", "plan.dot", "--out=plan.toml"]
        usage = medians([measure(command, Path(scratch)) for _ in range(repeats)])
    return {f"import of a DOT plan of {_PLAN_HOSTS:,} hosts, CPU": f"{usage.cpu:.2f} s"}


CASES: dict[str, Measurement] = {"all-to-all": _all_to_all, "dot": _dot}
