"""Which plots some results get, their scales and layout, and the style for papers."""

import shutil
import subprocess
from math import dist
from pathlib import Path

import pytest
from PIL import Image

from experiments import InputError, load, run
from experiments.reporting.combined import write_combined
from experiments.reporting.plot_choice import PlotChoice
from experiments.reporting.plots import figure_of, plots_of
from experiments.reporting.positions import arrange
from plotting import collisions, drawn, texts_of
from support import allreduce, flow, incast, star

BESIDE_NOISE = star(
    4,
    allreduce("ring", "30kB", name="job", iterations=2),
    incast("h3", "100kB", name="noise", repeat_until="job"),
    pfc={"xoff": "20kB"},
    ecn={"kmin": "5kB"},
)


def by_default(result):
    return [name for name, plot in plots_of(result).items() if plot.by_default]


def test_one_flow_has_no_distribution_and_a_few_have_one_on_request(simulate):
    one = simulate(star(2, flow("h0", "h1", "100kB")), out="one")
    with pytest.raises(InputError, match="no plot named 'fct-cdf'; its plots are sending-rate, queue-depth"):
        figure_of(one, "fct-cdf")
    few, many = (simulate(star(hosts, incast("h0", "10kB")), out=f"{hosts}") for hosts in (3, 10))
    assert "fct-cdf" in set(plots_of(few)) - set(by_default(few))
    assert by_default(many)[0] == "fct-cdf"


def test_plots_of_background_traffic_wait_for_a_request_and_then_say_so(simulate):
    study = simulate(BESIDE_NOISE | {"vary": {"cc.name": ["none", "dcqcn"]}}, out="study")
    assert by_default(study)[:3] == ["allreduce-latency", "sending-rate", "queue-depth"]
    released = {"bus-bandwidth", "flow-slowdown", "fairness", "pauses", "fct-cdf"}
    assert released <= set(plots_of(study)) - set(by_default(study))
    assert 'flows of the background traffic "noise"' in drawn(study, "flow-slowdown").caption
    words = [text for text, _ in texts_of(figure_of(study, "sending-rate"))]
    assert {"Sending rate: study", "none", "dcqcn", "job", "noise (background)"} <= set(words)


@pytest.mark.parametrize(("larger", "scale"), [("1MB", "linear"), ("100MB", "log")])
def test_values_that_differ_a_hundredfold_get_a_log_axis(simulate, larger, scale):
    document = star(2, allreduce("ring", "1kB", name="job"), fidelity="flow")
    study = simulate(document | {"vary": {"traffic.job.size": ["100kB", larger]}})
    assert figure_of(study).axes[0].get_xscale() == scale


def test_of_many_runs_the_slowest_and_its_cases_get_panels(simulate):
    cases = [{"name": f"{size} MB", "set": {"traffic.copy.size": f"{size}MB"}} for size in (1, 3, 2)]
    document = star(2, flow("h0", "h1", 1, name="copy"), fidelity="flow", case=cases)
    study = simulate(document | {"vary": {"topology.rate": ["100Gbps", "10Gbps", "40Gbps"]}})
    titles = [axes.get_title("left") for axes in figure_of(study, "sending-rate").axes]
    assert titles == ["10Gbps, 1 MB", "10Gbps, 3 MB", "10Gbps, 2 MB"]


@pytest.mark.parametrize("style", ["screen", "paper"])
def test_thresholds_at_one_level_and_long_names_do_not_collide(simulate, style):
    cases = [
        {"name": f"a case with a long name, which tells in many words what is set in it, number {n}"} for n in (1, 2)
    ]
    levels = {"ecn": {"kmin": "10kB", "kmax": "10kB"}, "case": cases}
    study = simulate(BESIDE_NOISE | levels)
    for name in ("queue-depth", "allreduce-latency"):
        assert collisions(figure_of(study, name, style)) == []


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["lab01-wire", "lab03-victim", "lab08-failures", "lab10-scaling"])
def test_no_plot_of_a_lab_has_texts_that_collide(scenario):
    result = run(load(scenario), plots=False)
    for name in by_default(result):
        assert [collisions(figure_of(result, name, style)) for style in ("screen", "paper")] == [[], []], name


def test_a_dumbbell_has_its_hosts_beside_their_switches_and_a_ring_is_not_twisted():
    sides = {"h0": "left", "h1": "right", "h2": "left", "h3": "right", "h4": "left"}
    xy = arrange([*sides.items(), ("left", "right")], list(sides)).xy
    assert xy["left"][1] == pytest.approx(xy["right"][1], abs=0.02)
    assert {host: min(("left", "right"), key=lambda x: abs(xy[x][0] - xy[host][0])) for host in sides} == sides
    order = ["s3", "s0", "s4", "s1", "s5", "s2"]
    ring = list(zip(order, order[1:] + order[:1], strict=True))
    xy = arrange(ring + [(f"h{n}", f"s{n}") for n in range(6)], [f"h{n}" for n in range(6)]).xy
    across = min(dist(xy[a], xy[b]) for a, b in zip(order, order[2:], strict=False))
    assert max(dist(xy[a], xy[b]) for a, b in ring) < across


def test_hosts_stand_under_their_own_switch_whatever_their_names():
    links = [("h0", "s1"), ("h1", "s2"), ("h2", "s1"), ("h3", "s2"), ("s1", "top"), ("s2", "top")]
    assert arrange(links, ["h0", "h1", "h2", "h3"]).tiers[0] == ["h0", "h2", "h1", "h3"]


def test_the_style_for_papers_is_a_column_wide_without_titles_and_with_its_fonts(simulate):
    result = simulate(star(2, flow("h0", "h1", "100kB"), fidelity="flow"), out="run")
    page = write_combined([result.folder], Path("out"), None, False, PlotChoice(style="paper"))
    with Image.open("out/plots/sending-rate.png") as picture:
        assert picture.width / picture.info["dpi"][0] == pytest.approx(3.33, abs=0.01)
    assert "<text" not in Path("out/plots/sending-rate.svg").read_text()
    assert r"\caption{The sending rate of each queue pair" in Path("out/plots/sending-rate.tex").read_text()
    assert "--style paper" in page.read_text()
    assert not [text for text, _ in texts_of(figure_of(result, "sending-rate", "paper")) if "Sending rate" in text]
    if shutil.which("pdffonts"):
        fonts = subprocess.run(["pdffonts", "out/plots/sending-rate.pdf"], capture_output=True, text=True, check=True)
        rows = fonts.stdout.splitlines()[2:]
        assert rows and all("TrueType" in row and row.split()[-5] == "yes" for row in rows)


def test_a_plot_is_drawn_on_request_and_an_unknown_one_is_refused_before_anything_is_written(simulate):
    result = simulate(star(3, incast("h0", "10kB"), fidelity="flow"), out="run")
    with pytest.raises(InputError, match="run: has no plot named 'queue-depth'"):
        write_combined([result.folder], Path("out"), None, False, PlotChoice(("queue-depth",)))
    assert not Path("out").exists()
    page = write_combined([result.folder], Path("page.html"), None, False, PlotChoice(("fct-cdf",)))
    assert 'data-plot="fct-cdf"' in page.read_text()
