"""A closed-form lower bound on the time of a collective's iteration, for results that have no measured ideal.

After the launch latency, an iteration takes at least as long as the busiest host needs for its bytes, and at least as
long as the algorithm's steps take one after another. Times are in nanoseconds and rates in bytes per nanosecond.
"""

from collections import Counter
from statistics import median_high

from experiments.results.files import Row
from experiments.results.reading import Result
from protocols.units import NS, RATE, SIZE, TIME

# In other topologies each link may have its own delay, which the results do not record.
_UNIFORM_DELAY = ("star", "leaf-spine", "dual-plane", "dual-tor", "rail", "fat-tree", "dragonfly")
_DEFAULT_SLICE = "16KiB"


def lower_bound_ns(result: Result, entry: Row, iterations: list[Row]) -> float:
    """Returns the bound for a `[[traffic]]` entry, given its rows of collectives.csv."""
    first, server, topology = iterations[0], result.scenario["server"], result.scenario["topology"]
    connections = [row for row in result.connections if row["traffic"] == entry["name"]]
    nic_rates = _nic_rates(result)
    rate = max(nic_rates[rank] for rank in entry["ranks"]) if connections else 0.0
    delay = TIME.parse(topology["delay"]) / NS if topology["kind"] in _UNIFORM_DELAY else 0.0
    latencies = [delay * len(row["path"].split()) for row in connections]
    slice_bytes = _slice_bytes(entry, first)
    if any(port["role"] == "nvswitch" and port["tx_bytes"] for port in result.ports):
        efficiency = max(server["reduction_efficiency"], 0 if entry["algorithm"] == "nvls" else server["efficiency"])
        rate += efficiency * RATE.parse(server["nvlink_rate"]) / 8e9
        latencies.append(2 * TIME.parse(server["nvlink_delay"]) / NS)
        slice_bytes = 0

    # A connection's bytes include headers. They also include what was sent again, so such connections are left out.
    sent, received = Counter[str](), Counter[str]()
    for row in [] if iterations[-1]["recovery"] else connections:
        if row["state"] != "failed" and not row["resending_ns"]:
            sent[row["src"]] += row["tx_bytes"]
            received[row["dst"]] += row["tx_bytes"]
    started = min(len(iterations) + 1, entry["iterations"])
    on_wire = max(max(sent[host], received[host]) / started / own for host, own in nic_rates.items())
    transfer = max(on_wire, first["sent_bytes_per_rank"] / rate) + min(latencies)
    steps = _steps(entry) * (min(latencies) + slice_bytes / rate)
    launch = 0 if entry["algorithm"] == "nccl" else TIME.parse(server["launch_latency"]) / NS  # NCCL has its own
    bound = launch + max(transfer, steps)
    # `wire.round_down_to` or a fault can make a link faster than its rating.
    return float(min(bound, *(row["time_ns"] for row in iterations)))


def _nic_rates(result: Result) -> dict[str, float]:
    """Returns each host's rate into the network. As in a measured ideal, no link is slower than the median one."""
    switches = {port["node"] for port in result.ports if port["role"] == "switch"}
    ports = [port for port in result.ports if port["role"] == "host" and port["peer"] in switches]
    usual = median_high(port["rate_bps"] for port in ports)
    rates: dict[str, float] = {}
    for port in ports:
        rates[port["node"]] = rates.get(port["node"], 0) + max(port["rate_bps"], usual) / 8e9
    return rates


def _steps(entry: Row) -> int:
    """Returns how many messages must follow one another. For an unknown algorithm that is one."""
    ranks = len(entry["ranks"])
    depth = ranks.bit_length() - 1
    one_way = {"ring": ranks - 1, "tree": depth, "halving-doubling": depth}
    one_way |= dict.fromkeys(("parameter-server", "hierarchical", "nvls", "sharp"), 1)
    ways = 2 if entry["kind"] in ("allreduce", "barrier") else 1
    return ways * one_way.get(entry["algorithm"], 0) or 1


def _slice_bytes(entry: Row, iteration: Row) -> float:
    """Returns the least that a rank receives over the network before it passes any of it on."""
    if entry["algorithm"] not in ("ring", "tree", "halving-doubling"):
        return 0
    chunks = iteration["ranks"] * (1 if entry["channels"] == "auto" else entry["channels"])
    whole_slice = SIZE.parse(_DEFAULT_SLICE if entry["slice"] == "auto" else entry["slice"])
    return float(min(whole_slice, iteration["size_bytes"] / chunks) // 8 * 8)  # whole elements, of 8 bytes at most
