"""The built-in `shared-fabric`, and its plot of the step time against the READs' p99."""

import math
from pathlib import Path

import pytest

from experiments import load, run
from experiments.results.files import read_csv
from plotting import drawn


def plotted(overrides):
    study = run(load("shared-fabric", overrides), plots=False)
    drawn(study, "step-time-against-reads")
    rows = read_csv(Path("step-time-against-reads.csv"), ["run"])
    return study, {row["run"]: tuple(row.values())[2:] for row in rows}


def test_the_plot_has_each_runs_read_p99_and_mean_step():
    short = {"traffic.training.steps": 1, "traffic.training.layers": 1, "traffic.kv-cache.duration": "2ms"}
    study, points = plotted(short | {"fidelity": "flow"})
    assert (points["training alone"][0], points["READs alone"][1]) == (None, None)
    shared = study.results[2]
    times = sorted(row["fct_ns"] for row in shared.flows if row["traffic"] == "kv-cache")
    p99, step = times[math.ceil(0.99 * len(times)) - 1], shared.steps[0]["time_ns"]
    assert points["one class"] == pytest.approx((p99 / 1000, step / 1000))


@pytest.mark.slow
def test_classes_help_both_the_training_and_the_reads():
    _, points = plotted({})
    (read_alone, _), (_, step_alone) = points["READs alone"], points["training alone"]
    for name in ("equal weights", "weights 60, 10, 30", "weights 90, 10, READs strict"):
        read, step = points[name]
        assert read < points["one class"][0] / 2
        assert step_alone < step < points["one class"][1]
    assert points["weights 60, 10, 30"][1] < points["equal weights"][1]
    assert points["weights 90, 10, READs strict"][0] == pytest.approx(read_alone, rel=0.05)
