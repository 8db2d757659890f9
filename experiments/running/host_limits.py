"""Finds what keeps a collective or a training job from using its hardware, and works out what each such limit costs.

A limit is a difference from the best use of the same hardware. Its cost is the growth of a closed-form lower bound, so
nothing is simulated. Copies through host memory are taken from what the hosts measured, and the rest from the settings.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from statistics import fmean, median_high
from typing import Any

from experiments.results.figures import grouped
from experiments.results.record import ConnectionRecord, CopyRecord, LimitRecord, RunRecord
from experiments.running.experiment import Experiment
from experiments.workloads.hardware import Bound, CopySpeed, Hardware
from experiments.workloads.traffic import Traffic
from fabric.settings.settings import Settings
from fabric.settings.tables import NicTable, ServerTable
from protocols.units import SECOND
from protocols.wire.opcodes import MIDDLE, WRITE

MIN_COST = 0.05  # of the bound: a smaller difference is no limit
_BEST_MTU = NicTable().mtu


@dataclass(frozen=True, eq=False)
class Limit:
    """A possible limit, with the changes that lift it."""

    kind: str
    actual: float | None = None
    best: float | None = None
    entry: dict[str, Any] = field(default_factory=dict)
    nic: dict[str, Any] = field(default_factory=dict)
    server: dict[str, Any] = field(default_factory=dict)
    copies: dict[str, CopySpeed] = field(default_factory=dict)
    share: float = 1  # of the traffic's bytes that it applied to


def lift(settings: Settings, limits: Collection[Limit]) -> tuple[dict[str, Any], Settings]:
    """Returns the changes to the traffic entry, and the settings, without these limits."""
    entry, nic, server = (
        {key: value for limit in limits for key, value in getattr(limit, table).items()}
        for table in ("entry", "nic", "server")
    )
    by_traffic = {name: own._replace(nic=own.nic.model_copy(update=nic)) for name, own in settings.by_traffic.items()}
    lifted = settings.nic.model_copy(update=nic), settings.server.model_copy(update=server)
    return entry, replace(settings, nic=lifted[0], server=lifted[1], by_traffic=by_traffic)


def copy_limits(record: RunRecord, traffic: str, settings: Settings) -> list[Limit]:
    """Returns a limit for each group of servers that copied at the same speed, while the traffic used them."""
    by_speed: dict[CopySpeed, list[CopyRecord]] = {}
    for own in grouped(record.copies, lambda each: each.server).values():
        rate = 8 * SECOND * sum(each.copied_bytes for each in own) / sum(each.busy_time for each in own)
        latency = fmean([each.latency for each in own], [each.copies or 1 for each in own])
        by_speed.setdefault(CopySpeed(float(f"{rate:.3g}"), float(f"{latency:.2g}")), []).extend(own)
    limits, header_bytes = [], settings.frame_bytes(WRITE + MIDDLE, settings.nic.mtu) - settings.nic.mtu
    for speed, copies in by_speed.items():
        hosts = dict.fromkeys((each.host for each in copies), speed)
        start, end = min(each.first_start for each in copies), max(each.last_end for each in copies)
        used = [each for each in record.connections for host in (each.sender.src, each.sender.dst) if host in hosts]
        meanwhile = [each for each in used if each.start <= end and start <= each.end]
        if any(each.sender.traffic == traffic for each in meanwhile):
            # A server may have copied for only a part of the run.
            during = max(1, sum(each.tx_bytes - each.packets * header_bytes for each in meanwhile))
            share = min(1.0, sum(each.copied_bytes for each in copies) / during)
            limits.append(Limit("host-copy", speed.rate, server={"gpudirect": True}, copies=hosts, share=share))
    return limits


class HostLimits:
    """The limits of one traffic entry. `bound` is the least time of an iteration or step without them."""

    def __init__(
        self,
        traffic: Traffic,
        experiment: Experiment,
        record: RunRecord,
        connections: list[ConnectionRecord],
        nic_rates: dict[str, int],
    ) -> None:
        self.traffic = traffic
        self.settings = experiment.plan.settings
        self._connections = connections
        delay = min((sum(link.delay for link in each.path) for each in self._connections), default=0)
        self._hardware = Hardware(
            self.settings, nic_rates, traffic.cluster.nvswitch_of, {}, delay, traffic.cluster.borrowed_nics
        )
        self._bounds: dict[frozenset[Limit], Bound] = {}
        self._possible = self._in_settings() + copy_limits(record, traffic.name, self.settings)
        costs = {limit: self._cost(limit) for limit in self._possible}
        self._costs = {
            limit: cost for limit, cost in costs.items() if cost > MIN_COST * self._without(self._possible).time
        }
        self.limits = list(self._costs)
        self.bound = self._without(self.limits)

    def _in_settings(self) -> list[Limit]:
        limits = [Limit(kind, entry=keys) for kind, keys in self.traffic.better_keys().items()]
        mtu, server = self.settings.nic.mtu, self.settings.server
        if mtu < _BEST_MTU:
            limits.append(Limit("mtu", mtu, _BEST_MTU, nic={"mtu": _BEST_MTU}))
        best = ServerTable.model_validate({"preset": server.preset}).nvlink_rate
        if server.preset == "none":
            # Nothing says what this NVLink should do, so it only has to keep up with the NICs that a collective uses.
            nics = self.settings.gpus_per_server * median_high(self._hardware.nic_rates.values())
            best = min(best, nics) if self.traffic.collectives and self._connections else 0
        if self._hardware.nvswitch_of and server.nvlink_rate < best:
            limits.append(Limit("nvlink", server.nvlink_rate, best, server={"nvlink_rate": best}))
        return limits

    def _without(self, lifted: Collection[Limit]) -> Bound:
        if (key := frozenset(lifted)) not in self._bounds:
            changes, settings = lift(self.settings, [each for each in self._possible if each in key])
            copies = {host: speed for each in self._possible if each not in key for host, speed in each.copies.items()}
            hardware = replace(self._hardware, settings=settings, copies=copies)
            self._bounds[key] = self.traffic.lower_bound(changes, hardware)
        return self._bounds[key]

    def _cost(self, limit: Limit) -> float:
        """Returns what a limit costs by itself or on top of all others, whichever is more, as one may hide another."""
        others = [each for each in self._possible if each is not limit]
        alone = self._without(others).time - self._without(self._possible).time
        return limit.share * max(alone, self._without([]).time - self._without([limit]).time)

    def records(self) -> list[LimitRecord]:
        """Returns the limits, which share the time that they cost together in proportion to their own costs."""
        together = min(self._without([]).time - self.bound.time, sum(self._costs.values()))
        records = []
        for limit, cost in self._costs.items():
            figures = limit.actual, limit.best
            if limit.kind == "rank-order":
                figures = round(self._without([]).network_bytes), round(self._without([limit]).network_bytes)
            lost = round(together * cost / sum(self._costs.values()))
            records.append(LimitRecord(self.traffic.name, limit.kind, lost, *figures, list(limit.copies)))
        return records
