import csv
import shutil
import subprocess
from html import unescape
from pathlib import Path
from re import findall
from statistics import fmean, stdev
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from experiments.reporting.line_styles import NEUTRAL, nth_style, style_of
from experiments.reporting.queue_plots import draw_queues
from experiments.reporting.study_styles import StudyStyles
from experiments.reporting.style import curve, legend, plot
from experiments.reporting.table_files import as_latex, as_markdown
from experiments.reporting.tables import Column, Table
from experiments.scenario.kinds import ALGORITHMS
from plotting import drawn
from protocols.cc import BUILT_IN
from support import allreduce, flow, incast, loss, star

NAMES = [r"\input{x}$a^b_c$", "[a](b)*c*`d`", "<b>&amp;|~#%", "*--é", "=1+1"]
TABLE = Table(
    "50% & more",
    [Column("name", "a_b"), Column("time", "time\n(µs)", decimals=1)],
    [{"name": name, "time": 1, "time_ci95": 0.5} for name in NAMES],
)


def rows_of(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def labels_of(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_a_plot_comes_in_three_formats_with_its_data_and_names_stay_text():
    with plot(Path("p.1.png"), "$title\x00", "time (µs)", "=rate") as axes:
        for number, name in enumerate(NAMES):
            curve(axes, name, [1, 2], [-0.5, number], nth_style(number))
        axes.scatter([3], [7], label="trial")
        legend(axes, {name: nth_style(number) for number, name in enumerate(NAMES)})
    assert (Path("p.1.png").read_bytes()[1:4], Path("p.1.pdf").read_bytes()[:4]) == (b"PNG", b"%PDF")
    assert {*NAMES, "$title"} <= set(labels_of("p.1.svg"))
    rows = rows_of("p.1.csv")
    assert rows[:2] == [["series", "time (µs)", "rate"], [NAMES[0], "1.0", "-0.5"]]
    assert rows[-2:] == [["'=1+1", "2.0", "4.0"], ["trial", "3.0", "7.0"]]


def test_markdown_renders_names_as_they_are():
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(as_markdown(TABLE))
    cells = findall("<td[^>]*>([^<]*)</td>", html)
    assert list(map(unescape, cells)) == [cell for name in NAMES for cell in (name, "1.0 ± 0.5")]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and poppler-utils")
def test_latex_compiles_and_prints_names_as_they_are():
    rows = [*TABLE.rows * 12, {"name": "a long sentence " * 20, "time": None}]
    Path("table.tex").write_text(as_latex(Table(TABLE.title, TABLE.columns, rows)))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    Path("main.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "main.tex"], stdin=subprocess.DEVNULL, check=True, timeout=120)
    text = subprocess.run(["pdftotext", "main.pdf", "-"], capture_output=True, text=True, check=True).stdout
    assert [text.count(each) for each in (r"\input{x}$a", "[a](b)*c*", "<b>&amp;|", "*--", "±")] == [12] * 4 + [60]
    assert "50% & more, continued" in text


@pytest.mark.parametrize("names", [BUILT_IN, ALGORITHMS])
def test_controllers_and_algorithms_differ_in_colour_and_in_grey(names):
    styles = [style_of(name) for name in names]
    assert len({each.colour for each in styles}) == len({each.dashes for each in styles}) == len(names)


def test_a_controller_keeps_its_style_however_it_is_chosen(simulate):
    document = star(2, flow("h0", "h1", 1))
    cases = [{"name": "idle"}, {"name": "b", "set": {"cc.name": "hpcc"}}, {"name": "c", "set": {"cc.name": "dcqcn"}}]
    by_case, varied = (
        simulate(document | {"case": cases}),
        simulate(document | {"vary": {"cc.name": ["dcqcn", "hpcc"]}}),
    )
    assert list(map(StudyStyles(by_case).of, by_case.runs)) == [NEUTRAL, style_of("hpcc"), style_of("dcqcn")]
    assert list(map(StudyStyles(varied).of, varied.runs)) == [style_of("dcqcn"), style_of("hpcc")]
    assert style_of("mine.py:AIMD") == style_of("inputs/mine.py:AIMD")


def test_seeds_give_intervals(simulate):
    document = star(2, allreduce("ring", "200kB"), fault=[loss("h0", "s0", 0.05)], nic={"timeout": "50us"}, seeds=3)
    study = simulate(document)
    drawn(study, "allreduce-latency")
    times = [row["collective_ns"] / 1000 for row in study.runs]
    header, row = rows_of("allreduce-latency.csv")
    assert header[1:4] == ["seeds", "median time (µs)", "ci95"]
    assert stdev(times) > 1
    # Student's t for two degrees of freedom, from a table.
    assert list(map(float, row[1:4])) == pytest.approx([3, fmean(times), 4.303 * stdev(times) / 3**0.5], rel=1e-3)


def test_a_label_that_had_to_move_points_to_its_threshold(simulate):
    result = simulate(star(4, incast("h0", "200kB")), {"ecn.kmin": "30kB", "ecn.kmax": "30kB", "pfc.xoff": "9MB"})
    figure = (chart := draw_queues(result)).finish()
    labels = {text.get_text(): text.get_window_extent() for text in chart.axes.texts}
    leaders = [line.get_transform().transform(line.get_xydata()) for line in figure.artists]
    level = chart.axes.transData.transform((0, 30))[1]
    assert len(labels) == 3 and [start[1] for start, _ in leaders] == pytest.approx([level, level])
    for name, (_, end) in zip(("Kmin 30 kB", "Kmax 30 kB"), leaders, strict=True):
        assert labels[name].y0 < end[1] < labels[name].y1
    assert not labels["Kmin 30 kB"].overlaps(labels["Kmax 30 kB"])


def test_queues_have_their_thresholds_and_many_senders_become_a_band(simulate):
    result = simulate(star(61, incast("h0", "20kB")), {"ecn.kmin": "30kB", "ecn.kmax": "20MB", "pfc.xoff": "70kB"})
    drawn(result, "queue-depth")
    assert {"Kmin 30 kB", "XOFF 70 kB", "Kmax 20,000 kB ↑"} <= set(labels_of("queue-depth.svg"))
    sampled = [row["queue_bytes"] / 1000 for row in result.port_series if row["peer"] == "h0"]
    assert [float(row[2]) for row in rows_of("queue-depth.csv") if row[0] == "s0 → h0"] == [0, *sampled]
    assert "the first 48 queue pairs" in drawn(result, "sending-rate").caption
    assert {row[0] for row in rows_of("sending-rate.csv")[1:]} == {"incast", "incast, lowest", "incast, highest"}
