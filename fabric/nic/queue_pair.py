"""A queue pair joins one endpoint of a transport to a NIC port, the clock, and the application's messages."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Final, final

from mypy_extensions import i64

from fabric.engine.clock import Clock
from fabric.engine.event_queue import Timer
from fabric.nic.port import NicPort, Source
from fabric.nic.waits import Waits
from protocols.transport import Endpoint, NicAccess
from protocols.units import NEVER
from protocols.wire.flow_hash import murmur3
from protocols.wire.message import Message
from protocols.wire.opcodes import ACKNOWLEDGE, CNP
from protocols.wire.packet import ECT0, Packet
from protocols.work_queues import ReceiveQueue


@final
class QueuePair(Source):
    def __init__(
        self, traffic: str, node: str, number: i64, port: NicPort, dscp: i64, clock: Clock, endpoint: Endpoint
    ) -> None:
        super().__init__(port.dscp_map.priority(dscp))
        self.endpoint: Final = endpoint
        self.send_queue: Final = endpoint.send_queue
        self.receive_queue: Final = endpoint.receive_queue
        self.port: Final = port
        self.dscp = dscp
        self.address = port.address
        self.peer_address: i64 = 0
        self.peer_number: i64 = 0
        self.src_port: i64 = 0
        self.header_bytes: i64 = endpoint.header_bytes
        self.reads_trimmed = bool(endpoint.reads_trimmed)
        self.builds_frames = bool(endpoint.builds_frames)
        self.sends = False  # whether it has been given a message
        self.receives = False  # whether it has been sent data
        self.closed = False
        self.destroyed = False
        self._started = False
        self._delivering = False
        self._acked: i64 = 0
        self.tx_bytes: i64 = 0  # data frames on the wire, with their gaps
        self.frames_sent: i64 = 0  # with the replies that wait to leave
        self.frames_received: i64 = 0
        self.waits: Final = Waits()
        self.traffic = traffic
        self.node = node
        self.peer_node = ""
        self._peer_queue: ReceiveQueue | None = None  # is kept only to check a user's transport
        self.number = number
        self.clock = clock
        self.on_message: Callable[[Message, int], None] | None = None
        self.on_failure: Callable[[QueuePair, str, int], None] | None = None  # without it, a failure ends the run
        self.cnps_sent: i64 = 0
        self.cnps_received: i64 = 0
        self._timers: dict[str, Timer] = {}

    def connect(self, peer: QueuePair, src_port: i64, seed: i64 = 0) -> None:
        """Learns what real hosts tell each other out of band."""
        self.peer_node = peer.node
        self.peer_address = peer.port.address
        self.peer_number = peer.number
        self.src_port = src_port
        self._peer_queue = peer.receive_queue if self.endpoint.from_user else None
        if self.builds_frames:
            self.endpoint._nic = _Access(self, murmur3(seed & 0xFFFFFFFF, seed >> 32, self.address, self.number))

    def listen(self, on_message: Callable[[Message, int], None], keep_data: bool) -> None:
        self.on_message = on_message
        self.receive_queue.keeps_data = keep_data

    def is_done(self) -> bool:
        """Returns whether all that was posted has been acknowledged."""
        return self.send_queue.acked == self.send_queue.posted

    def has_pending_timer(self) -> bool:
        return any(timer.pending for timer in self._timers.values())

    def prefetch(self) -> i64:
        """Reads the cache lines that its next packet will need."""
        own = self.endpoint._prefetch()
        return own + self.waits.limited_until + self.waits.last_progress if self.sends else own

    def post(self, message: Message, now: i64) -> None:
        if self.send_queue.sent == self.send_queue.posted:
            self.waits.on_first_data(now, self.port.priority_paused_time(self.priority, now))
        self.send_queue.post(message)
        if not self.closed:
            self.sends = True
            self._before_hook(now).on_post(now, message)
            self._after_hook(now, True)

    def next_packet(self, now: i64) -> Packet:
        port, retransmits = self.port, self.send_queue.retransmits
        packet = self._frame(self._before_hook(now).next_packet(now))
        packet.ecn = ECT0
        self.tx_bytes += packet.frame_bytes + port.framing.gap
        self.frames_sent += 1
        duration, paused = port.time_of(packet.frame_bytes), port.priority_paused_time(self.priority, now)
        if self.send_queue.retransmits > retransmits:
            if self.endpoint._resends_in_turn:
                self.waits.count_wait(now, self.ready_at, paused)
            self.waits.on_resend(now, duration, paused)
        else:
            self.waits.on_send(now, duration, self.ready_at, paused)
            if packet.ack_request:
                self.waits.start_timing(now, self.send_queue.sent)
        self._after_hook(now, False)
        return packet

    def receive(self, packet: Packet, now: i64) -> None:
        self.frames_received += 1
        if packet.opcode < ACKNOWLEDGE:
            self.receives = True
        elif packet.opcode == CNP:
            self.cnps_received += 1
        self._before_hook(now).on_packet(now, packet)
        self._after_hook(now, True)

    def _on_timer(self, name: str, now: int) -> None:
        self._before_hook(now).on_timer(now, name)
        self._after_hook(now, True)

    def _before_hook(self, now: i64) -> Endpoint:
        endpoint = self.endpoint
        endpoint._now = now
        if not self._started:
            self._started = True
            endpoint.start(now)
        return endpoint

    def _after_hook(self, now: i64, wakes_port: bool) -> None:
        """Carries out what the endpoint has asked for. A port that is sending the endpoint's packet needs no waking."""
        failed = self.endpoint._has_requests and self._serve_requests(now)
        was_ready_at = self.ready_at
        if self.sends:
            if was_ready_at > now:
                self.waits.limited_until = now
            self.ready_at = i64(NEVER) if self.closed else self.endpoint.ready_at()
        if self.endpoint._first_reply is not None:
            self._send_replies(now, wakes_port)
        if self.sends:
            if wakes_port and not failed and (self.ready_at < was_ready_at or not self.in_rotation):
                self.port.offer(self, now)
            if self.send_queue.acked != self._acked:
                self._complete_sends(now)
        if self.receives and self.receive_queue.completed and not self._delivering:
            self._deliver(now)

    def _deliver(self, now: i64) -> None:
        # A listener may post here, and must not be handed the next message before it is done with this one.
        self._delivering = True
        while self.receive_queue.completed:
            received = self.receive_queue.completed.pop(0)
            if self.on_message is not None:
                self.on_message(received, now)
        self._delivering = False

    def _complete_sends(self, now: i64) -> None:
        self._acked = self.send_queue.acked
        if self._peer_queue is not None and self._peer_queue.accepted < self._acked:
            name, accepted = type(self.endpoint).__name__, self._peer_queue.accepted
            self.give_up(f"lost data: {name} acknowledged {self._acked} packets, and had accepted only {accepted}", now)
            return
        self.waits.on_ack(now, self._acked)
        while (message := self.send_queue.pop_acknowledged()) is not None:
            if message.on_acknowledged is not None:
                message.on_acknowledged(now)

    def _serve_requests(self, now: i64) -> bool:
        """Sets the endpoint's timers, and returns whether it has failed."""
        endpoint = self.endpoint
        for name, time in endpoint._timers:
            if name not in self._timers:
                self._timers[name] = Timer(self.port.event_queue, partial(self._on_timer, name))
            if not self.closed:
                self._timers[name].schedule(time)
        endpoint._timers.clear()
        failure, endpoint._failure, endpoint._has_requests = endpoint._failure, None, False
        if failure is not None and failure[1] and self.on_failure is not None:
            self.on_failure(self, failure[0], now)
        elif failure is not None:
            self.give_up(failure[0], now)
        return failure is not None

    def _send_replies(self, now: i64, wakes_port: bool) -> None:
        while (reply := self.endpoint._first_reply) is not None:
            self.endpoint._first_reply, reply.next = reply.next, None
            self.frames_sent += 1
            if reply.arrival > now:
                self._send_later(reply)
            elif wakes_port:
                self._send_reply(reply, now)
            else:
                self.port.queue_reply(self._frame_reply(reply))

    def _send_later(self, reply: Packet) -> None:
        self.port.event_queue.call_at(reply.arrival, partial(self._send_reply, reply))

    def _send_reply(self, packet: Packet, now: i64) -> None:
        self.port.send_reply(self._frame_reply(packet), now)

    def _frame_reply(self, packet: Packet) -> Packet:
        if packet.opcode == CNP:
            self.cnps_sent += 1
        return self._frame(packet)

    def _frame(self, packet: Packet) -> Packet:
        packet.src = self.address
        packet.dst = self.peer_address
        packet.dest_qp = self.peer_number
        if self.builds_frames:
            return packet
        packet.src_port = self.src_port
        if packet.opcode != CNP:
            packet.dscp = self.dscp
            if self.header_bytes:
                packet.header = packet.header.ljust(self.header_bytes, b"\0")
        packet.frame_bytes = self.port.framing.size_of(packet)
        return packet

    def give_up(self, problem: str, now: i64) -> None:
        self.close()
        self.clock.fail(now, f"{self.describe()} {problem}", self.traffic)

    def describe(self) -> str:
        """Names its traffic and its flow, in the direction of the data."""
        src, dst = (self.peer_node, self.node) if self.endpoint.issues_reads else (self.node, self.peer_node)
        return f'traffic "{self.traffic}": the flow {src} -> {dst}'

    def try_again(self, now: i64) -> bool:
        """Lets a queue pair that has failed go on, and returns whether its transport can."""
        goes_on = self.endpoint._try_again()
        self._after_hook(now, goes_on)
        return goes_on

    def close(self) -> None:
        """Stops its data and its timers. It still answers what arrives."""
        self.closed = True
        self.ready_at = NEVER
        self.endpoint._controller._running = False
        for timer in self._timers.values():
            timer.cancel()

    def destroy(self) -> None:
        """Closes it, and makes the NIC drop whatever still arrives for it."""
        self.close()
        self.destroyed = True
        self.address = -1


@final
class _Access(NicAccess):
    def __init__(self, queue_pair: QueuePair, seed: i64) -> None:
        super().__init__(queue_pair.number, queue_pair.dscp, queue_pair.src_port, seed)
        self._queue_pair = queue_pair

    def senders(self) -> i64:
        return len(self._queue_pair.port.rotation_of(self._queue_pair).sources)

    def call_at(self, time: int, action: Callable[[int], None]) -> None:
        self._queue_pair.port.event_queue.call_at(time, action)

    def collect(self, now: int) -> None:
        if not self._queue_pair.destroyed:
            self._queue_pair._send_replies(now, True)
