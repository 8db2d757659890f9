"""The flows of a long list are opened late and released early. That must change no result."""

import gc
from dataclasses import replace
from pathlib import Path

import pytest

from experiments.workloads.flows import traffic
from fabric.network import cluster
from fabric.nic.queue_pair import QueuePair
from support import allreduce, build, fault, finish, loss, outcome

FABRIC = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 3}
WRITES = {"kind": "poisson", "load": 0.5, "sizes": "sizes.txt", "duration": "100us"}
READS = WRITES | {"name": "reads", "operation": "read", "load": 0.15}
CASES = {
    "DCQCN": {},
    "two queue pairs": {"nic": {"qps": 2}, "cc": {"name": "hpcc"}},
    "adaptive routing": {"switch": {"balance": "adaptive"}},
    "loss": {"fault": [loss("leaf0", "spine0", 0.02)], "nic": {"timeout": "50us"}},
    "UET": {"nic": {"transport": "uet"}},
    "UET with credits": {"nic": {"transport": "uet"}, "cc": {"name": "nscc+rccc"}},
    "a stop": {"stop_time": "70us"},
}


def run(tables, monkeypatch, opened_at_once):
    Path("sizes.txt").write_text("100 0\n4000 50\n20000 90\n60000 100\n")
    monkeypatch.setattr(traffic, "OPENED_AT_ONCE", opened_at_once)
    monkeypatch.setattr(traffic, "BATCH", 8)
    monkeypatch.setattr(cluster, "_FLOWS_BETWEEN_RELEASES", 8)
    entries = [WRITES, READS, allreduce("ring", "50kB", start="40us")]
    document = {
        "topology": FABRIC,
        "traffic": entries,
        "ecn": {"kmin": "5kB", "kmax": "40kB"},
        "series": {"senders": 4},
    }
    return finish(build(document | tables))


def whole(experiment):
    record = outcome(experiment)
    return replace(record, connections=list(record.connections), samples=list(map(repr, record.samples)))  # NaN != NaN


@pytest.mark.parametrize("case", CASES)
def test_the_results_are_those_of_opening_all_flows_at_time_zero(case, monkeypatch):
    early, late = run(CASES[case], monkeypatch, 10**9), run(CASES[case], monkeypatch, 4)
    assert whole(late) == whole(early)
    assert len(late.network.queue_pairs) < len(early.network.queue_pairs)


def test_the_queue_pairs_in_memory_do_not_grow_with_the_flows(monkeypatch):
    def queue_pairs():
        gc.collect()
        return sum(type(each) is QueuePair for each in gc.get_objects())

    before = queue_pairs()
    late = run({"traffic": [WRITES | {"duration": "500us"}]}, monkeypatch, 4)
    assert late.cluster.connector.opened > 1500  # which is 3,000 queue pairs
    assert queue_pairs() - before < 300


def test_a_link_that_will_fail_opens_all_flows_at_time_zero(monkeypatch):
    late = run({"fault": [fault("link-down", "30us", link=["leaf0", "spine0"])]}, monkeypatch, 4)
    assert len(late.network.queue_pairs) == 2 * late.cluster.connector.opened
