"""The order in which HPCC's ns-3 simulator runs the events of one instant, at both ends of a host's link.

ns-3 runs the events of one instant in the order that they were scheduled. The frame that was sent first thus arrives
first. Of two that were sent together, it is the one whose sending was scheduled first: at the start of the frame before
it, with the ACK that opened its window, or with the NIC's wake-up for its pacing time. `Ns3Port` keeps that wake-up
as QbbNetDevice does (DequeueAndTransmit and UpdateNextAvail), to know when it was set.
"""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from fabric.engine.event_queue import TIMER, Event, EventQueue, Timer
from fabric.link.port import Port
from fabric.link.wire import Carrier, Wire
from fabric.nic.port import NicPort, Source
from fabric.nic.queue_pair import QueuePair
from protocols.rc.endpoint import ReliableConnection
from protocols.units import NEVER
from protocols.wire.framing import Framing
from protocols.wire.packet import Packet

# When an event was scheduled, when the event that did so was scheduled, and one step further. The least runs first.
Rank = tuple[i64, i64, i64]


@final
class Ns3Port(NicPort):
    def __init__(
        self, event_queue: EventQueue, number: i64, rate: i64, framing: Framing, address: i64, pauses_replies: bool
    ) -> None:
        # For each frame on the wire: when it arrives, when it was sent, and the rank of the event that sent it.
        self.in_flight: list[tuple[int, int, Rank]] = []
        self._received_at: i64 = -1
        self._received_sent_at: i64 = 0
        self._ends_at: i64 = -1
        self._end_rank: Rank = (0, 0, 0)
        self._senders: list[ReliableConnection] = []
        self._wake_up_rank: Rank = (0, 0, 0)
        self._wake_up = Timer(event_queue, lambda now: None)
        super().__init__(event_queue, number, rate, framing, address, pauses_replies)
        self._wake_up.action = self._on_wake_up

    def offer(self, source: Source, now: i64) -> None:
        if not source.in_rotation and isinstance(source, QueuePair):
            endpoint = source.endpoint
            if isinstance(endpoint, ReliableConnection) and endpoint not in self._senders:
                self._senders.append(endpoint)
        super().offer(source, now)

    def send_next(self, now: i64) -> None:
        super().send_next(now)
        self.set_wake_up(now)

    def send_reply(self, packet: Packet, now: i64) -> None:
        self.queue_reply(packet)
        self.fire(now)

    def before_arrival(self, sent_at: i64, now: i64) -> None:
        """Runs a wake-up that is due now and was set before the arriving frame was sent, and notes that frame."""
        if self._wake_up.pending and self._wake_up.time == now and self._wake_up_rank[0] < sent_at:
            self._wake_up.cancel()
            self.fire(now)
        self._received_at, self._received_sent_at = now, sent_at

    def _rank_of_new_event(self, now: i64) -> Rank:
        rank = self._current_rank(now)
        return now, rank[0], rank[1]

    def _current_rank(self, now: i64) -> Rank:
        """Returns the rank of the first event of this instant that finds the port free."""
        if now == self._ends_at:
            return self._end_rank
        if now == self._received_at:
            return self._received_sent_at, 0, 0
        return self._wake_up_rank if self._wake_up.time == now else (now, i64(0), i64(0))

    def _on_wake_up(self, now: int) -> None:
        self.set_wake_up(now)

    def set_wake_up(self, now: i64) -> None:
        """Sets the wake-up for the earliest pacing time, even that of a sender whose window is full."""
        if now < self.busy_until:
            return
        due: i64 = NEVER
        for index in range(len(self._senders) - 1, -1, -1):
            sender = self._senders[index]
            if sender.requester.current is None:
                self._senders.pop(index)
            else:
                due = min(due, sender._pacer.due)
        if now < due < (self._wake_up.time if self._wake_up.pending else i64(NEVER)):
            self._wake_up_rank = self._rank_of_new_event(now)
            self._wake_up.schedule(due)

    def emit(self, packet: Packet, now: i64) -> None:
        super().emit(packet, now)
        self.in_flight.append((packet.arrival, now, self._current_rank(now)))
        self._end_rank = self._rank_of_new_event(now)
        self._ends_at = self.busy_until


@final
class ToHost(Carrier):
    """Delivers a frame to a host, and tells its port when that frame was sent."""

    def __init__(self, wire: Wire, port: Ns3Port) -> None:
        self.wire = wire
        self.port = port

    def carry(self, packet: Packet, now: i64) -> None:
        port = self.port
        port.before_arrival(now - self.wire.latency - port.framing.time(packet.frame_bytes, port.rate), now)
        self.wire.deliver(packet, now)
        port.set_wake_up(now)


@final
class Arrivals(Event):
    """The frames that reach one switch from hosts at this instant. They are delivered after all other arrivals."""

    def __init__(self, event_queue: EventQueue, ports: list[Port]) -> None:
        super().__init__(event_queue, TIMER - 1)
        self.ports = ports
        self.frames: list[tuple[int, Rank, int, Wire, Packet]] = []

    def fire(self, now: i64) -> None:
        if len(self.frames) > 1:
            self.frames.sort()
            for port in self.ports:
                if port.busy_until == now:  # its frame ends after these arrivals, so they all join its queue
                    port.wake(now)
        for frame in self.frames:
            frame[3].deliver(frame[4], now)
        self.frames.clear()


@final
class FromHost(Carrier):
    """Hands a host's frame to the switch's `Arrivals`, with its place in their order."""

    def __init__(self, wire: Wire, port: Ns3Port, arrivals: Arrivals) -> None:
        self.wire = wire
        self.port = port
        self.arrivals = arrivals

    def carry(self, packet: Packet, now: i64) -> None:
        arrival, sent, rank = self.port.in_flight.pop(0)
        while arrival < now:  # the wire lost that frame
            arrival, sent, rank = self.port.in_flight.pop(0)
        self.arrivals.frames.append((sent, rank, self.wire.port_number, self.wire, packet))
        self.arrivals.schedule_by(now)


def order_as_ns3(port: Ns3Port, up: Wire, down: Wire, arrivals: Arrivals) -> None:
    """Fits the two wires between a host's port and its switch."""
    up.carrier, down.carrier = FromHost(up, port, arrivals), ToHost(down, port)
