"""One direction of a link: the packets in flight, and their arrival at the far device.

A wire is plain if nothing can happen to a packet on it. Its port then bypasses it, and fills the device's inbox.
"""

from __future__ import annotations

import math
from random import Random
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from fabric.engine.device import Device
from fabric.engine.event_queue import ARRIVAL, Event
from protocols.wire.packet import NOT_ROCE, Packet, PacketQueue


@mypyc_attr(allow_interpreted_subclasses=True)
class Carrier:
    """Takes a packet across a wire as bytes. This is the only place where the back ends differ."""

    def carry(self, packet: Packet, now: i64) -> None:
        raise NotImplementedError


@final
class Wire(Event):
    def __init__(self, receiver: Device, port_number: i64, delay: i64, receiver_latency: i64) -> None:
        super().__init__(receiver.event_queue, ARRIVAL + port_number)
        self.receiver: Final = receiver
        self.port_number = port_number
        self.receiver_latency = receiver_latency
        self.latency = delay + receiver_latency
        self.in_flight: Final = PacketQueue()
        self.carrier: Carrier | None = None  # without one, the packet object itself arrives
        self.up = True
        self.may_fail = False
        self.loss = 0.0  # the chance of losing a frame, whatever its length
        self.log_bit_survival = 0.0  # the logarithm of the chance that a bit arrives intact
        self.random: Random | None = None
        self.lost: i64 = 0
        self.lost_while_down: i64 = 0  # a part of `lost`

    def is_plain(self) -> bool:
        return self.carrier is None and self.random is None and not self.may_fail

    def put(self, packet: Packet, last_bit_sent: i64) -> None:
        packet.arrival = last_bit_sent + self.latency
        self.in_flight.push(packet)
        if not self.pending:
            self.schedule(packet.arrival)

    def move_last_frame(self, last_bit_sent: i64) -> None:
        """Gives a new end to the frame that the port is still sending."""
        if self.in_flight.count:
            packet = self.in_flight.at(self.in_flight.count - 1)
            packet.arrival = last_bit_sent + self.latency
            if self.in_flight.count == 1:
                self.schedule(packet.arrival)

    def set_up(self, up: bool) -> None:
        """Takes the wire down, or brings it up. The frames that were on it while it was down never arrive."""
        self.up = up
        while up and self.in_flight.count:
            self.in_flight.pop()
            self.lost += 1
            self.lost_while_down += 1
            self.cancel()

    def fire(self, now: i64) -> None:
        packet = self.in_flight.pop()
        if self.in_flight.count:
            self.schedule(self.in_flight.at(0).arrival)
        if self.loses(packet.frame_bytes):
            return
        if self.carrier is None:
            self.deliver(packet, now)
        else:
            self.carrier.carry(packet, now)

    def loses(self, frame_bytes: i64) -> bool:
        """Returns whether a fault takes the frame that is arriving, and counts the frame if so."""
        if not self.up:
            self.lost_while_down += 1
        elif self.random is None or self.random.random() >= self._chance_of_loss(frame_bytes):
            return False
        self.lost += 1
        return True

    def _chance_of_loss(self, frame_bytes: i64) -> float:
        if not self.log_bit_survival:
            return self.loss
        return 1.0 - (1.0 - self.loss) * math.exp(8.0 * float(frame_bytes) * self.log_bit_survival)

    def deliver(self, packet: Packet, now: i64) -> None:
        if packet.opcode != NOT_ROCE:
            self.receiver.hops += 1
        self.receiver.receive(packet, self.port_number, now)
