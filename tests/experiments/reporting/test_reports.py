import base64
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unicodedata import normalize

import pytest

from browsing import chromium
from experiments import InputError, load, run
from experiments.reporting import findings
from experiments.reporting.combined import write_combined
from experiments.reporting.comparison import Comparison
from experiments.reporting.differences import differences
from experiments.reporting.report import write_report
from experiments.reporting.study_tables import tables_of
from support import DETERMINISTIC_FILES, allreduce, cli, flow, incast, loss, star, write_scenario

NAME = "=<b>x</b></script>$a_$&"
PAUSING = star(4, incast("h3", "400kB", name=NAME), pfc={"xoff": "50kB"}, ecn={"kmin": "20kB"}, cc={"name": "none"})


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    scenario = write_scenario(PAUSING, folder / "scenario.toml")
    run(load(scenario), out=folder / "pfc <i>", plots=False)
    run(
        load(scenario, {"cc.name": "dcqcn"}, vary={"nic.mtu": [1024, 2048, 4096]}, seeds=2),
        "sim",
        folder / "a b",
        plots=False,
    )
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    done = cli("report", folder / "pfc <i>", folder / "a b", "--out", folder / "out")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith(f"{folder}/out/report.html\n")
    assert all(path.read_bytes() == content for path, content in before.items())
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, compared):
    """Alone in a folder, as it is when it has been handed in."""
    browser.get(Path(shutil.copy(compared / "out/report.html", "alone.html")).resolve().as_uri())
    yield browser
    assert browser.get_log("browser") == []


def texts(page, selector):
    return [element.get_attribute("textContent") for element in page.find_elements("css selector", selector)]


def test_the_page_is_whole_without_a_network_and_names_are_text(page):
    pictures = page.execute_script("return [...document.images].map(each => [each.src.slice(0, 5), each.naturalWidth])")
    assert len(pictures) >= 4
    assert all(scheme == "data:" and width > 500 for scheme, width in pictures)
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert texts(page, "h1") == ["pfc <i>, a b"]
    assert any(cell.startswith("An incast of") and f'"{NAME}"' in cell for cell in texts(page, "td"))
    assert not texts(page, "b, h1 i, td i")
    assert {"Findings", "To reproduce this"} <= set(texts(page, "h2"))
    assert "Settings that differ" in texts(page, "details:not([open]) > summary")


@pytest.mark.skipif(shutil.which("pdftotext") is None, reason="needs poppler-utils")
def test_it_prints_without_its_controls(page):
    Path("page.pdf").write_bytes(base64.b64decode(page.print_page()))
    text = subprocess.run(["pdftotext", "page.pdf", "-"], capture_output=True, text=True, check=True).stdout
    assert all(words in text for words in ("rate on the wire (Gb/s)", "fabriclab run", "drops"))
    assert "Play" not in text


def test_the_answer_and_the_main_plot_come_first_and_every_figure_has_its_number(page):
    tops = page.execute_script(
        "return ['#answer', 'figure', 'table'].map(each => document.querySelector(each).getBoundingClientRect().top)"
    )
    assert tops == sorted(tops) and tops[1] < 300
    captions = texts(page, "figure[data-plot] figcaption")
    assert [text.partition(".")[0] for text in captions] == [f"Figure {n + 1}" for n in range(len(captions))]
    assert all(f'"{NAME}"' in text for text in [*texts(page, "#answer"), *captions])
    assert sum("overloaded the port from s0 to h3" in text for text in texts(page, "#findings > li")) == 1
    assert not any(each.is_displayed() for each in page.find_elements("css selector", "pre.scenario"))


@pytest.mark.skipif(shutil.which("pdftotext") is None, reason="needs poppler-utils")
def test_a_printed_figure_is_on_one_page_from_its_title_to_its_caption(page):
    titles = page.execute_script("return [...document.querySelectorAll('figure[data-plot] img')].map(x => x.alt)")
    Path("page.pdf").write_bytes(base64.b64decode(page.print_page()))
    text = subprocess.run(["pdftotext", "page.pdf", "-"], capture_output=True, text=True, check=True).stdout
    sheets = normalize("NFKC", text).split("\f")  # without ligatures
    assert len(titles) > 2 and len(sheets) > 2
    for number, title in enumerate(titles, 1):
        (sheet,) = (each for each in sheets if f"Figure {number}." in each)
        assert title.partition(":")[0] + ":" in sheet
    assert "[[traffic]]" not in text


def test_its_command_reproduces_the_run(page, compared):
    commands = [shlex.split(line) for line in texts(page, "#commands")[0].splitlines()]
    assert [words[1] for words in commands] == ["run", "run", "report"]
    assert cli(*commands[0][1:], "--no-plots").returncode == 0
    for name in DETERMINISTIC_FILES:
        assert Path(commands[2][2], name).read_bytes() == (compared / "pfc <i>" / name).read_bytes()


def test_settings_of_many_runs_are_listed_by_value(compared):
    assert (compared / "out/tables/settings-that-differ.md").read_text().splitlines()[4:] == [
        "| seed | 1 | 1-2, 4, 6 |",
        "| seed | 2 | 3, 5, 7 |",
        "| nic.mtu | 4096 | 1, 6-7 |",
        "| nic.mtu | 1024 | 2-3 |",
        "| nic.mtu | 2048 | 4-5 |",
        "| cc.name | none | 1 |",
        "| cc.name | dcqcn | 2-7 |",
    ]


def test_an_entry_that_one_run_lacks_is_one_difference(simulate):
    first = simulate(star(2, flow("h0", "h1", 1000, name="f")), out="a")
    second = simulate(star(2, flow("h0", "h1", 2000, name="f"), fault=[loss("h0", "s0", 0.001)]), out="b")
    rows = {row["setting"]: (row["1"], row["2"]) for row in differences({1: first, 2: second}, {1: "a", 2: "b"}).rows}
    assert rows.keys() == {"traffic.f.size", "fault.0"}
    assert rows["traffic.f.size"] == ("1kB", "2kB")
    assert rows["fault.0"][0] is None and "probability = 0.001" in rows["fault.0"][1]


def test_folders_of_one_name_stay_apart_and_seeds_are_pooled(simulate):
    document = star(2, flow("h0", "h1", "100kB"))
    runs = [simulate(document, {"seed": seed}, out=f"s{seed}/out") for seed in (1, 2)]
    runs.append(simulate(star(2, allreduce("ring", "8kB")), out="other/out"))
    tables = {table.title: table for table in tables_of(Comparison(runs))}
    (mean,) = tables["Flows: means over seeds, with 95% confidence intervals"].rows
    assert (mean["results"], mean["complete"]) == ("s1/out and 1 more", 2)
    assert mean["mean_fct_ns"] == runs[0].flows[0]["fct_ns"]
    assert [row["results"] for row in tables["All-reduce"].rows if row["collective_ns"]] == ["other/out"]


def test_a_studys_report_has_each_runs_cause_without_a_second_diagnosis(simulate, monkeypatch):
    study = simulate(PAUSING | {"vary": {"topology.hosts": [4, 5]}})
    monkeypatch.setattr(findings, "diagnose", None)
    write_report(study, "again", plots=False)
    assert (study.folder / "tables/findings.md").read_text().count("overloaded the port from s0 to h3") == 2


def test_link_series_add_up_to_the_counters(simulate):
    result = simulate(PAUSING)
    links = json.loads((result.folder / "series/links.json").read_text())
    shares = [
        (b - a) / result.summary["end_ns"] / 1000 for a, b in zip(links["time_ns"], links["time_ns"][1:], strict=False)
    ]
    assert links["ports"] == list(range(8))
    assert links["time_ns"][1:] == sorted({row["time_ns"] for row in result.port_series})  # every sample
    for port, loads, pauses in zip(result.ports, links["load"], links["paused"], strict=True):
        assert sum(map(float.__mul__, shares, loads)) == pytest.approx(port["load"], abs=0.001)
        paused = port["paused_ns"] / result.summary["end_ns"]
        assert sum(map(float.__mul__, shares, pauses)) == pytest.approx(paused, abs=0.001)


def test_link_series_stay_bounded(simulate):
    links = json.loads((simulate(star(700, incast("h0", "4kB"))).folder / "series/links.json").read_text())
    assert (len(links["load"]), len(links["load"][0])) == (1024, 16)


def test_no_plots_loads_no_plotting_library():
    script = "import sys; from experiments import load, run; run(load('incast'), plots=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "experiments.reporting.report" in loaded
    assert not {"matplotlib", "numpy"} & set(loaded)


def test_a_report_replaces_only_an_earlier_report(simulate):
    result = simulate(star(2, flow("h0", "h1", 1)), out="run")
    with pytest.raises(InputError, match="holds results"):
        write_combined([result.folder], result.folder, None, False)
    Path("out/plots").mkdir(parents=True)
    Path("out/.written").write_text("report\nplots/old.png\n../run/flows.csv\n")
    for name in ("old.png", "mine.png"):
        Path("out/plots", name).touch()
    page = write_combined([result.folder], Path("out"), "<Lab 1>", False)
    assert re.findall("<h1>(.*)</h1>", page.read_text()) == ["&lt;Lab 1&gt;"]
    assert [Path(x).exists() for x in ("out/plots/old.png", "out/plots/mine.png", "run/flows.csv")] == [
        False,
        True,
        True,
    ]


def test_bad_folders_are_refused_before_anything_is_written(simulate):
    simulate(star(2, flow("h0", "h1", 1)), out="run")
    Path(shutil.copytree("run", "damaged"), "ports.csv").write_text("node\nh0\n")
    for folders, words in {"run nowhere": "no finished results", "run ./run/": "twice", "damaged": "damaged"}.items():
        with pytest.raises(InputError, match=words):
            write_combined(list(map(Path, folders.split())), None, None, False)
    assert not Path("results").exists()
