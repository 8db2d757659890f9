"""Sets a sweep up as a log's test ran: its cluster, its ranks, NCCL's variables, and a model that reaches its sizes."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from experiments.scenario.limits import estimate
from experiments.scenario.loading import read_document
from experiments.support.errors import FabriclabWarning, InputError
from experiments.tools.perf.debug_lines import Hardware, hardware_in
from experiments.tools.perf.guessing import gpu_named, guess_cluster
from experiments.tools.perf.logged_test import LoggedTest
from experiments.tools.perf.ranks import in_racks, place, ranks_of
from experiments.tools.perf.sweep import COLLECTIVES, DEFAULT_SCENARIO, Sweep, fabric_of, first_gpus
from experiments.tools.perf.variables import shown_in, taken_from

_RACK = 72  # the GPUs of an NVL72
_MOST_PACKETS = 100_000  # of a whole sweep, which then takes a few seconds
_LARGEST_IN_PACKETS = 2**30


@dataclass
class Comparison:
    test: LoggedTest
    seen: Hardware
    is_guessed: bool
    overrides: dict[str, Any] = field(default_factory=dict)
    groups: list[list[str]] = field(default_factory=list)
    is_placed: bool = False  # whether the ranks are where the log has them
    limits: dict[str, str] = field(default_factory=dict)  # keys from the log that may slow it, with what it shows
    notes: list[str] = field(default_factory=list)


def set_up(
    test: LoggedTest, collective: str, scenario: str | None, own: dict[str, Any], count: int | None
) -> Comparison:
    """Returns the keys and the ranks for a sweep like the log's. The user's `own` keys and `count` of ranks win."""
    found = Comparison(test, hardware_in(test.debug_lines), is_guessed=scenario is None)
    notes, source = found.notes, scenario or DEFAULT_SCENARIO
    server = fabric_of(scenario, own).settings if scenario else None
    per_server = server.gpus_per_server if server else own.get("server.gpus", own.get("topology.rails"))
    per_server = per_server if isinstance(per_server, int) and per_server > 0 else None
    ranks = ranks_of(test, COLLECTIVES[collective], count, per_server, notes)
    logged = gpu_named(test.gpu)
    preset = server.server.preset if server else str(own.get("server.preset", logged and logged.preset)).lower()
    if logged and preset not in (logged.preset, "none"):
        _warn(f"the log's GPUs are {test.gpu}, and server.preset is {preset}")
    if len(models := {gpu_named(each.gpu) for each in test.devices} - {None}) > 1:
        _warn(f"the log has {len(models)} kinds of GPU, and all were taken to be like the first, {test.gpu}")
    if ranks and preset == "gb200" and found.seen.nvlink_joins_hosts is not False:
        ranks = in_racks(ranks, per_server or _RACK)
        notes.append(f"NVLink was taken to join neighbouring hosts, up to {per_server or _RACK} GPUs (server.gpus).")

    if (network := found.seen.network) and not network.startswith(("IB", "Socket")) and found.seen.gpudirect:
        notes.append(f"The log's network is {network}, which is not modelled. Its latency may be above RDMA's.")

    shown = shown_in(test, notes)
    if scenario is None:
        if ranks is None:
            raise InputError("the log lists no ranks, and its rows do not tell their number; give -g RANKS")
        found.overrides = guess_cluster(test.gpu, ranks, found.seen, shown.get("NCCL_IB_HCA", ""), own, notes)
        if found.overrides.get("server.nics", _RACK) < found.overrides["server.gpus"] and "server.nics" not in own:
            found.limits["server.nics"] = f"{found.overrides['server.nics']} NIC(s) in each server"
        has_nvswitch = found.overrides["server.gpus"] > 4  # boards of four link their GPUs directly
        if has_nvswitch and found.seen.has_nvls is False and "server.reduction" in found.overrides.keys() - own.keys():
            found.limits["server.reduction"] = "no NVLS support"
    for variable in taken_from(shown, collective, own, notes):
        found.overrides[variable.key], found.limits[variable.key] = variable.value, variable.text
    found.overrides |= own

    fabric = fabric_of(source, found.overrides)
    gpus, size = fabric.layout.gpus, fabric.settings.gpus_per_server
    groups = place(ranks, gpus, size) if ranks and count in (None, len(ranks)) else None
    found.groups = groups or [first_gpus(source, fabric, count or (len(ranks) if ranks else None))]
    found.is_placed = groups is not None or ranks is None
    if ranks is None:
        notes.append(
            f"The log does not tell its ranks, so this runs on {len(found.groups[0])}; -g gives another number."
        )
    elif count not in (None, len(ranks)):
        _warn(f"the log has {len(ranks)} ranks, and this run {count}")
    elif groups is None:
        servers = Counter(rank.server for rank in ranks)
        _warn(
            f"the log has {len(servers)} server(s) with up to {max(servers.values())} ranks, and {source} has "
            f"{len(gpus) // size} with {size} GPU(s); the ranks take its first GPUs instead"
        )
    return found


def _warn(message: str) -> None:
    warnings.warn(message, FabriclabWarning, stacklevel=3)


def within_reach(
    sweep: Sweep, sizes: list[int], needs_frames: bool, may_shorten: bool, notes: list[str]
) -> tuple[Sweep, list[int]]:
    """Moves a long sweep to the flow model. Where it has to be packets, it leaves out the largest sizes instead."""
    chosen = sweep.overrides.get("fidelity", read_document(sweep.source)[1].get("fidelity"))
    if str(chosen).lower() == "flow":
        return sweep, sizes
    if chosen is None and not needs_frames:
        try:
            plans = sweep.flow_plans(sizes)
        except InputError as error:
            if "the flow model cannot run" not in str(error):
                raise
        else:
            packets = sum(estimate(plan.config, plan.shape.extent()).packets for plan in plans)
            if packets <= _MOST_PACKETS:
                return sweep, sizes
            notes.append(
                f"These sizes would take about {packets:,.0f} packets, so they run in the flow model. "
                "--fidelity packet simulates each packet."
            )
            return sweep.changed({"fidelity": "flow"}), sizes
    kept = [size for size in sizes if size <= _LARGEST_IN_PACKETS or not may_shorten]
    if not kept:
        raise InputError("all the log's sizes are above 1G, where packets take long; give -e, or --fidelity flow")
    if len(kept) < len(sizes):
        notes.append(f"As packets, this leaves out the log's {len(sizes) - len(kept)} sizes above 1G; -e takes more.")
    return sweep, kept
