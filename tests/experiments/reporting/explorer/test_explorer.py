"""The explorer in Chromium, driven by clicks and keys. Every test also checks the console and the network."""

import base64
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from browsing import chromium
from experiments import load, open_result, run
from experiments.reporting.combined import write_combined
from experiments.reporting.explorer import section
from support import REPOSITORY, clos, fabric, fault, flow, incast, star, wait_until, write_scenario

pytest.importorskip("selenium")
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

NAME = "<b>x</b></script>$$a_$$&"  # Bokeh would fetch MathJax for a label between two pairs of dollars
PAUSING = star(
    4,
    incast("h3", "200kB", name=NAME, start="5us"),
    pfc={"xoff": "50kB"},
    ecn={"kmin": "20kB", "kmax": "80kB"},
    case=[{"name": f"<i>{name}</i>", "set": {"cc.name": name}} for name in ("hpcc", "none", "dcqcn")],
)


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path, address=""):
        self.browser.get("about:blank")
        self.browser.get(Path(path).resolve().as_uri() + address)
        wait_until(lambda: self.all("#explorer[data-ready]"))
        return self

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        """Of the elements that are displayed."""
        script = "return [...document.querySelectorAll(arguments[0])].filter(x => x.checkVisibility())"
        return self.browser.execute_script(f"{script}.map(x => x.textContent)", selector)

    def links(self, selector):
        return sorted(each.get_attribute("data-link") for each in self.all(selector))

    def click(self, selector, across=0):
        """With the pointer, so whatever covers the element would get the click."""
        element = self.one(selector)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        offset = round(across * element.rect["width"])
        ActionChains(self.browser, duration=0).move_to_element_with_offset(element, offset, 0).click().perform()

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def choose(self, identifier, text):
        Select(self.one(identifier)).select_by_visible_text(text)

    def microseconds(self):
        return float(self.one("#ex-when").text.removesuffix(" µs").replace(",", ""))

    def key(self, chart):
        """The values at the cursor, by the names of a chart's lines."""
        entries = self.all(f'[data-chart="{chart}"] .ex-key > :has(strong)')
        return {each.get_attribute("title"): float(each.find_element("tag name", "strong").text) for each in entries}

    def paused(self, pane=1):
        return self.links(f'.ex-pane:nth-child({pane}) .ex-pause:not([stroke-width="0"])')


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    yield Page(browser)
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explorer")
    result = run(load(write_scenario(PAUSING, folder / "scenario.toml")), out=folder / "study", plots=False, pcap=True)
    write_combined([result.folder], folder / "page.html", None, False)
    return result


@pytest.fixture
def opened(page, study):
    """Alone in a folder, as it is when it has been handed in."""
    return page.open(shutil.copy(study.folder.parent / "page.html", "alone.html"))


def report_on(result):
    return write_combined([result.folder], Path("page.html"), None, False)


def sample(result, node, peer, time_us):
    (row,) = (x for x in result.port_series if (x["node"], x["peer"], x["time_ns"]) == (node, peer, 1000 * time_us))
    return row


def queue_kb(result, time_us):
    return pytest.approx(sample(result, "s0", "h3", time_us)["queue_bytes"] / 1000, abs=0.5)


def test_the_cursor_drives_map_charts_and_events_and_names_stay_text(opened, study):
    page, result = opened, study.results[1]
    assert page.texts(".ex-pane h3 strong") == ["2. <i>none</i>"]  # the run with the most pauses
    page.one("#ex-time").send_keys(Keys.HOME)
    assert (page.microseconds(), page.paused(), page.all(".ex-signs .ex-queue"), page.all(".ex-past")) == (
        0,
        [],
        [],
        [],
    )
    page.press(Keys.RIGHT * 16, Keys.LEFT)
    assert page.microseconds() == 15
    assert page.key("queue") == {"s0 → h3": queue_kb(result, 15)}
    paused = [f"{host} → s0" for host in ("h0", "h1", "h2") if sample(result, host, "s0", 15)["paused_fraction"]]
    assert page.paused() == paused != []
    rates = {f"{x['src']} → h3 ({NAME})": x["tx_Gbps"] for x in result.sender_series if x["time_ns"] == 15_000}
    assert page.key("rate") == pytest.approx(rates, abs=0.5)
    assert page.key("marks")["ECN marks"] > 0
    assert page.links("g[data-link]:has(.ex-mark)") == page.links("g[data-link]:has(.ex-queue)") == ["s0 → h3"]
    assert {"Kmin 20.0", "Kmax 80.0", "XOFF 50.0"} <= set(page.texts('[data-chart="queue"] .ex-key > *'))
    assert page.texts(".ex-latest span") == [f'"{NAME}" starts']
    assert not page.all("b, i")


def test_a_finding_leads_to_its_run_place_and_time_and_two_runs_share_the_cursor(opened, study):
    page = opened
    page.choose("#ex-run", "3. <i>dcqcn</i>")
    finding = next(each for each in page.all(".ex-finding") if "s0 to h3" in each.text)
    number = int(finding.get_attribute("data-run"))
    page.one("#ex-time").send_keys(Keys.HOME)
    finding.click()
    wait_until(lambda: "s0 to h3" in page.one("#ex-message").text)
    assert re.match(rf"{number}\. .*, link s0 → h3, at ", page.texts(".ex-pane h3")[0])
    assert page.browser.execute_script("return Math.abs(explorer.getBoundingClientRect().top)") < 2
    queue = [row for row in study.results[number - 1].port_series if (row["node"], row["peer"]) == ("s0", "h3")]
    fullest = max(row["queue_bytes"] for row in queue)
    assert 1000 * page.microseconds() == next(row["time_ns"] for row in queue if row["queue_bytes"] >= 0.95 * fullest)

    page.choose("#ex-run", "2. <i>none</i>")
    page.choose("#ex-beside", "1. <i>hpcc</i>")
    wait_until(lambda: len(page.texts(".ex-pane h3")) == 2)
    page.one("#ex-time").send_keys(Keys.HOME, Keys.RIGHT * 30)
    assert [text.rpartition(">, ")[2] for text in page.texts(".ex-pane h3")] == ["link s0 → h3, at 30.0 µs"] * 2
    depths = [float(text) for text in page.texts('[data-chart="queue"] .ex-key strong')]
    assert depths == [queue_kb(study.results[1], 30), queue_kb(study.results[0], 30)]
    left, right = (each.rect for each in page.all('[data-chart="rate"] .ex-frame'))
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]


@pytest.mark.slow
def test_a_link_shows_its_series_and_a_sender_its_path(opened):
    page = opened
    page.one("#ex-time").send_keys(Keys.HOME)
    page.click('.ex-hit[data-link="h1 → s0"]')
    assert list(page.key("load")) == page.links(".ex-path") == page.texts('[data-chart="pauses"] .ex-rows button')
    assert list(page.key("load")) == ["h1 → s0"]
    page.click('[data-node="h2"]')
    assert page.links(".ex-path") == ["h2 → s0", "s0 → h3"]
    assert list(page.key("rate")) == [f"h2 → h3 ({NAME})"]
    page.press(Keys.ESCAPE)
    assert (page.links(".ex-path"), len(page.key("rate"))) == ([], 3)
    page.click('[data-chart="rate"] .ex-key button')
    assert page.links(".ex-path") == ["h0 → s0", "s0 → h3"]
    assert page.texts(".ex-lanes button") == ["h0", "s0", "h3"]


@pytest.mark.slow
def test_click_drag_zoom_and_play(opened):
    page, frame = opened, '[data-chart="queue"] .ex-frame'

    def view():
        return [float(page.one("#ex-time").get_attribute(name)) / 1000 for name in ("min", "max")]

    _, end = view()
    page.click(frame, across=0.25)
    assert page.microseconds() == pytest.approx(0.75 * end, abs=0.01 * end)
    picture, width = page.one('[data-chart="queue"] .ex-plot').screenshot_as_png, page.one(frame).rect["width"]
    ActionChains(page.browser).click_and_hold(page.one(frame)).move_by_offset(round(0.4 * width), 0).release().perform()
    assert view() == pytest.approx([0.5 * end, 0.9 * end], abs=0.01 * end)
    wait_until(lambda: page.one('[data-chart="queue"] .ex-plot').screenshot_as_png != picture)
    page.press("+")
    assert view() == pytest.approx([0.65 * end, 0.85 * end], abs=0.015 * end)
    page.press("0", Keys.HOME, " ")
    assert view() == [0, end]
    wait_until(lambda: page.microseconds() > 1)
    page.press(" ")
    assert page.one("#ex-play").text == "Play"
    assert page.microseconds() == page.microseconds() < end


@pytest.mark.slow
def test_the_keyboard_alone_reaches_a_finding_a_flow_and_the_next_run(opened):
    page = opened
    page.one(".ex-jump").send_keys(Keys.ENTER)
    wait_until(lambda: page.links(".ex-path") == ["s0 → h3"])
    before = page.microseconds()
    page.press(Keys.RIGHT)
    assert page.microseconds() == before + 1
    page.press(Keys.TAB, Keys.END)
    wait_until(lambda: page.texts(".ex-pane h3 strong") == ["3. <i>dcqcn</i>"])
    page.press(Keys.TAB, Keys.TAB, Keys.HOME, Keys.DOWN)
    assert page.links(".ex-path") == ["h0 → s0", "s0 → h3"]


@pytest.mark.slow
def test_a_narrow_window_needs_no_sideways_scrolling(opened):
    page, metrics = opened, {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.choose("#ex-beside", "3. <i>dcqcn</i>")
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        wait_until(lambda: page.browser.execute_script("return explorer.scrollWidth <= explorer.clientWidth"))
        wait_until(lambda: page.one('[data-node="h3"] .ex-box').rect["width"] > 20)
        page.click('[data-node="h1"]')
        assert page.links(".ex-path") == ["h1 → s0"] * 2 + ["s0 → h3"] * 2
        assert all(200 < each.rect["width"] < 360 for each in page.all(".ex-frame") if each.is_displayed())
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("pdftotext") is None, reason="needs poppler-utils")
def test_it_prints_the_moment_at_the_cursor_on_one_page(opened):
    opened.one("#ex-time").send_keys(Keys.HOME, Keys.RIGHT * 15)
    Path("page.pdf").write_bytes(base64.b64decode(opened.browser.print_page()))
    text = subprocess.run(["pdftotext", "page.pdf", "-"], capture_output=True, text=True, check=True).stdout
    (sheet,) = (each for each in text.split("\f") if "at 15.0 µs" in each)
    assert all(words in sheet for words in ("Explorer", "Fullest at the cursor", "Ladder diagram", "Sending rate"))
    assert not re.search(r"\b(Play|Show|Whole run)\b", text)


@pytest.mark.slow
def test_a_runs_own_page_leads_to_it_in_the_study(page):
    own = run(load(write_scenario(PAUSING))).results[2].folder / "report.html"
    assert "ex-bokeh" not in own.read_text()
    page.browser.get(own.resolve().as_uri())
    page.browser.find_element("link text", "Explore this run").click()
    wait_until(lambda: page.texts(".ex-pane h3 strong") == ["3. <i>dcqcn</i>"])


@pytest.mark.slow
def test_a_finding_on_a_victim_goes_to_the_victims_time_and_pauses(page):
    result = run(load("lab03-victim"), plots=False).results[0]
    page.open(report_on(result))
    next(each for each in page.all(".ex-finding") if "flows that do not go there" in each.text).click()
    wait_until(lambda: page.links(".ex-path") == ["right → h5"])
    (victim,) = (row for row in result.flows if row["traffic"] == "victim")
    assert 0 < 1000 * page.microseconds() - victim["start_ns"] < victim["fct_ns"]
    assert page.texts('[data-chart="pauses"] .ex-rows button')[-1] == "h3 → left"  # the last that the pauses reached


@pytest.mark.slow
def test_a_finding_on_a_pause_storm_goes_to_its_link_and_event(page, simulate):
    storm = fault("pause-storm", "30us", host="h1", until="230us")
    page.open(report_on(simulate(star(3, flow("h0", "h1", "1MB"), fault=[storm]))))
    next(each for each in page.all(".ex-finding") if "A pause storm" in each.text).click()
    wait_until(lambda: page.links(".ex-path") == ["s0 → h1"])
    assert page.microseconds() == 30


@pytest.mark.slow
def test_the_ladder_of_lab_1(page):
    result = run(load("lab01-wire"))
    page.open(result.folder / "report.html")
    counters, keys = result.summary["counters"], page.texts(".ex-ladder h4 + .ex-key button")
    assert page.texts(".ex-lanes button") == ["h0", "h1", "s0", "h2"]
    assert {f"CNP ({counters['cnps']})", f"pause ({counters['pfc_pauses']})"} <= set(keys)
    assert f"marked data ({counters['ecn_marks']})" in keys
    page.one("#ex-time").send_keys(Keys.HOME)
    next(each for each in page.all(".ex-ladder button") if each.text.startswith("CNP")).click()
    cnp = next(row for row in result.packets if row["kind"] == "cnp")
    assert page.microseconds() == pytest.approx(cnp["sent_ns"] / 1000, abs=0.05)
    assert page.one(".ex-ladder .ex-readout").text.startswith(f"This frame: CNP from h2 to {cnp['dst']}")


@pytest.mark.slow
def test_a_link_that_goes_down_is_shown_from_its_event_on(page, simulate):
    down = fault("link-down", "20us", link=["leaf0", "spine0"])
    page.open(report_on(simulate(clos("leaf-spine", flow("h0", "h5", "2MB"), fault=[down]))))
    dashed = '.ex-load[stroke-dasharray="3 3"]'
    page.one("#ex-time").send_keys(Keys.HOME)
    assert page.links(dashed) == []
    next(each for each in page.all(".ex-events button") if "converged" in each.text).click()
    assert page.microseconds() == 120
    assert page.links(dashed) == ["leaf0 → spine0", "spine0 → leaf0"]


@pytest.mark.slow
def test_a_flow_level_fat_tree_is_grouped_by_tier_and_pod(page, simulate):
    page.open(report_on(simulate(fabric("fat-tree", flow("h0", "h53", "10MB"), k=6) | {"fidelity": "flow"})))
    groups = {each.get_attribute("data-node"): each.text for each in page.all(".ex-node")}
    sizes = {"hosts": "9", "leaves": "3", "spines": "3"}
    assert groups.pop("all cores") == "9"
    assert groups == {f"pod {pod} {tier}": size for tier, size in sizes.items() for pod in range(6)}
    page.click('[data-chart="load"] .ex-frame')
    page.choose("#ex-show", "pod 0 hosts → pod 0 leaves")
    assert page.key("load") == {"pod 0 hosts → pod 0 leaves": 11.1, "the busiest of its 9 links": 100}
    page.choose("#ex-show", "h0 → h53 (flow)")
    assert len(page.links(".ex-path")) == 6 and "all cores → pod 5 spines" in page.links(".ex-path")
    page.one("#ex-grouped").click()
    assert len(page.all(".ex-node")) == 54 + 18 + 18 + 9
    assert "The flow model has no queues" in page.one(".ex-pane .ex-notes").text


@pytest.mark.slow
def test_a_released_folder_opens_with_its_timeline_and_says_what_it_lacks(page):
    result = open_result(REPOSITORY / "tests/fixtures/format-1/run")
    page.open(report_on(result))
    assert re.search("no series of marks.* no ladder diagram", page.one(".ex-pane .ex-notes").text)
    page.one("#ex-time").send_keys(Keys.HOME, Keys.RIGHT * 2)
    spans = [row for row in result.timeline if row["track"] == "gpu" and row["start_ns"] <= 2000 < row["end_ns"]]
    doing = page.one('[data-chart="timeline"] .ex-readout').text
    assert doing.split(" · ") == [f"{span['host']}: {span['name']}" for span in spans]
    page.choose("#ex-show", "h2 → leaf0")
    percent = min(100, sample(result, "h2", "leaf0", 2)["tx_Gbps"])
    assert page.key("load") == {"h2 → leaf0": pytest.approx(percent, abs=0.5)}


@pytest.mark.slow
def test_two_folders_open_side_by_side_and_only_packets_have_queues(page, simulate):
    folders = [simulate(star(3, incast("h2", "400kB"), fidelity=each), out=each).folder for each in ("flow", "packet")]
    page.open(write_combined(folders, Path("both.html"), None, False))
    assert page.texts(".ex-now th")[1:] == [
        "load (%)",
        "Fullest at the cursor",
        "queue (kB)",
        "paused (%)",
        "load (%)",
    ]
    assert page.texts('[data-chart="queue"] h4')[0].startswith("Queue depth (not in the flow model)")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*traffic. there is none", "ignore:the run failed")
@pytest.mark.parametrize("scenario", ["deadlock", star(2)], ids=["failed", "empty"])
def test_a_failed_run_and_one_without_traffic_open(page, scenario):
    result = run(load(scenario if isinstance(scenario, str) else write_scenario(scenario)), plots=False)
    page.open(report_on(result))
    page.one("#ex-time").send_keys(Keys.END, Keys.LEFT, "+", Keys.RIGHT)
    assert page.all(".ex-node") and "NaN" not in page.one("#ex-panes").get_attribute("innerHTML")


@pytest.mark.slow
def test_runs_that_do_not_fit_are_named(page, study, monkeypatch):
    monkeypatch.setattr(section, "MAX_DATA_BYTES", 1)
    page.open(report_on(study), f"#explore={study.results[0].folder.name}")
    assert "holds 1 of the 3 runs" in page.one("#explorer > .ex-notes").text
    assert f"does not hold {study.results[0].folder.name}" in page.one("#ex-message").text


@pytest.mark.slow
def test_the_main_jobs_page_is_under_5_mb(page):
    study = run(load("allreduce-congestion"))
    assert (study.folder / "report.html").stat().st_size < 5_000_000
    page.open(study.folder / "report.html")
    for option in page.all("#ex-run option"):
        option.click()
        wait_until(lambda: page.texts(".ex-pane h3 strong") == [option.get_attribute("textContent")])  # noqa: B023
    assert len(page.all("#ex-run option")) == 12
