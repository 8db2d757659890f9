"""Finds what the hardware could give each collective and training job.

Each gets a closed-form lower bound. A small collective also gets a measured ideal time: one iteration alone, with no
fault, controller or host-side limit, on a non-blocking fabric.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median_high

from experiments.results.figures import grouped
from experiments.results.record import ConnectionRecord, IdealRecord, LimitRecord, RunRecord
from experiments.running.engines import ENGINES
from experiments.running.experiment import Experiment
from experiments.running.garbage import free_earlier_networks
from experiments.running.host_limits import HostLimits, copy_limits, lift
from experiments.scenario.entries import Workload
from experiments.scenario.plan import Plan
from experiments.scenario.topologies.base import Extent, Shape
from experiments.support.interrupts import Abandoned
from experiments.workloads.traffic import Traffic
from fabric.settings.settings import Chosen
from protocols.balancing import Balancer
from protocols.cc import Controller
from protocols.rc.endpoint import ReliableConnection
from protocols.units import SECOND
from topologies.cabling import Cabling
from topologies.layout import Layout

_SPEED_UP = 64
_HOPS_LIKE_A_LINK = 20  # packet hops that take as long to simulate as the flow model takes to set up one link


@dataclass(frozen=True)
class _NonBlocking:
    shape: Shape
    frame_bytes: int
    ranks: frozenset[str]

    def extent(self) -> Extent:
        return self.shape.extent()

    def cabling(self) -> Cabling:
        """Returns the fabric with much faster links between switches, and with no rank's link slower than most are.

        A faster link is made longer by the time that it saves one frame.
        """
        cabling = self.shape.cabling()
        hosts = set(cabling.with_role("host"))
        usual = median_high(link.rate for link in cabling.links if link.a in self.ranks or link.b in self.ranks)
        for number, link in enumerate(cabling.links):
            if link.a in self.ranks or link.b in self.ranks:
                cabling.links[number] = link._replace(rate=max(link.rate, usual))
            elif link.a not in hosts and link.b not in hosts:
                saved = 8 * self.frame_bytes * SECOND * (_SPEED_UP - 1) // (link.rate * _SPEED_UP)
                cabling.links[number] = link._replace(rate=link.rate * _SPEED_UP, delay=link.delay + saved)
        return cabling


def with_ideal_times(record: RunRecord, experiment: Experiment, should_go_on: Callable[[], bool]) -> RunRecord:
    """Adds the ideal time and the host-side limits of all traffic that has finished an iteration or a step."""
    return with_measured_times(*with_bounds(record, experiment), should_go_on)


def with_bounds(record: RunRecord, experiment: Experiment) -> tuple[RunRecord, dict[str, Plan]]:
    """Adds the lower bounds and host-side limits, and returns the plans that would measure the ideal times."""
    finished = [traffic for traffic in experiment.traffic if traffic.collectives or traffic.steps]
    plan, layout = experiment.plan, experiment.network.layout
    ideals, limits, plans = [], [], {}
    connections = grouped(record.connections, lambda each: each.sender.traffic) if finished else {}
    for traffic in finished:
        own = connections.get(traffic.name, [])
        ranks = frozenset({each.sender.src for each in own}.intersection(layout.gpus) or layout.gpus)
        with experiment.blaming_plugins():
            found = HostLimits(traffic, experiment, record, own, _nic_rates(layout, ranks))
        if _is_small(traffic, plan, record, own) and (alone := _plan_alone(found, plan, ranks)):
            plans[traffic.name] = alone
        ideals.append(IdealRecord(traffic.name, None, int(found.bound.time), found.bound.bottleneck))
        limits += found.records()
    for name in (traffic.name for traffic in experiment.traffic if traffic.flows):
        copies = copy_limits(record, name, plan.settings)
        limits += [LimitRecord(name, each.kind, None, each.actual, None, list(each.copies)) for each in copies]
    return replace(record, ideals=ideals, host_limits=limits), plans


def with_measured_times(record: RunRecord, plans: dict[str, Plan], should_go_on: Callable[[], bool]) -> RunRecord:
    """Runs the plans from `with_bounds`, and adds their times. Raises `Abandoned` if it is not to go on."""

    def go_on() -> bool:
        if not should_go_on():
            raise Abandoned
        return True

    def measure(plan: Plan) -> int | None:
        ideal = ENGINES[plan.config.fidelity].build(plan)
        ideal.run(None, go_on)
        return next((each.time for each in ideal.traffic[0].collectives), None)

    times: dict[str, int | None] = {}
    for name, plan in plans.items():
        if times:  # before the first, collecting would take as long as the measurement
            free_earlier_networks()
        times[name] = measure(plan)
    return replace(record, ideals=[each._replace(measured=times.get(each.traffic)) for each in record.ideals])


def _nic_rates(layout: Layout, ranks: frozenset[str]) -> dict[str, int]:
    """Returns each host's rate into the network. As in a measured ideal, no rank's is below the median rank's."""
    rates = {host: layout.rate_of(host) for host in layout.hosts}
    usual = median_high(rates[host] for host in ranks)
    return rates | {host: max(rates[host], usual) for host in ranks}


def _is_small(traffic: Traffic, plan: Plan, record: RunRecord, own: list[ConnectionRecord]) -> bool:
    """Returns whether an iteration takes at most `limits.ideal_hops`, in a run that was not interrupted."""
    if not traffic.cluster.moves_packets:
        hops = _HOPS_LIKE_A_LINK * (len(record.ports) + sum(len(each.path) for each in own))
        return record.status != "interrupted" and hops <= plan.config.limits.ideal_hops
    hops = 2 * sum(port.counted.tx_frames for port in record.ports if port.role == "nvswitch")
    hops += sum(each.packets * len(each.path + each.return_path) for each in own)
    return record.status != "interrupted" and hops <= plan.config.limits.ideal_hops * len(traffic.collectives)


def _plan_alone(limits: HostLimits, plan: Plan, ranks: frozenset[str]) -> Plan | None:
    if (alone := limits.traffic.one_iteration()) is None:
        return None
    (entry, message_bytes), (changes, settings) = alone, lift(plan.settings, limits.limits)
    shape = _NonBlocking(plan.shape, min(settings.nic.mtu, message_bytes), ranks)
    return _ideal_plan(replace(plan, settings=settings, shape=shape), entry.model_copy(update=changes))


def _ideal_plan(plan: Plan, entry: Workload) -> Plan:
    old, endless = plan.settings.for_traffic(entry.name), 1000 * SECOND
    settings = replace(
        old,
        switch=old.switch.model_copy(update={"buffer": 2**40, "queue_limit": None, "lossy_alpha": None}),
        ecn=old.ecn.model_copy(update={"enabled": False}),
        pfc=old.pfc.model_copy(update={"priorities": []}),
        nic=old.nic.model_copy(update={"window": "none", "timeout": endless}),
        pins=[],
        port_rules=[],
        qos=[],
        by_traffic={},
        dscps={},
        in_switches=None,
        small_queues=None,
        controller=Chosen(Controller, {}),
        balancer=Chosen(Balancer, {}),
        transport=Chosen(ReliableConnection, {}),
    )
    config = plan.config.model_copy(update={"traffic": [entry], "fault": [], "time_limit": endless, "stop_time": None})
    return replace(plan, config=config, settings=settings)
