"""The connections from one host to another, and what happens when one of them fails.

A connection has failed when its transport gives up, or when routing has converged and left it no path. It cannot
move to another port. Its two ends agree, out of band, which messages arrived, and the others are posted again
whole on a working connection. So each message is delivered exactly once.
"""

from collections.abc import Callable, Sequence

from fabric.cluster.base_network import Ports
from fabric.cluster.cluster import Path, pinned_links
from fabric.network.connections import Connection, Connector, Numbers
from fabric.nic.queue_pair import QueuePair
from fabric.server.channel import OnMessage, QueuePairChannel
from protocols.wire.message import Message


class ConnectionGroup:
    reads = False

    def __init__(
        self,
        connector: Connector,
        traffic: str,
        src: str,
        dst: str,
        dscp: int,
        on_message: OnMessage | None = None,
        keep_data: bool = False,
        size: int | None = None,
        path: Path = (),
        queue_pairs: int | None = None,
        reserved: Sequence[tuple[Ports, Numbers | None]] = (),
    ) -> None:
        self.connector = connector
        self.network = connector.network
        self.traffic, self.src, self.dst, self.dscp, self.size = traffic, src, dst, dscp, size
        self._on_message, self._keep_data = on_message, keep_data
        self.settings = self.network.settings.for_traffic(traffic)
        if not reserved:  # a flow is reserved only if the routes will never change
            self.network.after_convergence.append(self._follow_routes)
        if path:
            reserved = [((path[0], self.network.layout.far_end(path[-1])), None)]
        elif not reserved:
            reserved = [
                (ports, None) for ports in self.network.take_ports(src, dst, queue_pairs or self.settings.nic.qps)
            ]
        pinned = pinned_links(path) if path else ()
        self.connections = [
            connector.join(traffic, *ports, dscp, size, pinned, self.reads, numbers) for ports, numbers in reserved
        ]
        self.channel = QueuePairChannel([connection.requester for connection in self.connections])
        self._lost: list[Ports] = []
        self._closed = False
        self.on_new_paths: Callable[[], None] | None = None
        for connection in self.connections:
            self._attach(connection)

    def is_over(self) -> bool:
        """Returns whether it is closed, and nothing will happen to any of the connections that it ever had."""
        return (
            self._closed and not self._lost and all(each.near.closed and each.is_quiet() for each in self.connections)
        )

    def close(self) -> None:
        self._closed = True
        for connection in self.connections:
            connection.requester.close()

    def close_at(self, now: int) -> None:
        """Closes it from an event of the host that posts its messages."""
        self.close()

    def listen(self, on_message: OnMessage) -> None:
        self._on_message = on_message
        for connection in self.connections:
            self._attach(connection)

    def _attach(self, connection: Connection) -> None:
        connection.requester.on_failure = self._on_failure
        if self._on_message is not None:
            connection.far.listen(self._on_message, self._keep_data)

    def _open(self, ports: Ports) -> None:
        connection = self.connector.join(self.traffic, *ports, self.dscp, self.size, reads=self.reads)
        self._attach(connection)
        self.connections.append(connection)
        self.channel.senders.append(connection.requester)

    def _on_failure(self, sender: QueuePair, problem: str, time: int) -> None:
        def recover(now: int) -> None:
            for connection in [each for each in self.connections if each.requester is sender and not sender.closed]:
                if not (self._migrate(connection, now) or self._fail_over([connection], now)):
                    self._give_up(connection, problem, time)
                elif self.on_new_paths is not None:
                    self.on_new_paths()

        self.network.clock.schedule_global(time, recover)

    def _give_up(self, connection: Connection, problem: str, time: int) -> None:
        connection.requester.give_up(problem, time)

    def _migrate(self, connection: Connection, now: int) -> bool:
        """Moves a connection to InfiniBand's alternate path, with its sequence numbers. Returns whether it could."""
        settings, near = self.network.settings, connection.near
        if not (settings.layer.has_subnet_manager and settings.routes_by_destination) or near.src_port:
            return False
        if not connection.requester.try_again(now):
            return False
        self.connector.note_paths(connection)
        near.src_port = connection.far.src_port = 1
        self.network.record(now, "migration", f"{self.src} {self.dst}", f'"{self.traffic}" takes its alternate path')
        return True

    def _follow_routes(self, now: int) -> None:
        if self._closed:
            return
        for ports in [ports for ports in self._lost if self.network.joins(*ports)]:
            self._lost.remove(ports)
            self._open(ports)
        if cut_off := [each for each in self.connections if not self.network.joins(*each.ports)]:
            # With no other path they go on trying, since the link may come back.
            self._fail_over(cut_off, now)
        if self.on_new_paths is not None:
            self.on_new_paths()

    def _fail_over(self, failed: list[Connection], now: int) -> bool:
        if len(failed) == len(self.connections):
            tried = [*self._lost, *(connection.ports for connection in self.connections)]
            if (spare := self.network.spare_ports(self.src, self.dst, tried)) is None:
                return False
            self._open(spare)
        for connection in failed:
            self.connections.remove(connection)
            self.channel.senders.remove(connection.requester)
            self._lost.append(connection.ports)
        unfinished = [message for connection in failed for message in self._take_down(connection, now)]
        for message in unfinished:
            self.channel.post(message, now)
        self.network.record(
            now,
            "failover",
            f"{self.src} {self.dst}",
            f'"{self.traffic}" loses {len(failed)} of its queue pairs, and posts {len(unfinished)} messages again',
        )
        return True

    def _destroy(self, connection: Connection) -> None:
        """Destroys both ends, and counts what was sent in vain."""
        send_queue, receive_queue = connection.near.send_queue, connection.far.receive_queue
        connection.near.destroy()
        connection.far.destroy()
        in_flight = send_queue.sent - receive_queue.accepted
        send_queue.retransmits += in_flight + receive_queue.forget_partial_message(send_queue.mtu)

    def _take_down(self, connection: Connection, now: int) -> list[Message]:
        """Completes the messages whose ACKs alone were lost, and returns the rest."""
        self._destroy(connection)
        send_queue, received = connection.near.send_queue, connection.far.receive_queue.accepted
        known_at = now + self.connector.ack_time(
            self.traffic, connection.return_path
        )  # the answer is no faster than an ACK
        unfinished = []
        for message in send_queue.take_all():
            if message.end_packet > received:
                unfinished.append(message)
            elif message.on_acknowledged is not None:
                connection.near.port.event_queue.call_at(known_at, message.on_acknowledged)
        return unfinished
