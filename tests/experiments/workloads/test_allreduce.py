import numpy as np
import pytest

from experiments import FabriclabWarning
from experiments.workloads.collectives.tensors import Tensors, prepare_tensors
from experiments.workloads.collectives.workload import Collective
from protocols.reduction.arithmetic import Reduction
from support import allreduce, clos, loss, star

MIB = 2**20
ALGORITHMS = ["ring", "sharp"]
DTYPES = ["int32", "float16", "float32", "float64"]


@pytest.mark.parametrize(("algorithm", "sent"), [("ring", 14 * MIB), ("sharp", 8 * MIB)])
def test_idle_all_reduce_runs_at_line_rate(simulate, algorithm, sent):
    (row,) = simulate(star(8, allreduce(algorithm, "8MiB"))).collectives
    assert (row["sent_bytes_per_rank"], row["wrong"]) == (sent, 0)
    assert row["time_ns"] == pytest.approx(sent * 4264 / 4096 * 8 / 100, rel=0.03)
    assert row["algbw_GBps"] == pytest.approx(8 * MIB / row["time_ns"])
    assert row["busbw_GBps"] == pytest.approx(row["algbw_GBps"] * 14 / 8)


def reduce_file(simulate, inputs, algorithm, op, document=None, **keys):
    np.save("in.npy", inputs)
    ranks = [f"h{n}" for n in range(len(inputs))]
    entry = allreduce(algorithm, name="g", input="in.npy", op=op, ranks=ranks, **keys)
    result = simulate((document or clos("dual-plane", nic={"mtu": 256})) | {"traffic": [entry]})
    output = np.load(result.folder / "tensors/g.npy")
    assert (output.shape, output.dtype) == (inputs.shape, inputs.dtype)
    assert len({row.tobytes() for row in output}) == 1
    return result, output[0]


def assert_equals_numpy(output, inputs, op):
    exact = {"sum": np.sum, "avg": np.mean, "min": np.min, "max": np.max}[op](inputs.astype(np.float64), axis=0)
    if inputs.dtype.kind == "i" or op in ("min", "max"):
        assert np.array_equal(output, exact)
    else:
        limits = np.finfo(inputs.dtype)
        bound = len(inputs) * float(limits.eps) * np.abs(inputs.astype(np.float64)).sum(axis=0)
        assert np.all(np.abs(output - exact) <= bound / (len(inputs) if op == "avg" else 1))


def inputs_of(ranks, elements, dtype):
    return (np.random.default_rng(7).normal(size=(ranks, elements)) * 100).astype(dtype)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, dtype) for op in ("sum", "min", "max", "avg") for dtype in DTYPES if (op, dtype) != ("avg", "int32")],
)
def test_every_operation_and_type(simulate, algorithm, op, dtype):
    inputs = inputs_of(5, 1009, dtype)
    assert_equals_numpy(reduce_file(simulate, inputs, algorithm, op, slice=300)[1], inputs, op)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("ranks", "elements"), [(2, 1), (6, 1), (6, 5), (3, 10_007)])
def test_sizes_that_divide_by_nothing(simulate, algorithm, ranks, elements):
    inputs = inputs_of(ranks, elements, "float16")
    result, output = reduce_file(simulate, inputs, algorithm, "sum", iterations=3)
    assert_equals_numpy(output, inputs, "sum")
    assert [row["iteration"] for row in result.collectives] == [0, 1, 2]


@pytest.mark.parametrize(("algorithm", "slots"), [("ring", "auto"), ("sharp", "auto"), ("sharp", 1)])
def test_one_percent_loss(simulate, algorithm, slots):
    links = [("h0", "leaf0"), ("h3", "leaf1"), ("leaf1", "spine0"), ("leaf2", "spine0"), ("leaf2", "spine1")]
    document = clos("leaf-spine", nic={"mtu": 256}, fault=[loss(a, b, 0.01) for a, b in links])
    inputs = inputs_of(6, 10_007, "int32")
    result, output = reduce_file(simulate, inputs, algorithm, "sum", document, slots=slots)
    assert_equals_numpy(output, inputs, "sum")
    assert result.summary["counters"]["retransmits"] > 0


def test_children_are_combined_in_a_fixed_order(simulate):
    inputs = inputs_of(4, 5000, "float32")
    late_h0 = star(4, nic={"mtu": 256}, fault=[loss("h0", "s0", 0.05)])
    output = reduce_file(simulate, inputs, "sharp", "sum", late_h0)[1]
    assert np.array_equal(output, ((inputs[0] + inputs[1]) + inputs[2]) + inputs[3])


def test_one_slot_allows_one_fragment_a_round_trip(simulate):
    # Up and down: 2 x (4,182 B + 1 us). From the second fragment on, each also waits behind an 86 B ACK
    # at the rank; and each result waits behind the switch's ACK.
    (row,) = simulate(star(2, allreduce("sharp", 10 * 4096, slots=1))).collectives
    assert row["time_ns"] == pytest.approx(10 * 2 * (334.56 + 1000) + 19 * 6.88, abs=1e-6)


def test_reduction_latency_is_paid_at_each_switch_on_the_way_up(simulate):
    document = clos("leaf-spine", allreduce("sharp", 4))
    plain, slow = (simulate(document, {"switch.reduction_latency": t}).collectives[0] for t in ("1us", "4us"))
    assert slow["time_ns"] - plain["time_ns"] == pytest.approx(6000)


def test_default_slots_fill_a_long_path_and_two_planes_halve_the_time(simulate):
    for kind, planes in [("leaf-spine", 1), ("dual-plane", 2)]:
        overrides = {"topology.delay": "5us", "switch.reduction_latency": "3us"}
        (row,) = simulate(clos(kind, allreduce("sharp", "32MiB", tensors=False)), overrides).collectives
        assert row["time_ns"] == pytest.approx(32 * MIB * 4264 / 4096 * 8 / 100 / planes, rel=0.03)


def test_several_groups_at_once(simulate):
    groups = [
        allreduce("sharp", "400kB", name="a", ranks=["h0", "h2", "h4"], op="max"),
        allreduce("sharp", "400kB", name="b", ranks=["h1", "h2", "h5"], dtype="int32"),
    ]
    result = simulate(clos("leaf-spine", *groups))
    assert [(row["traffic"], row["wrong"]) for row in result.collectives] == [("a", 0), ("b", 0)]
    assert {port["node"] for port in result.ports if port["tx_frames"]} >= {"spine0", "spine1"}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_timing_is_the_same_without_tensors(simulate, algorithm):
    document = clos("dual-plane", allreduce(algorithm, 400_004))
    carried, lengths = (simulate(document, {"traffic.allreduce.tensors": flag}) for flag in (True, False))
    assert (carried.collectives[0]["wrong"], lengths.collectives[0]["wrong"]) == (0, None)
    carried.collectives[0] |= dict.fromkeys(("wrong", "max_error", "relative_error"))
    assert (carried.collectives, carried.summary) == (lengths.collectives, lengths.summary)


def test_a_sum_that_overflows_fails_the_run(simulate):
    np.save("in.npy", np.full((2, 3), 60_000, np.float16))
    with pytest.warns(FabriclabWarning, match="3 elements of the sum differ.*overflows float16"):
        result = simulate(star(2, allreduce("ring", input="in.npy")))
    assert (result.summary["status"], result.collectives[0]["wrong"]) == ("failed", 3)


def test_the_check_notices_a_wrong_element_and_a_differing_bit():
    tensors = Tensors("allreduce", np.ones((2, 4), np.float32), Reduction("sum", "float32", 2), 0)
    right = np.full(4, 2, np.float32)
    off, last_bit = right.copy(), right.copy()
    off[1], last_bit[2] = 2.001, np.nextafter(right[2], np.float32(3))
    assert [
        tensors.check([a.tobytes(), b.tobytes()]).wrong for a, b in [(right, right), (off, off), (right, last_bit)]
    ] == [0, 1, 1]


@pytest.mark.parametrize("size", [48, 12 * 2**20], ids=["separate tensors", "shifted ones"])
def test_the_check_of_an_all_to_all_notices_blocks_in_each_others_place(size):
    entry = Collective(name="a", kind="all-to-all", size=size, ranks=["h0", "h1", "h2"])
    tensors, block = prepare_tensors(entry, None, 1)[2], size // 3

    def result(rank, senders):
        return b"".join(tensors.input_of(sender)[rank * block : (rank + 1) * block] for sender in senders)

    assert tensors.check(result(rank, (0, 1, 2)) for rank in range(3)).wrong == 0
    swapped = tensors.check([result(0, (0, 1, 2)), result(1, (1, 0, 2)), result(2, (0, 1, 2))])
    assert swapped.wrong == pytest.approx(2 * block // 4, abs=2)


def test_a_switch_keeps_the_order_of_two_fragments_that_one_retransmission_completes(simulate):
    for seed in range(12):
        entry = allreduce("sharp", 516, iterations=10)
        nic = {"mtu": 512, "recovery": "selective-repeat", "retries": 100}
        document = star(2, entry, nic=nic, seed=seed, fault=[loss("h0", "s0", 0.1)], cc={"name": "none"})
        assert [row["wrong"] for row in simulate(document).collectives] == [0] * 10
