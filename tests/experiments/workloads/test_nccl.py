import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from training_jobs import job

from experiments import load
from experiments.analysis.explain.diagnosis import diagnose
from experiments.support.errors import FabriclabWarning, InputError
from experiments.workloads.collectives.algorithm import Team
from experiments.workloads.collectives.nccl.placement import Placement
from experiments.workloads.collectives.nccl.schedules import distances
from experiments.workloads.collectives.nccl.tuner import Tuner
from experiments.workloads.collectives.software import Lines
from support import collective, events, fault, flow, loads, loss, write_scenario

KIB, MIB = 2**10, 2**20
BOTH = pytest.mark.parametrize("fidelity", ["packet", "flow"])
NIC = 50e9 * 4096 / (4096 + 82)  # payload bytes a second: a RoCEv2 frame has 82 B of headers, preamble and gap


def cluster(kind, size, servers=2, gpus=8, entry=None, shape=None, server=None, **tables):
    return {
        "topology": {"kind": "rail", "servers": servers, "rails": gpus, "spines": 0, "rate": "400Gbps"} | (shape or {}),
        "server": {"preset": "h100", "gpus": gpus} | (server or {}),
        "traffic": [collective(kind, "nccl", size, name="c", **(entry or {}))],
        **tables,
    }


def seconds(result):
    return result.collectives[0]["time_ns"] / 1e9


def placement(servers, gpus, nics):
    ranks = servers * gpus
    rails = tuple(rank % gpus // (gpus // nics) for rank in range(ranks))
    return Placement(Team(ranks, {rank: ranks + rank // gpus for rank in range(ranks)}, [], rails))


def tuner(servers, gpus, preset="h100"):
    plan = load(write_scenario(cluster("allreduce", 4, server={"preset": preset}))).runs[0][1]
    return Tuner(placement(servers, gpus, gpus), plan.settings.nccl, plan.settings.server, 400 * 10**9)


@pytest.mark.parametrize("servers", [2, 3, 4, 7])
@pytest.mark.parametrize(("gpus", "nics"), [(8, 8), (8, 4), (8, 2), (8, 1), (4, 4), (1, 1)])
def test_rings_stay_on_their_rails_and_load_every_nic_alike(servers, gpus, nics):
    own, leaving = placement(servers, gpus, nics), []
    for channel in range(nics):
        ring = own.ring(channel)
        assert sorted(ring) == list(range(servers * gpus))
        hops = [(a, b) for a, b in zip(ring, ring[1:] + ring[:1], strict=True) if a // gpus != b // gpus]
        assert len(hops) == servers
        assert all(own.team.rails[a] == own.team.rails[b] for a, b in hops)
        leaving += [(a // gpus, own.team.rails[a]) for a, _ in hops]
    assert len(set(leaving)) == servers * nics


def test_the_order_of_an_all_to_all_is_the_one_in_nccls_source():
    assert distances(16) == [0, 1, 3, 6, 10, 15, 5, 12, 4, 13, 7, 2, 14, 11, 9, 8]
    assert distances(10) == [0, 1, 3, 6, 5, 4, 7, 2, 9, 8]


def test_the_tuners_estimates_equal_its_formulas_worked_by_hand():
    own = tuner(4, 8)
    # 56 local steps of 3.4 us and 6 of 14 us on the network, at 8 x 48 GB/s x 32 / 62.
    assert own.estimate("allreduce", 2**30, "ring", "simple") == pytest.approx(
        1.4 * (8.4 + 56 * 3.4 + 6 * 14) + 2**30 / (384e3 * 32 / 62)
    )
    # 7 local hops and 2 on the network each way, at 0.6 of half the cap of 8 x 29 GB/s.
    assert own.estimate("allreduce", MIB, "tree", "ll128") == pytest.approx(
        14 + 2 * (7 * 1.25 + 2 * 8.5) + MIB / (0.6 * 116e3)
    )


@pytest.mark.parametrize(
    ("servers", "gpus", "preset", "kind", "size", "chosen"),
    [
        (2, 8, "h100", "allreduce", 8, ("tree", "ll", 1)),
        (2, 8, "h100", "allreduce", 2**30, ("nvlstree", "simple", 16)),
        (2, 8, "b200", "allreduce", 2**30, ("nvlstree", "simple", 32)),
        (8, 8, "h100", "allreduce", 2**33, ("ring", "simple", 16)),
        (1, 8, "h100", "allreduce", 2**30, ("nvls", "simple", 16)),
        (1, 8, "a100", "allreduce", 2**30, ("ring", "simple", 24)),
        (2, 8, "h100", "all-gather", 256 * KIB, ("ring", "ll", 4)),
        (128, 1, "h100", "all-gather", 64 * MIB, ("pat", "simple", 4)),
    ],
)
def test_what_the_tuner_picks(servers, gpus, preset, kind, size, chosen):
    assert tuner(servers, gpus, preset).choose(kind, size)[:3] == chosen


@pytest.mark.parametrize(("lines", "on_wire"), [(Lines(4, 4), 2000), (Lines(120, 8), 1072)])
def test_flags_follow_every_line_and_come_off_again(lines, on_wire):
    data = np.random.default_rng(1).bytes(1000)
    sent = lines.with_flags(data)
    assert len(sent) == lines.wire_bytes(1000) == on_wire
    assert sent[: lines.data + lines.flag] == data[: lines.data] + b"\1" * lines.flag
    assert lines.without_flags(sent) == data and lines.payload_bytes(len(sent)) == 1000


@pytest.mark.parametrize(
    ("algo", "proto", "servers", "server"),
    [
        *(("ring", proto, 3, {}) for proto in ("ll", "ll128", "simple")),
        *(("tree", proto, 5, {"nics": 2}) for proto in ("ll", "ll128", "simple")),
        ("nvls", "simple", 1, {}),
        ("nvlstree", "simple", 3, {}),
        ("collnet", "simple", 3, {}),
        ("collnet", "simple", 2, {"nics": 2, "reduction": False}),
    ],
)
def test_every_algorithm_gives_the_right_average_under_loss(simulate, algo, proto, servers, server):
    inputs = np.random.default_rng(servers).integers(-100, 100, (4 * servers, 40_003)).astype(np.float64) * 4 * servers
    np.save("inputs.npy", inputs)
    entry, nccl = {"input": "inputs.npy", "op": "avg", "iterations": 2}, {"algo": algo, "proto": proto}
    faults = [loss("h0", "leaf0", 0.02)]
    result = simulate(cluster("allreduce", None, servers, 4, entry, server=server, nccl=nccl, fault=faults))
    assert {row["algorithm"] for row in result.collectives} == {f"nccl {algo}/{proto}"}
    assert np.array_equal(np.load(result.folder / "tensors/c.npy"), np.tile(inputs.mean(axis=0), (len(inputs), 1)))


@BOTH
@pytest.mark.parametrize(("proto", "growth"), [("simple", 1), ("ll128", 128 / 120), ("ll", 2)])
@pytest.mark.slow
def test_a_protocols_flags_cross_the_network(simulate, fidelity, proto, growth):
    result = simulate(cluster("all-gather", 16 * MIB, 2, 4, nccl={"proto": proto}, fidelity=fidelity))
    assert loads(result, "h", "leaf") == [pytest.approx(16 * MIB * 7 / 8 / 4 * growth * 50e9 / NIC, rel=0.03)] * 8


@BOTH
@pytest.mark.parametrize("nics", [1, 2, 4])
def test_a_large_ring_runs_at_the_sum_of_its_nics(simulate, fidelity, nics):
    size, shape = 64 * MIB * nics, {"rate": "100Gbps", "rails": nics}
    result = simulate(cluster("all-gather", size, 2, 4, shape=shape, server={"nics": nics}, fidelity=fidelity))
    assert seconds(result) == pytest.approx(size * 7 / 8 / (nics * NIC / 4), rel=0.04)
    assert sum(sent > 0 for sent in loads(result, "h", "leaf")) == 2 * nics


@BOTH
def test_a_small_tree_takes_the_sum_of_its_hops(simulate, fidelity):
    # The launch, 14 hops over two NVLinks of 0.3 us, and 2 through the proxy and two links of 1 us.
    result = simulate(cluster("allreduce", 8, fidelity=fidelity))
    assert seconds(result) == pytest.approx((10 + 14 * 0.6 + 2 * (2 + 2)) * 1e-6, rel=0.01)
    own = simulate(cluster("allreduce", 8, server={"launch_latency": "50us"}, fidelity=fidelity))
    assert seconds(own) - seconds(result) == pytest.approx(40e-6)


@BOTH
def test_the_proxy_paces_a_single_connection(simulate, fidelity):
    document = cluster("all-to-all", 128 * MIB, 2, 1, nccl={"nchannels_per_net_peer": 1}, fidelity=fidelity)
    # 512 messages of 128 KiB, each of which takes its thread block 3.4 us + 128 KiB / 24 GB/s.
    assert seconds(simulate(document)) == pytest.approx(512 * (3.4e-6 + 128 * KIB / 24e9), rel=0.02)


@BOTH
def test_eight_slots_limit_a_connection_over_a_long_link(simulate, fidelity):
    nccl = {"nchannels_per_net_peer": 1}
    document = cluster("all-to-all", 64 * MIB, 2, 1, shape={"delay": "250us"}, nccl=nccl, fidelity=fidelity)
    document |= {"switch": {"buffer": "1GB"}, "cc": {"name": "none"}}
    # 32 rounds of 8 messages. All but the last wait for a round trip of 1 ms.
    assert seconds(simulate(document)) == pytest.approx(31.5e-3, rel=0.06)


@BOTH
def test_pxn_keeps_an_all_to_all_off_the_spines(simulate, fidelity):
    def on_spines(nccl):
        result = simulate(cluster("all-to-all", MIB, 2, 4, shape={"spines": 2}, nccl=nccl, fidelity=fidelity))
        assert result.collectives[0]["wrong"] in (0, None)
        return sum(loads(result, "leaf", "spine"))

    assert on_spines({}) == 0
    # Each of 8 ranks has 3 peers in the other server on other rails.
    assert on_spines({"pxn_disable": 1}) == pytest.approx(8 * 3 * MIB / 8 * 50e9 / NIC, rel=0.03)


@BOTH
@pytest.mark.slow
def test_collnet_sends_each_byte_once_where_a_ring_sends_it_nearly_twice(simulate, fidelity):
    def sent(algo):
        nccl = {"algo": algo, "proto": "simple"}
        return sum(loads(simulate(cluster("allreduce", 16 * MIB, 4, 4, nccl=nccl, fidelity=fidelity)), "h", "leaf"))

    assert sent("collnet") == pytest.approx(4 * 16 * MIB * 50e9 / NIC, rel=0.04)
    assert sent("ring") == pytest.approx(4 * 16 * MIB * 30 / 16 * 50e9 / NIC, rel=0.04)


@BOTH
def test_collnet_goes_on_when_its_spine_fails(simulate, fidelity):
    shape, down = {"spines": 2, "servers_per_leaf": 1}, [fault("switch-down", "100us", switch="spine0")]
    result = simulate(
        cluster("allreduce", 16 * MIB, 2, 2, shape=shape, nccl={"algo": "collnet"}, fault=down, fidelity=fidelity)
    )
    assert "tree-rebuilt" in events(result)
    assert result.collectives[0]["wrong"] in (0, None)


@BOTH
def test_one_slow_link_holds_the_whole_collective_to_its_rate(simulate, fidelity):
    tables = {"cc": {"name": "none"}, "nccl": {"proto": "simple"}}
    # Both sizes take as long to fill the pipeline.
    slow = [fault("link-degrade", "0us", link=["h1", "leaf1"], rate="40Gbps", one_way=True)]  # ACKs get back
    small, large = (
        seconds(simulate(cluster("broadcast", size * MIB, 2, 4, fault=slow, fidelity=fidelity, **tables)))
        for size in (64, 128)
    )
    assert large - small == pytest.approx(64 * MIB / 4 / (NIC / 10), rel=0.04)


@BOTH
@pytest.mark.slow
def test_the_variables_set_the_channels_and_their_queue_pairs(simulate, fidelity):
    def connections(**nccl):
        return len(simulate(cluster("all-gather", 8 * MIB, nccl=nccl, fidelity=fidelity)).connections)

    assert connections() == 2 * 16
    assert connections(min_nchannels=32) == 2 * 32
    assert connections(max_nchannels=2, ib_qps_per_connection=3) == 2 * 2 * 3


def test_a_rank_works_on_a_limited_number_of_peers_at_a_time(simulate):
    # One channel takes 8 sends at a time, so 11 peers need two rounds.
    def time(ranks):
        return seconds(simulate(cluster("all-to-all", 4 * ranks, ranks, 1, nccl={"max_nchannels": 1})))

    assert time(9) == pytest.approx((10 + 2 + 2) * 1e-6, rel=0.02)
    assert time(12) == pytest.approx((10 + 2 + 4 + 2 + 2) * 1e-6, rel=0.02)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_any_ranks_of_any_cluster_get_the_right_result_no_faster_than_its_bound(simulate, data):
    gpus, servers = data.draw(st.sampled_from([1, 2, 4])), data.draw(st.integers(2, 4))
    hosts = st.sampled_from([f"h{number}" for number in range(gpus * servers)])
    kind = data.draw(
        st.sampled_from(["allreduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast", "reduce"])
    )
    entry = {"ranks": data.draw(st.lists(hosts, min_size=2, unique=True))}
    server = {"nics": data.draw(st.sampled_from([1, gpus])), "preset": data.draw(st.sampled_from(["a100", "b200"]))}
    nccl = {"collnet_enable": data.draw(st.booleans()), "pxn_disable": data.draw(st.booleans())}
    size = 4 * data.draw(st.sampled_from([1, 7, 5000, 700_001]))
    document = cluster(kind, size, servers, gpus, entry, {"spines": 2}, server, nccl=nccl, limits={"ideal_hops": 0})
    packets, flows = (simulate(document | {"fidelity": each}, force=True) for each in ("packet", "flow"))
    assert packets.collectives[0]["wrong"] == 0
    assert packets.collectives[0]["algorithm"] == flows.collectives[0]["algorithm"]
    for result in (packets, flows):
        assert diagnose(result).collectives[0].ideal <= 1.001 * result.collectives[0]["time_ns"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nccl.algo": "rnig"}, "nccl.algo: must be .* not 'rnig'"),
        ({"nccl.proto": "^ll,ll128,simple"}, "leaves nothing"),
        ({"nccl.algo": "nvls", "server.preset": "a100"}, "server.reduction is false"),
        ({"server.nics": 3}, "3 NICs cannot be shared evenly"),
        ({"server.nics": 4, "traffic.c.algorithm": "sharp"}, "h1 has none"),
        ({"server.gpus": 4}, "give topology.rails and server.gpus the same value"),
        ({"server.gpus": 1}, "the 16 GPUs form 16 server"),
        ({"topology.servers_per_leaf": 1}, "spines: a fabric with more than servers_per_leaf"),
        ({"traffic.c.algorithm": "tree"}, "no switches join their NICs"),
        ({"traffic.c.kind": "all-to-all", "nccl.pxn_disable": True}, "It needs PXN"),
    ],
)
def test_what_cannot_run_is_refused(simulate, changes, message):
    with pytest.raises(InputError, match=message):
        simulate(cluster("allreduce", MIB), changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"topology.rails": 4}, r"the 8 GPUs form 1 server\(s\), and not the 2 .* set server.nics = 4"),
        ({"server.gpus": 4, "topology.spines": 2}, r"the 16 GPUs form 4 server\(s\), and not the 2 .* same value$"),
    ],
)
def test_rails_that_make_other_servers_than_were_named_draw_a_warning(changes, message):
    with pytest.warns(FabriclabWarning, match=message):
        load(write_scenario(cluster("allreduce", MIB)), changes)


def test_a_rack_of_trays_and_rails_that_count_nics_draw_no_warning():
    for changes in ({"server.gpus": 16}, {"topology.rails": 4, "server.nics": 4}):
        assert not load(write_scenario(cluster("allreduce", MIB)), changes).runs[0][1].warnings


@BOTH
def test_a_pipeline_changes_rails_over_nvlink_where_there_are_no_spines(simulate, fidelity):
    # Stage 1 is h1, on rail 1 of the first server, and stage 2 is h2, on rail 0 of the second.
    document = cluster("allreduce", MIB, 2, 2, fidelity=fidelity) | {"traffic": [job(pipeline_parallel=4)]}
    result, with_spines = simulate(document), simulate(document, {"topology.spines": 1}, out="spines")
    assert {(row["src"], row["dst"]) for row in result.connections} == {("h0", "h2"), ("h3", "h1")}
    assert result.steps[0]["time_ns"] == pytest.approx(with_spines.steps[0]["time_ns"], rel=0.05)
    assert diagnose(result).collectives[0].ideal <= 1.001 * result.steps[0]["time_ns"]


@pytest.mark.parametrize(("servers", "gpus"), [(2, 4), (40, 1)])
def test_without_spines_the_servers_give_the_rails_and_the_leaves(simulate, servers, gpus):
    document = cluster("allreduce", MIB, servers, gpus, fidelity="flow")
    del document["topology"]["rails"]
    assert simulate(document).collectives[0]["ranks"] == servers * gpus


def test_a_flow_needs_a_nic_at_each_end(simulate):
    with pytest.raises(InputError, match="h1 has none of its own; name hosts that have one, such as h0"):
        simulate(cluster("allreduce", MIB, server={"nics": 4}) | {"traffic": [flow("h1", "h9", 1000)]})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nccl.algo": "Tree"}, "uses the ring in spite of nccl.algo, since tree runs only an all-reduce"),
        ({"nccl.algo": "ring", "traffic.c.algorithm": "ring"}, "nccl: has no effect"),
        ({"nccl.proto": "ll", "traffic.c.kind": "all-to-all"}, "do not apply"),
        (
            {"server.nics": 4, "fault": [fault("link-down", "1us", link=["leaf1", "h1"])]},
            "has no effect, since h1 uses the NIC of h0",
        ),
    ],
)
def test_a_variable_without_effect_draws_a_warning(changes, message):
    with pytest.warns(FabriclabWarning, match=message):
        load(write_scenario(cluster("all-gather", MIB)), changes)


@pytest.mark.mininet
def test_mininet_gives_the_same_result(simulate):
    document = cluster("all-to-all", 64 * KIB, 2, 4, server={"nics": 2})
    document["traffic"].append(collective("allreduce", "nccl", 256 * KIB, name="d"))
    on_sim, on_mininet = (simulate(document, backend=each, out=each) for each in ("sim", "mininet"))
    assert on_sim.collectives == on_mininet.collectives
    assert [row["wrong"] for row in on_mininet.collectives] == [0, 0]
