"""Reads a `RunRecord` out of the packet engine. Nothing after this touches a device."""

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

from experiments.results.record import (
    CopyRecord,
    Drops,
    PacketCounters,
    PacketSample,
    PortRecord,
    PriorityRecord,
    RunRecord,
    SampleRecord,
)
from experiments.running.connection_records import sender_of
from experiments.running.packet_experiment import PacketExperiment
from experiments.running.recording import record_with
from fabric.link.counters import PauseCounters, TrafficCounters
from fabric.network.cluster import PacketCluster
from fabric.network.network import Network
from fabric.network.sampler import Sampler
from fabric.server.nvlink import NvPort
from protocols.queueing import RED
from protocols.wire.packet import PRIORITIES
from topologies.layout import LinkEnd

T = TypeVar("T")

_NO_PAUSES, _NO_TRAFFIC = PauseCounters(), TrafficCounters()


def record_of(experiment: PacketExperiment) -> RunRecord:
    network, sampler = experiment.network, experiment.sampler
    ports, of_connections = port_records(network, experiment.end_time), experiment.cluster.connector.counts()
    counted = [port.counted for port in ports]
    return record_with(
        experiment,
        {},
        delivered_bytes=of_connections["delivered_bytes"],
        counters={
            "packet_hops": sum(device.hops for device in {wire.receiver for wire in network.wires.values()}),
            "drops": sum(sum(port.drops) for port in counted),
            "ecn_marks": sum(port.ecn_marks for port in counted),
            "cnps": of_connections["cnps"],
            "pfc_pauses": sum(port.pauses_sent for port in counted),
            "retransmits": of_connections["retransmits"],
            "trims": sum(port.trims for port in counted),
        },
        events=sorted(network.log + sorted(network.device_log), key=lambda entry: entry[0]),
        ports=ports,
        priorities=list(_priority_records(network)),
        copies=list(_copies(experiment.cluster)),
        connections=experiment.connection_recorder.finish(experiment.end_time),
        samples=list(_samples(sampler)),
        watched_senders=list(map(sender_of, sampler.senders)),
        variables=sampler.variables,
    )


def _priority_records(network: Network) -> Iterator[PriorityRecord]:
    for end, port in network.ports.items():
        traffic = {} if isinstance(port, NvPort) else port.by_priority()
        for priority in sorted({*traffic, *port.pauses_by_priority}):
            pauses, own = port.pauses_by_priority.get(priority, _NO_PAUSES), traffic.get(priority, _NO_TRAFFIC)
            paused = pauses.sent, pauses.received, port.priority_paused_time(priority, network.clock.now)
            peak = port.queues[priority].peak_bytes if priority in port.queues else 0
            yield PriorityRecord(end, priority, *paused, own.frames, own.bytes, peak, own.marks, own.trims, own.drops)


def _samples(sampler: Sampler) -> Iterator[SampleRecord]:
    number_of = {port: number for number, port in enumerate(sampler.ports)}
    numbers = [number_of[port] for port in sampler.ports_in_use]

    def renumbered(by_place: dict[tuple[int, int], T]) -> dict[tuple[int, int], T]:
        return dict(sorted(((numbers[place], priority), value) for (place, priority), value in by_place.items()))

    for each in sampler.samples:
        of_all = partial(each.of_all_ports, numbers=numbers, ports=len(number_of))
        pauses = of_all("paused_time"), of_all("ever_paused"), renumbered(each.priority_paused_time)
        senders = each.allowed_rate, each.window, each.variables
        packets = PacketSample(
            of_all("queue_bytes"), of_all("busy_time"), *pauses, *senders, renumbered(each.by_priority)
        )
        counts = {name: each.where_not_zero(name, numbers) for name in ("marks", "trims", "drops")}
        yield SampleRecord(each.time, of_all("wire_bytes"), each.sent_bytes, packets, counts=counts)


def port_records(network: Network, end_time: int) -> list[PortRecord]:
    settings, now, records = network.settings, network.clock.now, []
    pools = {name: settings.pool(network.layout.ends[name]) for name in network.switches}
    main = settings.main_priority
    lossless = main if main in settings.pfc.priorities else min(settings.pfc.priorities, default=None)
    has_thresholds = {
        faces_host: settings.marks(-1 if main is None else main, faces_host) and issubclass(settings.marker.cls, RED)
        for faces_host in (False, True)
    }
    for end, port in network.ports.items():
        switch, wire = network.switches.get(end.node), network.wires[end]
        marking: tuple[int | None, int | None] = (None, None)
        pausing = marking
        if switch is not None and has_thresholds[end.peer not in network.switches]:
            marking = settings.port(end, main).kmin, settings.port(end, main).kmax
        if switch is not None and settings.pfc.priorities:
            accounts = [switch.ingress.account(end.port * PRIORITIES + each) for each in settings.pfc.priorities]
            peak = max(account.peak_bytes for account in accounts if account is not None)
            pausing = peak, settings.pause_threshold(end, pools[end.node], lossless)
        role = "switch" if switch is not None else "host" if end.node in network.nics else "nvswitch"
        sent = port.tx_bytes, port.wire_bytes(), port.busy_time
        congestion = port.peak_queue_bytes, port.ecn_marks, port.trims
        pauses = port.pauses_sent, port.pauses_received, port.paused_time(now)
        counters = PacketCounters(port.tx_frames, *congestion, _drops(network, end), *pauses, *marking, *pausing)
        records.append(PortRecord(end, role, wire.up, *sent, *network.outages_until(end, end_time), counters))
    return records


def _drops(network: Network, end: LinkEnd) -> Drops:
    wire, nic = network.wires[end], network.nics.get(end.node)
    drops = Drops(
        **network.ports[end].drops_by_reason, link_down=wire.lost_while_down, loss=wire.lost - wire.lost_while_down
    )
    return drops if nic is None else drops._replace(nic=drops.nic + nic.refused.get(end.port, 0))


def _copies(cluster: PacketCluster) -> Iterator[CopyRecord]:
    for number, host in enumerate(cluster.layout.gpus):
        for direction, outward in (("send", True), ("receive", False)):
            if (engine := cluster.copy_engines.get((host, outward))) is not None and engine.copies:
                amounts = engine.copies, engine.copied_bytes, engine.busy_time, engine.total_latency // engine.copies
                server = number // cluster.settings.gpus_per_server
                yield CopyRecord(host, server, direction, *amounts, engine.first_start, engine.last_end)
