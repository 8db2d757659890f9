"""A NIC's egress: CNPs first, then ACKs, then one packet from each queue pair in turn.

It holds no data packets. It asks a queue pair for one when the wire is free. With classes of service, it picks a
priority first, and then that priority's next queue pair.
"""

from typing import Any, Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from fabric.engine.event_queue import EventQueue
from fabric.link.port import Port
from protocols.classes import ClassScheduler
from protocols.units import NEVER
from protocols.wire.framing import Framing
from protocols.wire.packet import PRIORITIES, Packet


class Source:
    """Something that a port takes data packets from, such as a queue pair."""

    def __init__(self, priority: i64) -> None:
        self.ready_at: i64 = NEVER  # when it may send its next packet
        self.priority = priority
        self.in_rotation = False

    def next_packet(self, now: i64) -> Packet:
        raise NotImplementedError


@final
class Rotation:
    """Sources that take turns."""

    def __init__(self) -> None:
        self.sources = vec[Source]()
        self.turn: i64 = 0
        self.earliest: i64 = NEVER  # when one will be ready, if `next_ready` found none

    def next_ready(self, paused: i64, now: i64) -> Source | None:
        self.earliest = NEVER
        to_ask = len(self.sources)
        while to_ask:
            to_ask -= 1
            if self.turn >= len(self.sources):
                self.turn = 0
            source = self.sources[self.turn]
            ready_at = source.ready_at
            if ready_at == NEVER:
                source.in_rotation = False
                self.sources, _ = pop(self.sources, self.turn)
                continue
            self.turn += 1
            if paused >> source.priority & 1:
                continue
            if ready_at <= now:
                return source
            if ready_at < self.earliest:
                self.earliest = ready_at
        return None


class NicPort(Port):
    def __init__(
        self, event_queue: EventQueue, number: i64, rate: i64, framing: Framing, address: i64, pauses_replies: bool
    ) -> None:
        self.address = address
        self.pauses_replies = pauses_replies
        self.rotation: Final = Rotation()
        self.rotations: list[Rotation] = []  # in its place, with classes of service
        self.waiting: i64 = 0  # a bit for each of those that may have sources
        self.shared: dict[str, Any] = {}  # the state that the endpoints on this port have in common
        super().__init__(event_queue, number, rate, framing)

    def set_classes(self, classes: ClassScheduler) -> None:
        self.classes, self.rotations = classes, [Rotation() for _ in range(PRIORITIES)]

    @final
    def rotation_of(self, source: Source) -> Rotation:
        return self.rotation if self.classes is None else self.rotations[source.priority]

    @final
    def queue_reply(self, packet: Packet) -> None:
        priority = self.dscp_map.priority(packet.dscp)
        self.queue(priority).push(packet)
        self.backlog |= 1 << priority

    def send_reply(self, packet: Packet, now: i64) -> None:
        """Sends a reply at once if nothing holds it up, and otherwise queues it."""
        is_paused = self.pauses_replies and self.paused_priorities != 0
        if now < self.busy_until or self.backlog or is_paused or self.control_frame is not None:
            self.queue_reply(packet)
            self.fire(now)
        else:
            self._send(packet, now)

    def offer(self, source: Source, now: i64) -> None:
        """Tells the port that `source` may have a packet, or have one sooner."""
        ready_at = source.ready_at
        if ready_at == NEVER:
            return
        if not source.in_rotation:
            source.in_rotation = True
            rotation = self.rotation_of(source)
            rotation.sources = append(rotation.sources, source)
            if self.classes is not None:
                self.waiting |= 1 << source.priority
        self.wake(ready_at if ready_at > now else now)

    def send_next(self, now: i64) -> None:
        ready = self.backlog & ~self.paused_priorities if self.pauses_replies else self.backlog
        classes = self.classes
        if ready:
            packet: Packet | None = self.dequeue(ready)
        else:
            packet = self._next_data(now) if classes is None else self._next_by_class(classes, now)
        if packet is not None:
            self._send(packet, now)

    @final
    def _send(self, packet: Packet, now: i64) -> None:
        self.transmit(packet, now)
        if self.backlog or self.waiting or len(self.rotation.sources):
            self.schedule(self.busy_until)

    def _next_data(self, now: i64) -> Packet | None:
        source = self.rotation.next_ready(self.paused_priorities, now)
        if source is not None:
            return source.next_packet(now)
        if self.rotation.earliest != NEVER:
            self.schedule(self.rotation.earliest)
        return None

    def _next_by_class(self, classes: ClassScheduler, now: i64) -> Packet | None:
        candidates = classes.within_limits(self.waiting & ~self.paused_priorities, now)
        earliest = classes.next_allowed
        while candidates:
            priority = classes.choose(candidates, self.queues)
            rotation = self.rotations[priority]
            source = rotation.next_ready(0, now)
            if source is not None:
                packet = source.next_packet(now)
                classes.charge(priority, packet.frame_bytes + self.framing.gap, now)
                return packet
            candidates &= ~(1 << priority)
            earliest = min(earliest, rotation.earliest)
            if not len(rotation.sources):
                self.waiting &= ~(1 << priority)
        if earliest != NEVER:
            self.schedule(earliest)
        return None
