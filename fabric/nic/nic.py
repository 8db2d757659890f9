"""A NIC: ports, and queue pairs found by number. It never forwards."""

from collections.abc import Callable
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from fabric.engine.device import Device
from fabric.engine.event_queue import EventQueue
from fabric.nic.port import NicPort
from fabric.nic.queue_pair import QueuePair
from protocols.wire.codec import decode
from protocols.wire.frame_errors import BadIcrcError, FrameError, TruncatedFrameError
from protocols.wire.packet import NOT_ROCE, Packet, PauseFrame
from protocols.wire.uet_packet import UetPacket

FIRST_QP: Final = 0x11  # the low numbers are for management; Linux Soft-RoCE starts here too
_FEW_QUEUE_PAIRS: Final = 4  # of more, most would be read in vain


@final
class Nic(Device):
    def __init__(self, name: str, event_queue: EventQueue) -> None:
        super().__init__(name, event_queue)
        self.ports: list[NicPort] = []
        self._by_number = vec[QueuePair | None]()  # from FIRST_QP on; None for one that is not open
        # All that it dropped, by the port that it came in by: for an unknown queue pair, or as one of the next three.
        self.refused: dict[int, int] = {}
        self.bad_icrcs: i64 = 0
        self.truncated: i64 = 0
        self.unsupported: i64 = 0
        # In live mode, this gets each raw frame and its port's number, and returns whether the host took the frame.
        self.host: Callable[[bytes, int], bool] | None = None

    @property
    def queue_pairs(self) -> list[QueuePair]:
        return [each for each in self._by_number if each is not None]

    def reserve_number(self) -> i64:
        self._by_number = append(self._by_number, None)
        return FIRST_QP + len(self._by_number) - 1

    def set_queue_pair(self, number: i64, queue_pair: QueuePair | None) -> None:
        self._by_number[number - FIRST_QP] = queue_pair

    def _find(self, number: i64) -> QueuePair | None:
        return self._by_number[number - FIRST_QP] if 0 <= number - FIRST_QP < len(self._by_number) else None

    def prefetch_early(self) -> i64:
        total = super().prefetch_early() + self.ports[0].prefetch() + self.ports[0].rotation.turn
        for index in range(len(self._by_number) if len(self._by_number) <= _FEW_QUEUE_PAIRS else 0):
            queue_pair = self._by_number[index]
            total += i64(0) if queue_pair is None else queue_pair.dscp + queue_pair.frames_received
        return total

    def prefetch(self) -> i64:
        packets, total = self.inbox.packets, self.ports[0].prefetch_packets()
        for index in range(len(self._by_number) if len(self._by_number) <= _FEW_QUEUE_PAIRS else 0):
            queue_pair = self._by_number[index]
            total += i64(0) if queue_pair is None else queue_pair.prefetch()
        for slot in range(self.inbox.count):
            total += packets[slot].prefetch() + packets[slot].payload_bytes
        return total

    def receive(self, packet: Packet, port_number: i64, now: i64) -> None:
        if packet.opcode <= NOT_ROCE:
            if isinstance(packet, PauseFrame):
                self.ports[port_number].flow_control.apply_pause(packet, now)
            elif self.host is None or not self.host(packet.payload, port_number):
                self._receive_raw_frame(packet.payload, port_number, now)
            return
        queue_pair = self._find(packet.dest_qp)
        if queue_pair is not None:
            if packet.trimmed and not queue_pair.reads_trimmed:
                self.truncated += 1
            elif packet.dst == queue_pair.address:
                queue_pair.receive(packet, now)
                return
        self._refuse(port_number)

    def _refuse(self, port_number: int) -> None:
        self.refused[port_number] = self.refused.get(port_number, 0) + 1

    def _receive_raw_frame(self, frame: bytes, port_number: i64, now: i64) -> None:
        try:
            packet = decode(frame)
        except BadIcrcError:
            self.bad_icrcs += 1
        except TruncatedFrameError:
            self.truncated += 1
        except FrameError:
            self.unsupported += 1
        else:
            endpoint = None if (queue_pair := self._find(packet.dest_qp)) is None else queue_pair.endpoint
            if endpoint is not None and endpoint.builds_frames == isinstance(packet, UetPacket):  # else it is unknown
                if endpoint._understands(packet.opcode):
                    self.receive(packet, port_number, now)
                    return
                self.unsupported += 1
        self._refuse(port_number)
