from collections import Counter

import pytest

from experiments import load, run
from experiments.running import packet_log
from support import allreduce, eventful, fabric, flow, incast, loss, star

TRIMMING = star(4, incast("h3", "200kB"), nic={"transport": "uet"}, switch={"trim": True, "queue_limit": "40kB"})
# Times of the wall clock, and what plots add.
DIFFERING = {"run.json", "report.html", ".written", "packets.csv"}


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    """Plots turn the log on, and drawing them would take most of these tests' time."""
    monkeypatch.setattr("experiments.reporting.report.add_plots", lambda *_: None)


def delivered(result, kind):
    return [row for row in result.packets if row["kind"] == kind and row["dst"] in ("", row["peer"])]


def files(result):
    paths = (path for path in result.folder.rglob("*") if path.is_file() and path.name not in DIFFERING)
    return {path.relative_to(result.folder): path.read_bytes() for path in paths}


def test_a_write_of_three_packets_by_hand(simulate):
    result = simulate(star(2, flow("h0", "h1", 2501), nic={"mtu": 1024}), plots=True)
    first_hop = [row for row in result.packets if row["node"] == "h0"]
    # Headers are 62 bytes, a RETH 16, and the last payload of 453 is padded to 456. With its gap of 20, a byte
    # takes 0.08 ns at 100 Gb/s, and the link 1,000 ns.
    assert [(row["psn"], row["frame_bytes"], row["sent_ns"], row["arrived_ns"]) for row in first_hop] == [
        (0, 1102, 0, 1089.76),
        (1, 1086, 89.76, 1178.24),
        (2, 518, 178.24, 1221.28),
    ]
    assert Counter((row["node"], row["peer"], row["kind"], row["src"], row["dst"]) for row in result.packets) == {
        ("h0", "s0", "data", "h0", "h1"): 3,
        ("s0", "h1", "data", "h0", "h1"): 3,
        ("h1", "s0", "ack", "h1", "h0"): 3,
        ("s0", "h0", "ack", "h1", "h0"): 3,
    }
    assert result.packets[-1]["arrived_ns"] == result.flows[0]["fct_ns"]


def test_lab_1_has_every_mark_cnp_and_pause():
    result = run(load("lab01-wire"))
    counters = result.summary["counters"]
    assert sum(row["marked"] for row in delivered(result, "data")) == counters["ecn_marks"] > 0
    assert len(delivered(result, "cnp")) == counters["cnps"] > 0
    assert len(delivered(result, "xoff")) == len(delivered(result, "xon")) == counters["pfc_pauses"] > 0


def test_uet_has_a_nak_for_each_trim(simulate):
    result = simulate(TRIMMING, plots=True)
    assert len(delivered(result, "trimmed")) == len(delivered(result, "nak")) == result.summary["counters"]["trims"] > 0


@pytest.mark.parametrize(
    ("document", "kinds"),
    [
        (eventful(20_000), {"cnp", "xoff"}),
        (star(2, flow("h0", "h1", "400kB"), fault=[loss("h0", "s0", 0.05)]), {"nak"}),
        (TRIMMING, {"trimmed"}),
        (star(3, incast("h2", "100kB"), link={"layer": "infiniband"}), {"credit"}),
        (star(3, incast("h2", "100kB"), wire={"tie_order": "ns3"}), {"ack"}),
        (star(2, flow("h0", "h1", "20kB", operation="read")), {"read"}),
        (fabric("rail", allreduce("ring", "64KiB"), servers=2, tables={"server": {"preset": "h100"}}), {"ack"}),
    ],
    ids=["eventful", "lossy", "uet", "infiniband", "ns3", "read", "nvlink"],
)
def test_it_changes_no_other_result(simulate, document, kinds):
    logged, plain = simulate(document, plots=True, out="logged"), simulate(document, out="plain")
    assert {row["kind"] for row in logged.packets} >= {"data", *kinds}
    assert not (plain.folder / "packets.csv").exists()
    assert files(logged) == files(plain)


def test_it_keeps_exactly_the_first_frames(simulate, monkeypatch):
    whole = simulate(eventful(20_000), plots=True, out="whole")
    monkeypatch.setattr(packet_log, "MAX_FRAMES", 300)
    cut = simulate(eventful(20_000), plots=True, out="cut")
    assert len(whole.packets) > 600
    assert cut.packets == whole.packets[:300]
    assert files(cut) == files(whole)


@pytest.mark.parametrize(
    "document",
    [
        star(2, flow("h0", "h1", 2001 * 4096)),
        star(65, flow("h0", "h1", 1)),
        star(2, flow("h0", "h1", 1), fidelity="flow"),
    ],
)
def test_a_run_that_is_not_small_has_none(simulate, document):
    assert not (simulate(document, plots=True).folder / "packets.csv").exists()


@pytest.mark.mininet
@pytest.mark.parametrize(
    "document", [pytest.param(eventful(20_000), marks=pytest.mark.slow), TRIMMING], ids=["eventful", "uet"]
)
def test_mininet_logs_the_same_frames(simulate, document):
    real, simulated = (simulate(document, plots=True, backend=name, out=name) for name in ("mininet", "sim"))
    assert len(real.packets) == min(real.run["wire_frames"], 10_000)
    assert real.packets == simulated.packets
