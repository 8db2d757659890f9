"""The benchmarks. One with a peer simulator is also written in the peer's format, so both run the same."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from random import Random

import tomli_w

from experiments.scenario.plan import make_plan
from experiments.tools.importers import base, hpcc, hpcc_files, htsim
from experiments.tools.validation.uet import HTSIM_FRAMES
from experiments.workloads.flows.patterns import permutation
from experiments.workloads.flows.workload import Flows
from protocols.units import NS

_FLOW_BYTES = 2_000_000
_NS3_CONFIG = {
    "TOPOLOGY_FILE": "topology.txt", "FLOW_FILE": "flow.txt", "TRACE_FILE": "trace.txt", "ENABLE_TRACE": 0,
    "TRACE_OUTPUT_FILE": "trace.out", "FCT_OUTPUT_FILE": "fct.out", "PFC_OUTPUT_FILE": "pfc.out",
    "QLEN_MON_FILE": "qlen.out", "QLEN_MON_START": 3 * 10**9, "QLEN_MON_END": 3 * 10**9, "SIMULATOR_STOP_TIME": 2.5,
    "CC_MODE": 1, "ENABLE_QCN": 1, "USE_DYNAMIC_PFC_THRESHOLD": 1, "BUFFER_SIZE": 32, "PACKET_PAYLOAD_SIZE": 1000,
    "ALPHA_RESUME_INTERVAL": 1, "RATE_DECREASE_INTERVAL": 4, "RP_TIMER": 300, "EWMA_GAIN": 1 / 256,
    "FAST_RECOVERY_TIMES": 1, "RATE_AI": "20Mb/s", "RATE_HAI": "200Mb/s", "MIN_RATE": "1000Mb/s",
    "L2_CHUNK_SIZE": 4000, "L2_ACK_INTERVAL": 1, "HAS_WIN": 0, "ACK_HIGH_PRIO": 1,
    "KMIN_MAP": "1 100000000000 400", "KMAX_MAP": "1 100000000000 1600", "PMAX_MAP": "1 100000000000 0.2",
}  # fmt: skip

# The arguments of `fabriclab run`, and those of the peer.
Arguments = tuple[list[str], list[str]]
# A case that measures something other than one `fabriclab run`. It takes the number of repeats, and returns each
# figure as text under its label.
Measurement = Callable[[int], dict[str, str]]


class UnavailableError(Exception):
    """This machine cannot run a case. The other cases go on."""


@dataclass(frozen=True)
class Benchmark:
    prepare: Callable[[Path], Arguments]  # writes its files into the folder that both run in
    peer: str = ""
    is_long: bool = False


def _pairs(hosts: int) -> list[tuple[str, str]]:
    return list(permutation([str(host) for host in range(hosts)], Random(1)))


def _write_for_htsim(hosts: int, pod: int, radixes: list[int], folder: Path) -> list[Path]:
    """Writes the topology and the connection matrix of a permutation, and returns their paths."""
    topology = [f"Nodes {hosts}", f"Tiers {len(radixes)}", f"Podsize {pod}"]
    for number, radix in enumerate(radixes):
        topology += [f"Tier {number}", "Downlink_speed_Gbps 100", "Downlink_Latency_ns 1000", f"Radix_Down {radix}"]
        topology += [f"Radix_Up {radix}"] if number + 1 < len(radixes) else []
    flows = [f"{src}->{dst} id {int(src) + 1} start 0 size {_FLOW_BYTES}" for src, dst in _pairs(hosts)]
    files = {folder / "case.topo": topology, folder / "case.cm": [f"Nodes {hosts}", f"Connections {hosts}", *flows]}
    for path, lines in files.items():
        path.write_text("\n".join(lines) + "\n")
    return list(files)


def _permutation(hosts: int, pod: int, radixes: list[int], mtu: int, folder: Path) -> Arguments:
    base.save(htsim.convert(_write_for_htsim(hosts, pod, radixes, folder), mtu), folder / "case.toml", force=False)
    flags = (
        f"-nodes {hosts} -topo case.topo -tm case.cm -mtu {mtu} -strat ecmp_host -paths 1 -queue_type lossless_input "
        f"-q 1000 -pfc_thresholds {htsim.RESUME_AT} {htsim.PAUSE_AT} -o /dev/null -end 40000"
    )
    return ["case.toml"], flags.split()


def _uet_permutation(leaves: int, spines: int, folder: Path) -> Arguments:
    """Both programs derive their queues, ECN thresholds and windows from the rate and the round trip."""
    hosts = leaves * spines
    _write_for_htsim(hosts, hosts, [spines, leaves], folder)
    shape = {"leaves": leaves, "spines": spines, "hosts_per_leaf": spines}
    flows = [[f"h{src}", f"h{dst}", _FLOW_BYTES] for src, dst in _pairs(hosts)]
    document = {
        "topology": {"kind": "leaf-spine", **shape, "rate": "100Gbps", "delay": "1us"},
        "nic": {"transport": "uet", "spray": "reps"},
        "wire": HTSIM_FRAMES,
        "traffic": [{"name": "flows", "kind": "flows", "flows": flows}],
    }
    (folder / "case.toml").write_text(tomli_w.dumps(document))
    flags = (
        "-topo case.topo -tm case.cm -linkspeed 100000 -mtu 4160 -paths 64 -sender_cc_only -load_balancing_algo reps "
        "-end 20000 -seed 1"
    )
    return ["case.toml"], flags.split()


def _websearch(folder: Path) -> Arguments:
    document = {
        "topology": {"kind": "leaf-spine", "leaves": 4, "spines": 8, "hosts_per_leaf": 8},
        "traffic": [{"name": "web", "kind": "poisson", "load": 0.6, "duration": "10ms"}],
    }
    (entry,) = make_plan(document, folder).config.traffic
    assert isinstance(entry, Flows)
    flows = sorted(entry.listed, key=lambda flow: flow.start)
    links = [*((host, 32 + host // 8) for host in range(32)), *product(range(32, 36), range(36, 44))]
    files = {
        "config": [f"{key} {value}" for key, value in _NS3_CONFIG.items()],
        "trace": ["0"],
        "topology": ["44 12 64", " ".join(map(str, range(32, 44))), *(f"{a} {b} 100Gbps 1000ns 0" for a, b in links)],
        "flow": [str(len(flows)), *(f"{x.src[1:]} {x.dst[1:]} 3 100 {x.size} 2.{x.start // NS:09}" for x in flows)],
    }
    for name, lines in files.items():
        (folder / f"{name}.txt").write_text("\n".join(lines) + "\n")
    base.save(hpcc.convert(hpcc_files.read_inputs(folder)), folder / "case.toml", force=False)
    return ["case.toml"], ["config.txt"]


def _built_in(*arguments: str) -> Callable[[Path], Arguments]:
    return lambda folder: (list(arguments), [])


def from_file(name: str) -> Callable[[Path], Arguments]:
    return _built_in(str(Path(__file__).with_name(name)))


CASES = {
    "128": Benchmark(partial(_permutation, 128, 128, [16, 8], 1000), "htsim"),
    "1024": Benchmark(partial(_permutation, 1024, 64, [8, 8, 16], 4096), "htsim"),
    "8192": Benchmark(partial(_permutation, 8192, 256, [16, 16, 32], 4096), "htsim", is_long=True),
    "uet-128": Benchmark(partial(_uet_permutation, 16, 8), "htsim_uec"),
    "uet-1024": Benchmark(partial(_uet_permutation, 32, 32), "htsim_uec"),
    "websearch": Benchmark(_websearch, "ns3"),
    "dcqcn": Benchmark(_built_in("permutation")),
    "aimd": Benchmark(_built_in("permutation", f"--set=cc.name={Path(__file__).parents[2] / 'examples/aimd.py'}:AIMD")),
    "eos": Benchmark(from_file("eos.toml"), is_long=True),
}
