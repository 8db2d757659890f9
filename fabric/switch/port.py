"""A switch's egress port, with a queue and a marker for each priority.

A packet leaves the buffer when its transmission starts, so one that finds its port free takes no buffer.
One that does not fit its queue is dropped, or trimmed and sent on in the priority of CNPs.
"""

from collections.abc import Callable
from random import Random
from typing import Final, final

from mypy_extensions import i64

from fabric.engine.event_queue import EventQueue
from fabric.link.counters import TrafficCounters
from fabric.link.credits import return_credit
from fabric.link.port import BUFFER_FULL, BY_MARKER, BY_WATCHDOG, Port
from fabric.switch.ingress import Ingress
from protocols.classes import ClassScheduler
from protocols.queueing import DROP, MARK, PASS, TRIM, Queue
from protocols.scheduling import RoundRobin
from protocols.wire.framing import Framing
from protocols.wire.opcodes import ACKNOWLEDGE
from protocols.wire.packet import CE, NOT_ECT, PRIORITIES, Packet
from protocols.wire.telemetry import MAX_HOPS, Stamp, Units, rate_code
from protocols.wire.uet_packet import TRIMMED_DSCP


@final
class SwitchPort(Port):
    def __init__(
        self, event_queue: EventQueue, number: i64, rate: i64, framing: Framing, ingress: Ingress, units: Units
    ) -> None:
        self.ingress: Final = ingress
        self.units = units
        self.rate_code = rate_code(rate)
        self._set_up_queue: Callable[[int, Queue], None] | None = None
        self.trimmable: i64 = 0  # a bit for each DSCP whose packets are trimmed where they would be dropped
        self.tossed: i64 = 0  # a bit for each DSCP whose packets toss a coin for a full queue's last place
        self.coin: Random | None = None
        self.trimmed_dscp: i64 = TRIMMED_DSCP
        super().__init__(event_queue, number, rate, framing)
        self.scheduler = RoundRobin()

    def set_classes(self, classes: ClassScheduler) -> None:
        self.scheduler = self.classes = classes
        self.limited = classes.limited

    def set_up_queues(self, set_up: Callable[[int, Queue], None], skips_marker: bool) -> None:
        """Takes the function that gives a priority's queue its marker and its thresholds."""
        self._set_up_queue, self.skips_marker = set_up, skips_marker
        for priority, queue in self.queues.items():
            set_up(priority, queue)

    def new_queue(self, priority: i64) -> Queue:
        queue = Queue()
        if self._set_up_queue is not None:
            self._set_up_queue(priority, queue)
        return queue

    def enqueue(self, packet: Packet, now: i64) -> None:
        priority = self.dscp_map.priority(packet.dscp)
        paused = self.paused_priorities >> priority & 1
        if not self.pending and now >= self.busy_until and not paused and not self.limited >> priority & 1:
            if self.skips_marker or self._passes_idle_port(packet, self.queue(priority), now):
                self._forward(packet, now)
            return
        if self.discarding >> priority & 1:
            self.drop(packet, BY_WATCHDOG, now)
            return
        queue = self.queue(priority)
        packet.arrival = now
        if queue.bytes > queue.threshold and not self._passes_enqueue(packet, queue, now):
            return
        is_full = self._is_full(queue, packet) and not self._pushes_out_last(queue, packet, now)
        if is_full or not self.ingress.admit(packet, now):
            self._overflow(packet, now)
            return
        queue.push(packet)
        if queue.bytes > queue.peak_bytes:
            queue.peak_bytes = queue.bytes
        self.backlog |= 1 << priority
        self.queue_bytes += packet.frame_bytes
        if self.queue_bytes > self.peak_queue_bytes:
            self.peak_queue_bytes = self.queue_bytes
        if not paused:
            self.wake(now)

    def _is_full(self, queue: Queue, packet: Packet) -> bool:
        if queue.bytes + packet.frame_bytes > queue.limit:
            return True
        return queue.alpha > 0 and float(queue.bytes) >= queue.alpha * float(self.ingress.buffer.free)

    def _pushes_out_last(self, queue: Queue, packet: Packet, now: i64) -> bool:
        """Tosses a coin between a packet that does not fit and the last in the queue, and returns whether it won.

        Otherwise senders that run in step would lose in the same order every time.
        """
        coin = self.coin
        if coin is None or not queue.count:
            return False
        last = queue.at(queue.count - 1)
        if not self.tossed >> packet.dscp & self.tossed >> last.dscp & 1:
            return False
        if queue.bytes - last.frame_bytes + packet.frame_bytes > queue.limit or coin.random() < 0.5:
            return False
        queue.pop_last()
        self.queue_bytes -= last.frame_bytes
        if not queue.count:
            self.backlog &= ~(1 << self.dscp_map.priority(last.dscp))
        self.ingress.release(last.ingress_key, last.frame_bytes, now)
        self._overflow(last, now)
        return True

    def _overflow(self, packet: Packet, now: i64) -> None:
        if not (packet.payload_bytes and self.trimmable >> packet.dscp & 1):
            self.drop(packet, BUFFER_FULL, now)
            return
        self._trim(packet)
        packet.dscp = self.trimmed_dscp
        packet.ingress_key += self.dscp_map.priority(packet.dscp) - packet.ingress_key % PRIORITIES
        self.enqueue(packet, now)

    def _trim(self, packet: Packet) -> None:
        self.framing.trim(packet)
        self.trims += 1
        self._counters_of(packet).trims += 1

    def _counters_of(self, packet: Packet) -> TrafficCounters:
        return self.counters(self.dscp_map.priority(packet.dscp))

    def send_next(self, now: i64) -> None:
        ready, classes = self.backlog & ~self.paused_priorities, self.classes
        if classes is not None and ready & self.limited:
            ready = classes.within_limits(ready, now)
            if not ready:
                self.schedule(classes.next_allowed)
        if not ready:
            return
        packet = self.dequeue(ready)
        ingress_key, size = packet.ingress_key, packet.frame_bytes
        self.queue_bytes -= size
        queue = self.latest_queue
        if queue.bytes <= queue.threshold or self._passes_dequeue(packet, queue, now):
            if classes is not None:
                classes.charge(self.last_served, packet.frame_bytes + self.framing.gap, now)
            self._forward(packet, now)
        self.ingress.release(ingress_key, size, now)
        if self.backlog & ~self.paused_priorities:
            self.schedule(now if now > self.busy_until else self.busy_until)

    def _passes_idle_port(self, packet: Packet, queue: Queue, now: i64) -> bool:
        return self._passes_enqueue(packet, queue, now) and self._passes_dequeue(packet, queue, now)

    def _passes_enqueue(self, packet: Packet, queue: Queue, now: i64) -> bool:
        packet.arrival, queue.rate, queue.waited = now, self.rate, 0
        marker = queue.marker
        return marker is None or self._apply(marker.on_enqueue(now, packet, queue), packet, now)

    def _passes_dequeue(self, packet: Packet, queue: Queue, now: i64) -> bool:
        queue.rate, queue.waited = self.rate, now - packet.arrival
        marker = queue.marker
        return marker is None or self._apply(marker.on_dequeue(now, packet, queue), packet, now)

    def _apply(self, action: i64, packet: Packet, now: i64) -> bool:
        """Carries out a marker's action, and returns whether the packet goes on."""
        if action == PASS:
            return True
        if action == MARK and packet.ecn != NOT_ECT and packet.ecn != CE:
            packet.ecn = CE
            self.ecn_marks += 1
            self._counters_of(packet).marks += 1
        elif action == TRIM and packet.payload_bytes:
            self._trim(packet)
        elif action == DROP:
            self.drop(packet, BY_MARKER, now)
        return action != DROP

    def _forward(self, packet: Packet, now: i64) -> None:
        if packet.telemetry is not None and packet.opcode != ACKNOWLEDGE:
            self._stamp(packet.telemetry, now)
        self.transmit(packet, now)

    def _stamp(self, stamps: list[Stamp], now: i64) -> None:
        if len(stamps) < MAX_HOPS:
            stamps.append(self.units.stamp(now, self.wire_bytes(), self.queue_bytes, self.rate_code))

    def drop(self, packet: Packet, reason: str, now: i64) -> None:
        self.count_drop(reason)
        self._counters_of(packet).drops += 1
        return_credit(self.ingress.credits, packet, now)

    def flush(self, priority: i64, now: i64) -> None:
        """Drops every packet of one priority, for the watchdog."""
        queue = self.queue(priority)
        self.backlog &= ~(1 << priority)
        self.queue_bytes -= queue.bytes
        while queue.count:
            packet = queue.pop()
            self.ingress.release(packet.ingress_key, packet.frame_bytes, now)
            self.drop(packet, BY_WATCHDOG, now)
