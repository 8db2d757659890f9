"""Makes the records of the packet engine's connections. Those of flows that end early in a long run are kept packed."""

import marshal
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, overload

from experiments.results.record import ConnectionRecord, Sender
from fabric.network.cluster import PacketCluster
from fabric.network.connections import Connection
from fabric.network.flow_channel import FlowChannel
from fabric.network.network import Network
from fabric.nic.queue_pair import QueuePair
from protocols.wire.packet import priority_of
from topologies.layout import Layout, LinkEnd

_NONE = -1
_BATCH_SHIFT = 32  # a packed record's place is its batch's number, and below that its own number in the batch


def sender_of(queue_pair: QueuePair) -> Sender:
    return Sender(queue_pair.traffic, queue_pair.node, queue_pair.peer_node, queue_pair.number)


class ConnectionRecorder:
    def __init__(self, cluster: PacketCluster, background: Callable[[], set[str]]) -> None:
        self._cluster = cluster
        self._background = background  # gives the names of the traffic entries that repeat
        self._batches: list[bytes] = []
        self._places = array("q")  # of the packed records, by the order in which the connections were opened
        cluster.on_release = self._pack

    def _pack(self, flows: list[FlowChannel]) -> None:
        self._places.extend([_NONE] * (self._cluster.connector.opened - len(self._places)))
        connections = [connection for flow in flows for connection in flow.group.connections]
        rows: list[tuple[object, ...]] = []
        for order, record in self._records(connections, flows, 0):
            self._places[order] = len(self._batches) << _BATCH_SHIFT | len(rows)
            rows.append(_as_row(record))
        self._batches.append(zlib.compress(marshal.dumps(rows), level=1))

    def finish(self, end_time: int) -> Sequence[ConnectionRecord]:
        """Returns the records of all the connections so far, in the order in which they were opened."""
        connector = self._cluster.connector
        still_open = sorted(self._records(connector.connections, self._cluster.flows, end_time), key=lambda x: x[0])
        if not self._batches:
            return [record for _, record in still_open]
        places, taken = array("q"), 0
        for order in range(connector.opened):
            if order < len(self._places) and self._places[order] != _NONE:
                places.append(self._places[order])
            while taken < len(still_open) and still_open[taken][0] == order:
                places.append(~taken)
                taken += 1
        return _PartlyPacked(self._cluster.layout, [record for _, record in still_open], self._batches, places)

    def _records(
        self, connections: Iterable[Connection], flows: Iterable[FlowChannel], end_time: int
    ) -> Iterator[tuple[int, ConnectionRecord]]:
        background = self._background()
        flow_ended_by: dict[QueuePair, FlowChannel] = {
            max(flow.group.channel.senders, key=lambda sender: (not sender.is_done(), sender.waits.last_ack)): flow
            for flow in flows
            if flow.started_at is not None and flow.group.traffic not in background
        }
        for both in connections:
            for connection in (both, both.reversed()) if both.far.sends else (both,):
                requester = connection.requester
                if requester.sends and not connection.near.endpoint.issues_reads:
                    yield both.order, self._record(connection, flow_ended_by.get(requester), end_time)

    def _record(self, connection: Connection, flow: FlowChannel | None, end_time: int) -> ConnectionRecord:
        connector, queue_pair, requester = self._cluster.connector, connection.near, connection.requester
        path, return_path = connector.paths_taken(connection)
        state = "failed" if requester.destroyed else "done" if requester.is_done() else "unfinished"
        waits, first_post = queue_pair.waits, requester.waits.first_post
        end = requester.waits.last_ack if state == "done" else max(end_time, first_post)
        idle = waits.round_trips * connector.idle_round_trip(queue_pair.traffic, path, return_path)
        queued = max(0, waits.round_trip_time - idle) + max(0, waits.unanswered_for(end) * (state != "done"))
        start, ideal = (first_post, None) if flow is None else (flow.started_at or 0, flow.ideal_time)
        times = waits.for_port, waits.paused, waits.rate_limited, waits.resending + _lost_requests(connection), queued
        return ConnectionRecord(
            sender_of(queue_pair), start, end, queue_pair.send_queue.sent, queue_pair.tx_bytes, ideal, times, state,
            path, return_path, _priorities_along(connector.network, path, return_path, queue_pair.dscp), (),
            min(waits.rate_limited, queue_pair.endpoint._credit_wait), connection.far.receive_queue.received_bytes,
        )  # fmt: skip


def _priorities_along(network: Network, path: list[LinkEnd], return_path: list[LinkEnd], dscp: int) -> list[int]:
    """Returns a packet's priority on each link out and back. Only a dragonfly's switches change it."""
    if not network.layout.is_dragonfly:
        return [network.settings.dscp_map.priority(dscp)] * (len(path) + len(return_path))
    priorities = []
    for links, far in ((path, return_path[0]), (return_path, path[0])):
        probe = network.probe(links[0], far)
        probe.dscp = dscp
        for link in links:
            priorities.append(priority_of(probe.dscp))
            if link.peer != far.node:
                network.switches[link.peer].candidates(probe, link.peer_port)
    return priorities


def _lost_requests(connection: Connection) -> int:
    """Returns how long a reader asked in vain before the source first heard from it."""
    source, reader = connection.near, connection.requester
    if reader is source:
        return 0
    unheard = source.waits.first_post - reader.waits.first_post if source.sends else reader.waits.resending
    return min(reader.waits.resending, unheard)


def _as_row(record: ConnectionRecord) -> tuple[object, ...]:
    """Returns the record of a connection that is done, with only the port's number for each link."""
    ports = [[link.port for link in links] for links in (record.path, record.return_path)]
    times = record.start, record.end - record.start, record.ideal, record.waits, record.credit_wait
    volume = record.packets, record.tx_bytes, record.delivered_bytes
    return *record.sender, *times, *volume, *ports, record.priorities


class _PartlyPacked(Sequence[ConnectionRecord]):
    """Records that are unpacked as they are read. Each of `places` is a packed record's, or an inverted index."""

    def __init__(
        self, layout: Layout, unpacked: list[ConnectionRecord], batches: list[bytes], places: Sequence[int]
    ) -> None:
        self._ends, self._unpacked, self._places = layout.ends, unpacked, places
        self._rows: Callable[[int], Any] = lru_cache(16)(lambda batch: marshal.loads(zlib.decompress(batches[batch])))

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[ConnectionRecord]:
        return map(self._at, self._places)

    @overload
    def __getitem__(self, index: int) -> ConnectionRecord: ...
    @overload
    def __getitem__(self, index: slice) -> list[ConnectionRecord]: ...
    def __getitem__(self, index: int | slice) -> ConnectionRecord | list[ConnectionRecord]:
        return list(map(self._at, self._places[index])) if isinstance(index, slice) else self._at(self._places[index])

    def _at(self, place: int) -> ConnectionRecord:
        if place < 0:
            return self._unpacked[~place]
        fields = self._rows(place >> _BATCH_SHIFT)[place % (1 << _BATCH_SHIFT)]
        sender, (start, life, ideal, waits, credit_wait) = Sender(*fields[:4]), fields[4:9]
        packets, tx_bytes, delivered, out, back, priorities = fields[9:]
        paths = self._path(sender.src, out), self._path(sender.dst, back)
        return ConnectionRecord(
            sender, start, start + life, packets, tx_bytes, ideal, waits, "done", *paths, priorities, (),
            credit_wait, delivered,
        )  # fmt: skip

    def _path(self, node: str, ports: list[int]) -> list[LinkEnd]:
        path = []
        for port in ports:
            path.append(self._ends[node][port])
            node = path[-1].peer
        return path
