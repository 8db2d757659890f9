"""What a report says in words and tables. Most runs are in the flow model, whose times can be worked out by hand."""

import html
import re
from pathlib import Path

import pytest
from nccl_logs import log_lines, saved

from experiments import open_result
from experiments.reporting.answer import answer
from experiments.reporting.combined import write_combined
from experiments.reporting.repeats import across_runs, of_run
from experiments.reporting.study_tables import class_names, tables_of
from experiments.results.fairness import competing_fairness
from support import EXAMPLES, REPOSITORY, allreduce, cli, flow, incast, loss, star

# 10 MB take 816 µs at 100 Gb/s, with 82 bytes of overhead on each 4,096, and the last ACK 4.7 µs more.
ALONE = star(5, flow("h0", "h4", "10MB", name="copy"), fidelity="flow")
UNEVEN = {
    "topology": {"kind": "links", "links": [["h0", "s0", "25Gbps"], ["h1", "s0"], ["h2", "s0"], ["h3", "s0"]]},
    "traffic": [flow("h0", "h2", "1MB", name="slow"), flow("h1", "h2", "1MB", name="fast")],
    "fidelity": "flow",
}


def numbers_in(text):
    return [float(each.replace(",", "")) for each in re.findall(r"(?<![\w.])\d[\d,]*(?:\.\d+)?(?!\w)", text)]


def printed(result):
    """Returns each table as its rows, with the cells by their headings."""
    return {
        table.title: [{x.heading.replace("\n", " "): x.show(row) for x in table.columns} for row in table.rows]
        for table in tables_of(result)
    }


def test_a_run_is_answered_by_its_slowest_traffic(simulate):
    crowd = incast("h3", "10MB", senders=["h1", "h2"], name="crowd")
    text = answer(simulate(ALONE | {"traffic": [*ALONE["traffic"], crowd]}))
    assert re.sub(r"[\d,]{5}", "T", text) == 'On average, a flow of "crowd" took T µs, 2.0 times as long as alone.'
    assert numbers_in(text)[0] == pytest.approx(2 * 816 + 4.7, abs=1)


def test_a_study_compares_runs_that_differ_in_one_thing_and_passes_over_the_idle_case(simulate):
    cases = [
        {"name": "idle", "set": {"traffic.noise.enabled": False}},
        {"name": "one", "set": {"traffic.noise.senders": ["h1"]}},
        {"name": "three", "set": {"traffic.noise.senders": ["h1", "h2", "h3"]}},
    ]
    noise = incast("h4", "10MB", name="noise", repeat_until="copy")
    study = {"traffic": [*ALONE["traffic"], noise], "case": cases, "vary": {"topology.rate": ["100Gbps", "50Gbps"]}}
    first, second = answer(simulate(ALONE | study)).split(". ")
    assert re.fullmatch(r'The flow "copy" took \S+ µs \(idle\), \S+ µs \(one\) and \S+ µs \(three\)', first)
    assert numbers_in(first) == pytest.approx([816 * n + 5 for n in (1, 2, 2, 4, 4, 8)], abs=2)
    assert (
        second
        == "With all else equal, one was 2.0 times as fast as three, and 100Gbps was 2.0 times as fast as 50Gbps."
    )


def test_a_run_that_was_cut_short_says_so_first(simulate):
    assert answer(simulate(ALONE | {"stop_time": "100us"})) == (
        "The run was stopped at 100 µs. Until then, no flow, collective or training step finished."
    )


def test_a_difference_within_the_noise_of_the_seeds_is_called_so(simulate):
    document = star(2, flow("h0", "h1", "200kB"), fault=[loss("h0", "s0", 0.05)], nic={"timeout": "50us"}, seeds=3)
    text = answer(simulate(document | {"vary": {"topology.delay": ["1us", "1.1us"]}}))
    assert text.endswith("The 95% confidence intervals of the fastest and the slowest overlap.")


def test_fairness_is_of_the_rates_while_the_flows_compete(simulate):
    # 25 and 75 Gb/s, until the faster flow ends.
    assert competing_fairness(simulate(UNEVEN)) == pytest.approx(100**2 / 2 / (25**2 + 75**2), abs=0.001)


def test_a_lead_that_changes_hands_is_unfair_all_the_time(simulate):
    # For 3.3 ms one flow is held to 25 Gb/s and the other has 75, and then they change places.
    slow = {"kind": "link-degrade", "rate": "25Gbps"}
    faults = [slow | {"link": ["h0", "s0"], "until": "3.3ms"}, slow | {"link": ["h1", "s0"], "at": "3.3ms"}]
    flows = flow("h0", "h2", "40MB", name="late"), flow("h1", "h2", "40MB", name="early")
    result = simulate(star(3, *flows, fidelity="flow", fault=faults))
    assert result.flows[0]["fct_ns"] == pytest.approx(result.flows[1]["fct_ns"], rel=0.02)
    assert competing_fairness(result) == pytest.approx(100**2 / 2 / (25**2 + 75**2), abs=0.01)


@pytest.mark.parametrize(
    "second",
    [flow("h1", "h3", "1MB"), flow("h1", "h2", "1MB", start="1ms"), flow("h1", "h2", "1kB")],
    ids=["elsewhere", "later", "short"],
)
def test_flows_that_do_not_compete_have_no_such_fairness(simulate, second):
    assert competing_fairness(simulate(UNEVEN | {"traffic": [UNEVEN["traffic"][0], second]})) is None


@pytest.mark.filterwarnings("ignore::experiments.FabriclabWarning")
def test_nor_do_flows_that_send_much_again(simulate):
    lossy = {"pfc.enabled": False, "cc.name": "none", "switch.buffer": "100kB", "nic.timeout": "100us"}
    result = simulate(star(4, incast("h3", "1MB")), lossy)
    assert result.summary["counters"]["retransmits"] > 100
    assert competing_fairness(result) is None


@pytest.mark.parametrize(("controllers", "is_explained"), [(["none", "dcqcn"], True), (["none", "swift"], False)])
def test_marks_without_cnps_are_explained_beside_a_run_that_has_both(simulate, controllers, is_explained):
    study = simulate(star(4, incast("h3", "1MB")) | {"vary": {"cc.name": controllers}})
    assert study.runs[0]["ecn_marks"] > 0 == study.runs[0]["cnps"]
    assert any("do not answer marks" in table.caption for table in tables_of(study)) == is_explained


def test_a_runs_totals_stand_once_and_one_flow_has_no_fairness(simulate):
    study = simulate(UNEVEN | {"fidelity": "packet", "vary": {"cc.name": ["none", "dcqcn"]}})
    flows, fabric = printed(study)["Flows"], printed(study)["Fabric"]
    assert list(flows[0]) == ["cc", "traffic", "mean FCT (µs)", "mean slowdown"]
    assert [row["marks"] for row in fabric] == [str(each.summary["counters"]["ecn_marks"]) for each in study.results]
    assert [row["Jain's while competing"] for row in fabric] == [f"{x['competing_fairness']:.3f}" for x in study.runs]


@pytest.mark.parametrize(("iterations", "tails"), [(1, []), (99, ["worst (µs)"]), (100, ["p99 (µs)"])])
def test_a_p99_takes_a_hundred_values(simulate, iterations, tails):
    (row,) = printed(simulate(star(2, allreduce("ring", "8kB", iterations=iterations), fidelity="flow")))["All-reduce"]
    assert [heading for heading in row if heading.startswith(("p99", "worst"))] == tails


def test_a_users_controller_goes_by_its_class_name(simulate):
    study = simulate(star(2, flow("h0", "h1", 1000), vary={"cc.name": [f"{EXAMPLES / 'aimd.py'}:AIMD", "dcqcn"]}))
    assert [row["cc"] for row in printed(study)["Flows"]] == ["AIMD", "dcqcn"]
    title = re.search("<h1>(.*)</h1>", (study.results[0].folder / "report.html").read_text())[1]
    assert title == "scenario, AIMD"
    assert class_names(["a/x.py:Mine", "a/y.py:Mine", "a/z.py:P", "b/z.py:P", "dcqcn", 3]) == {
        "a/x.py:Mine": "Mine (x.py)",
        "a/y.py:Mine": "Mine (y.py)",
        "a/z.py:P": "P (a/z.py)",
        "b/z.py:P": "P (b/z.py)",
    }


def test_findings_that_differ_in_numbers_and_a_node_are_said_once():
    text = '{} senders ({}) overloaded the port from {} to h1. This added {} µs to "job {}".'
    findings = {
        1: [text.format(3, "h2, h3 and h4", "leaf1", "1,200", 1)],
        2: [text.format(2, "h2 and h3", "leaf2", "90.5", 1)],
        3: [text.format(2, "h2 and h3", "leaf2", "90.5", 2)],
    }
    merged = '2-3 senders overloaded the port from leaf1 or leaf2 to h1. This added 90.5-1,200 µs to "job 1".'
    assert across_runs(findings) == [
        (merged.replace("-", "\N{EN DASH}"), [1, 2], ("leaf1", "h1")),
        (findings[3][0], [3], ()),
    ]
    first, second = of_run([own[0] for own in findings.values()])
    assert (first.text, first.alike, second.alike) == (findings[1][0], findings[2], [])


def test_findings_about_quite_other_nodes_stay_apart():
    findings = {1: ["h1 and h2 met at s1."], 2: ["h3 and h4 met at s2."], 3: ["h1 and h2 met at s1."]}
    assert across_runs(findings) == [(findings[1][0], [1, 3], ()), (findings[2][0], [2], ())]


def test_a_study_of_the_first_release_gets_an_answer_and_its_tables():
    study = open_result(REPOSITORY / "tests/fixtures/format-1/study")
    assert "competing_fairness" not in study.runs[0]
    mean_step = sum(row["step_ns"] for row in study.runs) / 2
    assert numbers_in(answer(study))[0] == pytest.approx(mean_step / 1000, abs=0.005)
    assert [row["pauses"] for row in printed(study)["All-reduce"]] == [str(row["pfc_pauses"]) for row in study.runs]


@pytest.mark.slow
def test_the_report_of_a_sweep_keeps_its_verdict():
    log = saved(log_lines({2**33: 352_000, 2**34: 704_000}, servers=2, gpus=1))
    assert cli("perf", "all_reduce", "--against", log, "--out", "sweep", "--no-plots").returncode == 0
    page = html.unescape(write_combined([Path("sweep")], Path("out"), None, False).read_text())
    assert '<p id="answer">The cluster is slow' in page
    assert "all NICs run at 200 Gb/s" in page
    assert "the best-fitting cause" in Path("out/plots/latency-by-size.csv").read_text()
