"""Reads a `RunRecord` out of the packet engine. Nothing after this touches a device."""

from collections.abc import Iterator

from experiments.results.record import (
    ConnectionRecord,
    CopyRecord,
    Drops,
    PacketCounters,
    PacketSample,
    PortRecord,
    PriorityRecord,
    RunRecord,
    SampleRecord,
    Sender,
)
from experiments.running.packet_experiment import PacketExperiment
from experiments.running.recording import record_with
from fabric.link.counters import PauseCounters, TrafficCounters
from fabric.network.cluster import PacketCluster
from fabric.network.connections import Connection
from fabric.network.flow_channel import FlowChannel
from fabric.network.network import Network
from fabric.network.sample import Sample
from fabric.nic.queue_pair import QueuePair
from fabric.server.nvlink import NvPort
from protocols.queueing import RED
from protocols.wire.packet import PRIORITIES, priority_of
from topologies.layout import LinkEnd

_NO_PAUSES, _NO_TRAFFIC = PauseCounters(), TrafficCounters()


def record_of(experiment: PacketExperiment) -> RunRecord:
    network, sampler = experiment.network, experiment.sampler
    ports, queue_pairs = port_records(network, experiment.end_time), network.queue_pairs
    hosts, counted = set(network.layout.hosts), [port.counted for port in ports]
    return record_with(
        experiment,
        {},
        delivered_bytes=sum(each.receive_queue.received_bytes for each in queue_pairs if each.node in hosts),
        counters={
            "packet_hops": sum(device.hops for device in {wire.receiver for wire in network.wires.values()}),
            "drops": sum(sum(port.drops) for port in counted),
            "ecn_marks": sum(port.ecn_marks for port in counted),
            "cnps": sum(each.cnps_sent for each in queue_pairs),
            "pfc_pauses": sum(port.pauses_sent for port in counted),
            "retransmits": sum(each.send_queue.retransmits for each in queue_pairs),
            "trims": sum(port.trims for port in counted),
        },
        events=sorted(network.log + sorted(network.device_log), key=lambda entry: entry[0]),
        ports=ports,
        priorities=list(_priority_records(network)),
        copies=list(_copies(experiment.cluster)),
        connections=list(_connections(experiment)),
        samples=[
            SampleRecord(
                each.time, each.wire_bytes, each.sent_bytes, _packet_sample(each), {}, sampler.counts[each.time]
            )
            for each in sampler.samples
        ],
        watched_senders=list(map(_sender, sampler.senders)),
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


def _packet_sample(sample: Sample) -> PacketSample:
    return PacketSample(*(getattr(sample, name) for name in PacketSample._fields))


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


def _priorities_along(network: Network, path: list[LinkEnd], far: LinkEnd, dscp: int) -> list[int]:
    """Returns a packet's priority on each link of a path. Only a dragonfly's switches change it."""
    if not network.layout.is_dragonfly:
        return [network.settings.dscp_map.priority(dscp)] * len(path)
    probe, priorities = network.probe(path[0], far), []
    probe.dscp = dscp
    for link in path:
        priorities.append(priority_of(probe.dscp))
        if link.peer != far.node:
            network.switches[link.peer].candidates(probe, link.peer_port)
    return priorities


def _sender(queue_pair: QueuePair) -> Sender:
    return Sender(queue_pair.traffic, queue_pair.node, queue_pair.peer_node, queue_pair.number)


def _lost_requests(connection: Connection) -> int:
    """Returns how long a reader asked in vain before the source first heard from it."""
    source, reader = connection.near, connection.requester
    if reader is source:
        return 0
    unheard = source.waits.first_post - reader.waits.first_post if source.sends else reader.waits.resending
    return min(reader.waits.resending, unheard)


def _connections(experiment: PacketExperiment) -> Iterator[ConnectionRecord]:
    connector, background = (
        experiment.cluster.connector,
        {each.name for each in experiment.traffic if each.is_background},
    )
    flow_ended_by: dict[QueuePair, FlowChannel] = {
        max(flow.group.channel.senders, key=lambda sender: (not sender.is_done(), sender.waits.last_ack)): flow
        for flow in experiment.cluster.flows
        if flow.started_at is not None and flow.group.traffic not in background
    }
    for connection in (each for both in connector.connections for each in (both, both.reversed())):
        queue_pair, requester = connection.near, connection.requester
        if not requester.sends or queue_pair.endpoint.issues_reads:
            continue
        path, return_path = connector.paths_taken(connection)
        state = "failed" if requester.destroyed else "done" if requester.is_done() else "unfinished"
        waits, flow, first_post = queue_pair.waits, flow_ended_by.get(requester), requester.waits.first_post
        end = requester.waits.last_ack if state == "done" else max(experiment.end_time, first_post)
        idle = waits.round_trips * connector.idle_round_trip(queue_pair.traffic, path, return_path)
        queued = max(0, waits.round_trip_time - idle) + max(0, waits.unanswered_for(end) * (state != "done"))
        start, ideal = (first_post, None) if flow is None else (flow.started_at or 0, flow.ideal_time)
        times = waits.for_port, waits.paused, waits.rate_limited, waits.resending + _lost_requests(connection), queued
        volume = queue_pair.send_queue.sent, queue_pair.tx_bytes
        priorities = _priorities_along(experiment.network, path, return_path[0], queue_pair.dscp)
        priorities += _priorities_along(experiment.network, return_path, path[0], queue_pair.dscp)
        yield ConnectionRecord(
            _sender(queue_pair), start, end, *volume, ideal, times, state, path, return_path, priorities
        )._replace(
            credit_wait=min(waits.rate_limited, queue_pair.endpoint._credit_wait),
            delivered_bytes=connection.far.receive_queue.received_bytes,
        )
