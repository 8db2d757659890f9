"""NVLink: each GPU of a server has one link, with the sum of its real links' rates, to the server's one NVSwitch.

Messages cross in transfers of a stated size. Nothing is lost, so nothing is acknowledged, and the NVSwitch's output
queues have no limit. All overheads are one figure, the efficiency: the share of a transfer's time that is payload.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from fabric.engine.device import Device
from fabric.engine.event_queue import EventQueue
from fabric.link.port import Port
from fabric.server.channel import MIN_WINDOW, Channel, OnMessage
from protocols.wire.framing import Framing
from protocols.wire.message import Message
from protocols.wire.opcodes import WRITE
from protocols.wire.packet import Packet, PacketQueue

NVSWITCH: Final = -1  # in place of a GPU's place in its server


@final
class NvPort(Port):
    def __init__(self, event_queue: EventQueue, number: i64, rate: i64) -> None:
        super().__init__(event_queue, number, rate, Framing(gap=0))
        self.waiting = PacketQueue()
        self.on_leaving: deque[Callable[[int], None]] = deque()  # for the transfers with `ack_request`

    def enqueue(self, transfer: Packet, now: i64) -> None:
        self.note_use()
        self.waiting.push(transfer)
        self.queue_bytes = self.waiting.bytes
        self.wake(now)

    def send_next(self, now: i64) -> None:
        if not self.waiting.bytes:
            return
        transfer = self.waiting.pop()
        self.queue_bytes = self.waiting.bytes
        self.transmit(transfer, now)
        if self.waiting.bytes:
            self.schedule(self.busy_until)
        if transfer.ack_request:
            transfer.ack_request = False
            self.on_leaving.popleft()(now)


@final
class NvNode(Device):
    """A GPU's end of its link, or the NVSwitch."""

    def __init__(self, name: str, event_queue: EventQueue, place: i64, channels: list[NvChannel]) -> None:
        super().__init__(name, event_queue)
        self.place = place
        self.channels = channels  # the whole server's, by number
        self.ports: list[NvPort] = []

    def port_toward(self, place: i64) -> NvPort:
        return self.ports[place] if self.place == NVSWITCH else self.ports[0]

    def receive(self, packet: Packet, port_number: i64, now: i64) -> None:
        if packet.dst == self.place:
            self.channels[packet.dest_qp].arrive(packet, now)
        else:
            self.ports[packet.dst].enqueue(packet, now)


@final
class NvChannel(Channel):
    """A channel over NVLink. A message counts as acknowledged when its last transfer begins to leave."""

    def __init__(self, src: NvNode, dst: NvNode, transfer: i64, efficiency: float, on_message: OnMessage) -> None:
        super().__init__(max(MIN_WINDOW, 2 * transfer))
        self.port = src.port_toward(dst.place)
        self.dst = dst.place
        self.transfer = transfer
        self.efficiency = efficiency
        self.on_message = on_message
        self.number: i64 = len(src.channels)
        src.channels.append(self)
        self._pieces: list[bytes] = []
        self._arrived: i64 = 0

    def post(self, message: Message, now: i64) -> None:
        offset: i64 = 0
        while offset < message.size:
            packet = Packet(WRITE)
            packet.dst, packet.dest_qp = self.dst, self.number
            packet.address, packet.immediate, packet.message_bytes = message.address, message.immediate, message.size
            packet.payload_bytes = min(self.transfer, message.size - offset)
            packet.frame_bytes = math.ceil(float(packet.payload_bytes) / self.efficiency)
            if message.data:
                packet.payload = message.part(offset, packet.payload_bytes)
            offset += packet.payload_bytes
            if offset == message.size and message.on_acknowledged is not None:
                packet.ack_request = True
                self.port.on_leaving.append(message.on_acknowledged)
            self.port.enqueue(packet, now)

    def arrive(self, packet: Packet, now: i64) -> None:
        self._arrived += packet.payload_bytes
        if packet.payload:
            self._pieces.append(packet.payload)
        if self._arrived == packet.message_bytes:
            data = b"".join(self._pieces) if self._pieces else b""
            self._pieces.clear()
            self._arrived = 0
            self.on_message(Message(WRITE, packet.message_bytes, data, packet.address, packet.immediate), now)
