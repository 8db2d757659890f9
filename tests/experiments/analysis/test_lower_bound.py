"""Results without a measured ideal time: older folders, large collectives and interrupted runs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from experiments import open_result
from experiments.analysis.explain.diagnosis import diagnose
from experiments.analysis.explain.lower_bound import lower_bound_ns
from experiments.reporting.diagnosis_text import findings
from planted import PLANTED, Fabric
from support import REPOSITORY, allreduce, cli, collective, fault, loss, star

NO_CONTROLLER = {"name": "none"}


def without_ideal(result):
    (result.folder / "ideal.csv").unlink(missing_ok=True)
    return open_result(result.folder)


def bound_of(result, **changes):
    return lower_bound_ns(result, result.scenario["traffic"][0] | changes, result.collectives)


def test_a_large_ring_is_bound_by_its_bytes_on_the_wire(simulate):
    result = simulate(star(4, allreduce("ring", "1MiB", iterations=2), server={"launch_latency": "3us"}))
    # A rank sends 1.5 MiB: 384 frames with 82 B of headers and gap, in 96 slices with a RETH and immediate data.
    expected = 3000 + (384 * (4096 + 82) + 96 * (16 + 4)) * 0.08 + 2000
    assert bound_of(result) == bound_of(result, algorithm="mine.py:Swing") == pytest.approx(expected)


def test_a_small_ring_is_bound_by_its_steps_and_an_unknown_algorithm_is_not(simulate):
    result = simulate(star(8, allreduce("ring", 8000)))
    assert bound_of(result) == pytest.approx(14 * (2000 + 1000 * 0.08))
    assert bound_of(result, algorithm="mine.py:Swing") == pytest.approx(14 * (1000 + 82 + 20) * 0.08 + 2000)


def test_a_server_is_bound_by_its_nvlink(simulate):
    result = simulate(star(8, allreduce("ring", "8MiB", tensors=False), server={"preset": "h100"}))
    assert bound_of(result) == pytest.approx(35_000 + 14 * 2**20 / (0.77 * 450) + 600)


def test_what_was_sent_again_does_not_raise_the_bound(simulate):
    ring = allreduce("ring", "1MiB")
    lossy = simulate(star(4, ring, fault=[loss("h0", "s0", 0.05)], nic={"timeout": "50us"}), out="lossy")
    assert lossy.summary["counters"]["retransmits"] > 0
    assert bound_of(lossy) <= bound_of(simulate(star(4, ring)))


@pytest.mark.parametrize("size", ["1KiB", "128KiB", "2MiB"])
@pytest.mark.parametrize(
    ("kind", "algorithm"),
    [
        *(("allreduce", each) for each in ("ring", "tree", "halving-doubling", "parameter-server", "sharp")),
        ("reduce-scatter", "halving-doubling"),
        ("all-to-all", "direct"),
        ("broadcast", "ring"),
        ("reduce", "tree"),
    ],
)
def test_the_slack_of_a_healthy_run_is_no_cause(simulate, kind, algorithm, size):
    result = without_ideal(simulate(star(7, collective(kind, algorithm, size, iterations=2), cc=NO_CONTROLLER)))
    assert bound_of(result) < result.collectives[0]["time_ns"]
    diagnosis = diagnose(result)
    (delay,) = diagnosis.collectives
    is_near = delay.time <= 1.1 * delay.ideal
    assert findings(diagnosis)[0].startswith("Nothing took more than 10%" if is_near else "No measured wait")


def test_a_straggler_costs_no_more_than_it_was_late(simulate):
    late = fault("straggler", "0us", host="h1", delay="7us")
    (cause,) = diagnose(without_ideal(simulate(star(4, allreduce("tree", "8KiB"), fault=[late])))).causes
    assert (cause.kind, cause.lost_ns) == ("straggler", 7000)


@pytest.mark.filterwarnings("ignore::experiments.FabriclabWarning")
@pytest.mark.parametrize("kind", ["loss", "straggler", "slow-link", "pause-storm"])
def test_a_planted_cause_still_comes_first(simulate, kind):
    found = 0
    for seed in range(10):
        document, where = PLANTED[kind](Fabric(Random(f"{kind}/{seed}")))
        causes = diagnose(without_ideal(simulate(document, out="out", force=True))).causes
        found += any(cause.kind == kind and where <= set(cause.where) for cause in causes[:1])
    assert found >= 9


@pytest.mark.parametrize("folder", ["run", "study/run-2-dcqcn-seed8"])
def test_a_folder_of_format_1_gets_the_bound_and_says_so(folder):
    shutil.copytree(REPOSITORY / "tests/fixtures/format-1" / folder, "old")
    found = json.loads(cli("explain", "old", "--json").stdout)
    (ring,) = [each for each in found["collectives"] if each["traffic"] == "gradients"]
    # Two steps, each of 8 KiB at 100 Gb/s over four links of 1 µs.
    assert ring["ideal_ns"] == pytest.approx(2 * (8192 * 0.08 + 4000))
    (note,) = [note for note in found["notes"] if "lower bound" in note]
    assert '"gradients"' in note and "limits.ideal_hops" in note
    assert note in cli("explain", "old").stdout


def test_a_measured_ideal_takes_the_place_of_the_bound():
    shutil.copytree(REPOSITORY / "tests/fixtures/format-1/run", "run")
    Path("run/ideal.csv").write_text("traffic,ideal_ns\ngradients,10000.0\n")
    diagnosis = diagnose(open_result("run"))
    (ring,) = [each for each in diagnosis.collectives if each.traffic == "gradients"]
    assert (ring.ideal, ring.time) == (10_000, 14_481.76)
    (note,) = diagnosis.notes
    assert "too old to say what GPUDirect" in note
    assert ring.breakdown.total == pytest.approx(4481.76)


NOISY_TOPO = """
from mininet.topo import Topo

print("the topology's file ran")

class Trio(Topo):
    def build(self):
        switch = self.addSwitch("s1")
        for name in ("a", "b", "c"):
            self.addLink(self.addHost(name), switch)
"""


@pytest.mark.parametrize("measured", [True, False])
def test_explain_and_report_run_no_code_from_the_folder(simulate, capsys, measured):
    Path("noisy.py").write_text(NOISY_TOPO)
    late = fault("straggler", "0us", host="b", delay="90us")
    topology = {"kind": "mininet", "topo": "noisy.py:Trio"}
    result = simulate({"topology": topology, "traffic": [allreduce("ring", "1MiB")], "fault": [late]}, out="out")
    assert "file ran" in capsys.readouterr().out
    if not measured:
        without_ideal(result)
    explained, reported = cli("explain", "out", "--json"), cli("report", "out", "--out=page.html")
    assert json.loads(explained.stdout)["causes"][0]["kind"] == "straggler"
    assert (explained.stderr, reported.stderr, reported.stdout) == ("", "", "Report   page.html\n")


def test_reading_results_loads_no_simulator():
    script = "import sys, experiments.reporting.combined, experiments.reporting.plots; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    simulator = ("fabric.", "experiments.scenario", "experiments.workloads", "experiments.running")
    assert [name for name in loaded if name.startswith(simulator)] == []


@pytest.mark.parametrize("per_packet", [True, False])
def test_a_users_balancer_and_algorithm_are_explained_and_drawn(per_packet):
    folder = Path(shutil.copytree(REPOSITORY / "tests/fixtures/format-1/run", "run"))
    for name, old, new in [
        ("scenario.toml", '"ecmp"', '"inputs/mine.py:TwoChoices"'),
        ("scenario.toml", '\nalgorithm = "ring"', '\nalgorithm = "inputs/mine.py:Swing"'),
        ("collectives.csv", ",ring,", ",Swing,"),
        ("run.json", '"backend"', f'"per_packet_balancing": {json.dumps(per_packet)}, "backend"'),
    ]:
        (folder / name).write_text((folder / name).read_text().replace(old, new))
    assert (diagnose(open_result(folder)).causes[0].kind == "ecmp-collision") != per_packet
    assert cli("report", folder, "--out=out").returncode == 0
    assert "gradients (Swing)" in Path("out/plots/allreduce-latency.csv").read_text()
