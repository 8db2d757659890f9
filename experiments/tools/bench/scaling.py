"""Measures whether cost follows the work: few flows on a large fabric, and many flows over a long time."""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w

from experiments.results.reading import Result
from experiments.tools.bench.cases import Measurement
from experiments.tools.bench.processes import FABRICLAB, measure

_FEW_FLOWS = 4
_SIZES = "1000 0\n7000 100\n"  # evenly spread, with a mean of 4 kB
_FLOWS_PER_MS = 15_000  # from 16 hosts at 30% of 100 Gb/s
_SHORT_FLOWS = (20_000, 500_000)
# A run up to its result files. The report, which reads those files again, is left out.
_WITHOUT_REPORT = """
from pathlib import Path
from experiments.running.execution import Options, execute
from experiments.scenario.loading import load
execute(load("case.toml").runs[0][1], Path("bare"), Options("sim", "fast", False, False), lambda done: True, None)
"""


def _run(document: dict[str, Any], folder: Path) -> tuple[Result, float]:
    """Returns a scenario's result, and the peak memory of its run in MiB."""
    (folder / "case.toml").write_text(tomli_w.dumps(document))
    usage = measure([*FABRICLAB, "run", "case.toml", "--no-plots", "--out=out", "--force"], folder)
    return Result(folder / "out"), usage.mib


def _few_flows(k: int, folder: Path) -> float:
    """Returns the event loop's CPU seconds for one flow from each of four pods to the next. No two share a link."""
    pod = k * k // 4
    flows = [
        [f"h{number * pod}", f"h{(number + 1) % _FEW_FLOWS * pod + pod - 1}", "20MB"] for number in range(_FEW_FLOWS)
    ]
    document = {"topology": {"kind": "fat-tree", "k": k}, "traffic": [{"kind": "flows", "flows": flows}]}
    return float(_run(document, folder)[0].run["engine_cpu_s"])


def _idle_devices(repeats: int) -> dict[str, str]:
    with TemporaryDirectory() as scratch:
        rounds = [[_few_flows(k, Path(scratch)) for k in (4, 24)] for _ in range(repeats)]
    small, large = map(median, zip(*rounds, strict=True))
    what = f"{_FEW_FLOWS} flows on a fat-tree, event loop at k = 24 over k = 4"
    return {what: f"{large:.3f} s over {small:.3f} s, {large / small:.2f}"}


def _short_flows(repeats: int) -> dict[str, str]:
    """Each size runs once, since memory hardly varies."""
    points = []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "sizes.txt").write_text(_SIZES)
        for wanted in _SHORT_FLOWS:
            traffic = {
                "kind": "poisson",
                "load": 0.3,
                "sizes": "sizes.txt",
                "duration": f"{wanted / _FLOWS_PER_MS:.3f}ms",
            }
            topology = {"kind": "leaf-spine", "leaves": 4, "spines": 4, "hosts_per_leaf": 4}
            result, whole = _run({"topology": topology, "traffic": [traffic]}, folder)
            bare = measure([sys.executable, "-c", _WITHOUT_REPORT], folder)
            points.append((result.count_rows("flows.csv"), bare.mib, whole))
    (few, *before), (many, *after) = points
    names = "until the results are written", "with the report"
    return {
        f"{many:,} short flows, peak {name}": f"{new:,.0f} MiB, {(new - old) * 2**20 / (many - few):,.0f} B a flow"
        for name, old, new in zip(names, before, after, strict=True)
    }


CASES: dict[str, Measurement] = {"idle-devices": _idle_devices, "short-flows": _short_flows}
