"""`fabriclab import chakra`, and what all imports of traces share."""

import gzip
import json
import re
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest

from experiments import load
from experiments.support.compressed_files import read_unpacked
from experiments.support.errors import InputError
from experiments.tools.bench.processes import measure
from experiments.workloads.traces.trace import read_trace
from support import FABRICLAB, cli
from tracing import (
    ALL_GATHER,
    COLLECTIVE,
    LOAD,
    METADATA,
    SEND,
    chakra,
    collective,
    compute,
    et,
    ideal_star,
    import_trace,
    node,
    part_us,
    receive,
    replay,
    rows,
    send,
    step_us,
)

ONE = [collective(0, 400)]


def scenario():
    return tomllib.loads(Path("out.toml").read_text())


def groups():
    return sorted(read_trace(Path("out-trace.json.gz")).groups)


def test_the_command_writes_a_scenario_that_runs():
    done = cli("import", "chakra", chakra(ONE, ONE), "--out", "sub/out.toml")
    assert done.returncode == 0 and "used: 2 ranks, each from its own file" in done.stdout and not done.stderr
    assert cli("run", "sub/out.toml", "--no-plots").returncode == 0


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        (
            [ONE, [collective(7, 404)]],
            'job.1.et, node 7 "n7": collective 1 of group "0" (ranks 0, 1) is an allreduce of 404 B',
        ),
        (
            [ONE, [collective(7, 200, kind=ALL_GATHER)]],
            'node 7 "n7": collective 1 of group "0" (ranks 0, 1) is an all-gather',
        ),
        ([ONE, [*ONE, collective(7, 4)]], 'job.1.et, node 7 "n7": this allreduce has no match in job/job.0.et'),
        (
            [[collective(0, 4), collective(1, 8)], [collective(0, 4, [1]), collective(1, 8)]],
            'job.1.et, node 1 "n1": coll',
        ),
        ([ONE, [compute(0, 1)]], 'job.0.et, node 0 "n0": has no match in job/job.1.et'),
        ([ONE, None, ONE], 'node 0 "n0": the job has 3 ranks, and the file of rank 1 is missing'),
        ([[send(3, 8, 1)], [compute(0, 1)]], 'node 3 "n3": has no match in job/job.1.et, which has no send or receive'),
        ([[send(3, 8, 1, tag=5)], [receive(4, 8, 0)]], 'node 3 "n3": this send to rank 1 with tag 5 has no receive'),
        ([[send(3, 8, 1)], [receive(4, 8, 0), receive(5, 8, 0)]], 'node 5 "n5": this receive from rank 0 has no send'),
        ([[send(3, 8, 1)], [receive(4, 9, 0)]], 'sends 8 B, and its receive, job/job.1.et, node 4 "n4", takes 9 B'),
        ([[send(3, 8, 2)], ONE], 'node 3 "n3": needs rank 2, which is missing'),
        ([[send(3, 8, 0)], ONE], 'node 3 "n3": this send names its own rank'),
        (
            [[compute(1, 1, [3]), compute(2, 1, [1]), compute(3, 1, [2])]],
            'node 1 "n1": depends on itself in a cycle, through node 3 "n3", 2 "n2"',
        ),
        ([[compute(1, 1, control=[2]), compute(2, 1, [1])]], 'node 1 "n1": depends on itself in a cycle'),
        ([[compute(1, 1, [9])]], 'node 1 "n1": depends on node 9, which the file does not have'),
        ([[compute(1, 1), compute(1, 1, name="twin")]], 'node 1 "twin": has the same id as "n1"'),
        ([[node(1, 9)]], 'node 1 "n1": has the type 9'),
        ([[node(1, COLLECTIVE, comm_type=0)]], 'node 1 "n1": has no comm_size'),
        ([[collective(1, -4)]], 'node 1 "n1": its comm_size cannot be -4'),
        ([[collective(1, 4, kind=10)]], 'node 1 "n1": its comm_type cannot be 10'),
        ([[collective(1, 2**41)]], "must be from 0 to 1 TiB"),
        ([[compute(1, 2**60)]], "which is more than a day"),
        ([[collective(1, 4, pg_name="a")], [collective(1, 4, pg_name="b")]], 'no other rank uses group "a"'),
        ([[node(1, SEND, comm_size=4)], ONE, ONE], "this send names no peer, and its group has 3 ranks"),
        ([[send(1, 4, 1)]], "one rank cannot stand for the stages of a pipeline"),
        ([[]], "job.0.et: has no nodes"),
    ],
)
def test_a_trace_that_cannot_be_replayed_is_refused_by_its_node(ranks, message):
    with pytest.raises(InputError, match=re.escape(message)):
        import_trace("chakra", chakra(*ranks))
    assert not list(Path().glob("out*"))


def test_ranks_that_wait_for_each_other_in_two_groups_are_refused():
    first = [collective(1, 4, pg_name="a"), collective(2, 4, [1], pg_name="b")]
    second = [collective(3, 4, pg_name="b"), collective(4, 4, [3], pg_name="a")]
    with pytest.raises(InputError) as refusal:
        import_trace("chakra", chakra(first, second))
    assert str(refusal.value) == (
        'job/job.0.et, node 1 "n1": the ranks deadlock: it needs job/job.1.et, node 4 "n4", which comes after '
        'job/job.1.et, node 3 "n3"; that needs job/job.0.et, node 2 "n2", which comes after job/job.0.et, node 1 "n1"'
    )


def test_ranks_that_both_receive_first_are_refused():
    ranks = ([receive(1, 4, peer), send(2, 4, peer, [1])] for peer in (1, 0))
    with pytest.raises(InputError, match='node 1 "n1": the ranks deadlock'):
        import_trace("chakra", chakra(*ranks))


def test_a_group_file_shows_that_a_rank_is_missing():
    nodes = [collective(4, 8, pg_name="1")]
    with pytest.raises(InputError, match='node 4 "n4": the job has 3 ranks, and the file of rank 2 is missing'):
        import_trace("chakra", chakra(nodes, nodes, groups={"1": [0, 1, 2]}))


def test_every_cut_or_changed_byte_gives_a_trace_or_a_clear_error():
    whole = et([compute(1, 300), collective(2, 4000, [1], pg_name="0"), compute(3, 5, [2])])
    ends, refused = {len(et([compute(1, 300)])), len(whole) - len(compute(3, 5, [2])) - 1}, 0
    for length in set(range(len(whole))) - ends:
        Path("a.et").write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"is cut off or damaged|is not a Chakra trace|is empty|has no nodes"):
            import_trace("chakra", "a.et")
    for place in range(len(whole)):
        Path("a.et").write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        try:
            import_trace("chakra", "a.et", gpus=2)
        except InputError:
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(et(ONE))[:-12], "is cut off in the middle of its gzip data"),
        (gzip.compress(et(ONE))[:-8] + bytes(8), "its gzip data is damaged"),
        (b'{"nodes": []}', "is JSON, and not a Chakra trace"),
        (et(ONE)[8:], "is not a Chakra trace, which begins with its metadata"),
    ],
    ids=["cut", "checksum", "json", "no-metadata"],
)
def test_other_files_are_refused(content, message):
    Path("a.et").write_bytes(content)
    with pytest.raises(InputError, match=message):
        import_trace("chakra", "a.et")


def test_an_archive_and_a_gzip_bomb_are_refused():
    with tarfile.open("job.tar.gz", "w:gz") as archive:
        archive.add(chakra(ONE, ONE))
    with pytest.raises(InputError, match="is an archive; unpack it"):
        import_trace("chakra", "job.tar.gz")
    Path("bomb.gz").write_bytes(gzip.compress(bytes(2**20 + 1)))
    with pytest.raises(InputError, match="holds more than 1 MiB"):
        read_unpacked(Path("bomb.gz"), 2**20)


def test_gzip_other_files_and_the_order_of_nodes_change_nothing():
    nodes = [compute(0, 10), collective(1, 400, [0]), collective(2, 800), compute(3, 20, control=[1, 99])]
    assert "ignored: 2 control dependencies on nodes" in import_trace("chakra", chakra(nodes, nodes))
    clean = replay()
    Path("job/job.1.et").unlink()
    Path("job/job.1.et.gz").write_bytes(gzip.compress(et(nodes[::-1])))
    for name in ("._job.0.et", "README.md", "system.json"):
        Path("job", name).write_text('{"scheduling-policy": "LIFO"}')
    notes = import_trace("chakra", "job")
    assert "README.md in job" in notes and "system.json, which is not a file of groups" in notes
    assert replay().steps == clean.steps and part_us(clean, "compute") == 30


def test_a_recording_keeps_its_data_dependencies_if_its_callers_form_a_cycle():
    nodes = [compute(1, 10, control=[2], is_cpu_op=True), compute(2, 20, [1], control=[2])]
    assert "so only their data dependencies count" in import_trace("chakra", chakra(nodes, nodes))
    assert step_us(replay()) == 30
    with pytest.raises(InputError, match='node 1 "n1": depends on itself'):
        import_trace("chakra", chakra([compute(1, 10, [2], is_cpu_op=True), compute(2, 20, [1])], folder="data"))


def test_writers_may_choose_any_integer_type():
    sizes = [(7, 400), (11, 400), (13, 400), (17, 800)]  # int32, uint32, uint64, and sint64 in its zigzag code
    import_trace("chakra", chakra(*([collective(0, size, is_cpu_op=(7, 0))] for size in sizes)))
    assert rows(replay()) == [("allreduce", 4, 400)]


def test_calls_on_the_cpu_and_loads_take_their_time_and_are_named():
    nodes = [node(0, COLLECTIVE, us=7, is_cpu_op=True), node(1, LOAD, [0], us=3), collective(2, 0, [1], us=900)]
    notes = import_trace("chakra", chakra(nodes, nodes))
    assert "2 communication nodes are calls on the CPU" in notes and "2 loads and stores" in notes
    assert step_us(replay()) == 10


def test_one_rank_stands_for_all_in_groups_of_the_same_shape():
    listed = [
        {"pg_name": "0", "ranks": [], "group_size": 6},
        {"pg_name": "1", "pg_desc": "TENSOR_MODEL_PARALLEL_GROUP", "ranks": [2, 3], "group_size": 2},
        {"pg_name": "2", "ranks": [1, 3, 5], "group_size": 3},
    ]
    nodes = [node(0, METADATA, name="## process_group:init ##", inputs=str([json.dumps(listed)]))]
    nodes += [collective(1, 100, kind=ALL_GATHER, pg_name="1"), collective(2, 8, [1], pg_name="2")]
    assert "the trace of rank 3 stands for all 6 ranks" in import_trace("chakra", chakra(None, None, None, nodes))
    assert groups() == [[0, 1], [0, 2, 4], [1, 3, 5], [2, 3], [4, 5]]
    record = replay()
    assert rows(record) == 3 * [("all-gather", 2, 200)] + 2 * [("allreduce", 3, 8)] and part_us(record, "tensor") > 0
    with pytest.raises(InputError, match=r"groups shaped like .*\(ranks 1, 3, 5\) do not cover 8 ranks"):
        import_trace("chakra", "job", gpus=8)


def test_a_list_of_groups_that_pytorch_cut_off_draws_a_warning():
    nodes = [node(0, METADATA, name="## process_group:init ##", inputs=str(['[{"pg_name": "1", "ranks": [0, ']))]
    nodes.append(collective(1, 8, pg_name="1"))
    assert "list of groups that is cut off" in import_trace("chakra", chakra(nodes, nodes)) and groups() == [[0, 1]]


def test_one_rank_of_a_ring_stands_for_all():
    import_trace("chakra", chakra([send(0, 8, 1), receive(1, 8, 2, [0])]), gpus=3)
    assert groups() == [[0, 1], [1, 2], [2, 0]] and replay("packet").steps[0].gpus == 3


def test_a_job_of_unknown_size_takes_it_from_the_user():
    assert "does not say how many GPUs its job has, so it gets 8" in import_trace("chakra", chakra(ONE))
    import_trace("chakra", "job", into=ideal_star(5))
    assert rows(replay()) == [("allreduce", 5, 400)]
    import_trace("chakra", "job", into="fabric.toml", gpus=3)
    assert rows(replay()) == [("allreduce", 3, 400)]
    with pytest.raises(InputError, match=r"fabric\.toml: has 5 GPUs free, and the trace has 6 ranks"):
        import_trace("chakra", "job", into="fabric.toml", gpus=6)


def test_a_large_or_long_step_gets_the_flow_model_and_the_time_that_it_needs():
    import_trace("chakra", chakra([compute(0, 20 * 10**6), collective(1, 4, [0])], folder="long"))
    assert "fidelity" not in scenario() and step_us(replay("packet")) > 20e6
    assert "will refuse" not in import_trace("chakra", chakra([collective(1, 2**40)]), gpus=64)
    assert scenario()["fidelity"] == "flow" and load("out.toml").runs
    import_trace(
        "chakra", "job", into=ideal_star(2, fault=[{"kind": "loss", "link": ["h0", "s0"], "probability": 0.1}])
    )
    assert "fidelity" not in scenario()


def test_a_large_trace_gets_fewer_gpus_in_its_timeline(monkeypatch):
    monkeypatch.setattr("experiments.tools.importers.traces.scenario._MAX_IN_TIMELINE", 2)
    assert "the timeline gets 2 GPU(s)" in import_trace("chakra", chakra(ONE, ONE, ONE))
    assert len(replay().timelines) == 2


@pytest.mark.parametrize("gpus", [9, 264, 2056])
def test_the_fabric_fits_the_ranks(gpus):
    import_trace("chakra", chakra(ONE), gpus=gpus)
    assert len(load("out.toml").runs[0][1].layout.gpus) == -(-gpus // 8) * 8


def test_into_keeps_a_study_and_replaces_an_earlier_replay():
    import_trace("chakra", chakra(ONE, ONE), into=ideal_star(2, vary={"traffic.trace.gpu_speedup": [1, 2]}))
    assert "replaces the scenario's traffic" in import_trace("chakra", "job", into="out.toml", out="sub/next.toml")
    assert [plan.config.traffic[0].file for _, plan in load("sub/next.toml").runs] == 2 * ["next-trace.json.gz"]


def test_a_file_that_no_import_wrote_is_kept():
    Path("out-trace.json.gz").write_bytes(gzip.compress(b"mine"))
    with pytest.raises(InputError, match="is not an unedited import"):
        import_trace("chakra", chakra(ONE, ONE))


def test_a_replay_that_would_be_too_large_is_refused():
    with pytest.raises(InputError, match="has 65,536,000 nodes over all its ranks, and the most is 50,000,000"):
        import_trace("chakra", chakra([compute(number, 1) for number in range(500)]), gpus=131_072)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory in other units")
def test_a_million_nodes_import_in_2_gib_and_replay():
    def nodes():
        for n in range(1_000_000):
            after = [earlier for earlier in (n - 1, n - 3) if earlier >= 0]
            yield compute(n, 3, after, name=f"kernel {n}", is_cpu_op=False) if n % 100 else collective(n, 0, after)

    command = [FABRICLAB, "import", "chakra", str(chakra(nodes())), "--gpus=2", "--out=out.toml"]
    _, mib, _ = measure(command, Path())  # as a child of pytest, its peak would start at pytest's
    assert mib < 2048
    record = replay()
    assert step_us(record) == 990_000 * 3 and len(record.collectives) == 10_000
