"""Names the limits on the hosts' side: copies through host memory, channels, NVLink, rank order and MTU."""

from itertools import groupby
from statistics import fmean

from experiments.analysis.explain.breakdown import Breakdown, Problem, Shares
from experiments.analysis.explain.stats import ConnectionStats, RunStats
from experiments.analysis.explain.wording import counted, duration, first_few, gbps
from experiments.results.files import Row

_BEST_MTU = 4096
_ROCE_OVERHEAD = 82  # bytes of headers, preamble and gap, for folders that do not record them
_MIN_COST = 0.05  # of a flow's ideal time


def of_traffic(stats: RunStats, entry: Row) -> Breakdown:
    """Returns what the limits in host_limits.csv add to one iteration or step."""
    breakdown = Breakdown()
    for row in stats.result.host_limits:
        if row["traffic"] == entry["name"]:
            breakdown.add("host", row["lost_ns"], {_problem(stats, entry, row): 1})
    return breakdown


def _problem(stats: RunStats, entry: Row, row: Row) -> Problem:
    kind, name = row["limit"], entry["name"]
    if kind == "host-copy":
        return _copy_problem(stats, row)
    if kind == "mtu":
        return _mtu_problem(stats)
    if kind == "nvlink":
        preset = stats.result.scenario["server"]["preset"]
        best = "keeping up with the NICs takes" if preset == "none" else f"the {preset} preset has"
        finding = f"NVLink is the bottleneck: it runs at {gbps(row['actual'])}, and {best} {gbps(row['best'])}."
        return Problem(kind, tuple(dict.fromkeys(stats.server_of.values())), finding)
    if kind == "channels":
        used = len({each.row["src"] for each in stats.by_traffic.get(name, ())})
        nics = len(entry["ranks"])
        how = f"only {used} of its {nics} NICs send" if used < nics else "its NICs are unevenly loaded"
        finding = (
            f'With {counted(entry["channels"], "channel")} in "{name}", {how}. `channels = "auto"` uses them all alike.'
        )
        return Problem(kind, (name,), finding)
    servers = [server for server, _ in groupby(stats.server_of.get(rank) for rank in entry["ranks"])]
    is_grouped = len(servers) == len(set(servers))
    fix = 'Put "tensor" first in `placement`.' if is_grouped else "List the ranks server by server."
    if row["best"] and row["actual"] < 1.05 * row["best"]:
        effect = "spreads its bytes unevenly over the NICs"
    elif row["best"]:
        effect = f"sends {row['actual'] / row['best']:.1f} times as many bytes between servers as it has to"
    else:
        effect = "sends bytes between servers that NVLink could carry"
    return Problem(kind, (name,), f'The rank order of "{name}" {effect}. {fix}')


def _copy_problem(stats: RunStats, row: Row) -> Problem:
    hosts, rate = row["where"].split(), row["actual"]
    members = set(hosts)
    copies = [each for each in stats.result.hosts if each["host"] in members]
    servers = list(dict.fromkeys(str(each["server"]) for each in copies))
    who = first_few(hosts, 4)
    if not stats.result.scenario["server"]["gpudirect"] and len(copies) == len(stats.result.hosts):
        who = "every GPU"
    elif stats.server_of:
        who = f"server{'s' if servers[1:] else ''} {first_few(servers)} ({who})"
    latency, nic = duration(fmean(each["copy_latency_ns"] for each in copies)), stats.leaving[hosts[0]][0].rate
    finding = (
        f"GPUDirect is off on {who}, so messages are copied through host memory. The copies run at {gbps(rate)} and "
        f"have a latency of {latency}, while a NIC's port carries {gbps(nic)}."
    )
    return Problem("host-copy", tuple(hosts), finding)


def copies_of_flow(stats: RunStats, connection: ConnectionStats) -> Shares:
    """Returns the slowest copy through host memory at either end of a flow, if there is one."""
    rows = [row for end in ("src", "dst") for row in stats.copies_at.get((connection.traffic, connection.row[end]), ())]
    return {_copy_problem(stats, min(rows, key=lambda row: row["actual"])): 1} if rows else {}


def _mtu_problem(stats: RunStats) -> Problem:
    mtu, overhead = stats.result.scenario["nic"]["mtu"], _overhead(stats)
    finding = (
        f"The MTU is only {mtu:,} B, so headers take {overhead / (mtu + overhead):.0%} of a link's rate. "
        f"At {_BEST_MTU:,} B they would take {overhead / (_BEST_MTU + overhead):.0%}, with fewer ACKs."
    )
    return Problem("mtu", (), finding)


def _overhead(stats: RunStats) -> int:
    return int(stats.result.run.get("frame_overhead_bytes", _ROCE_OVERHEAD))


def of_flow(stats: RunStats, connection: ConnectionStats) -> Breakdown:
    """Returns the part of a flow's `ideal_ns` that only its small MTU makes necessary."""
    breakdown, mtu, overhead = Breakdown(), stats.result.scenario["nic"]["mtu"], _overhead(stats)
    rates, ideal = sorted(link.rate for link in connection.path), connection.row["ideal_ns"]
    sending = min(ideal, 8e9 * connection.row["tx_bytes"] / rates[0])
    saved = sending * (1 - (1 + overhead / _BEST_MTU) / (1 + overhead / mtu))
    saved -= sum(8e9 * (_BEST_MTU - mtu) / rate for rate in rates[1:])  # each switch stores a larger frame first
    if mtu < _BEST_MTU and saved > _MIN_COST * ideal:
        breakdown.add("host", saved, {_mtu_problem(stats): 1})
    return breakdown
