"""Takes packets across a link as bytes. The far device gets only what is decoded from them."""

import select
from collections.abc import Callable
from errno import ENETDOWN
from socket import socket
from typing import Final, final

from mypy_extensions import i64

from fabric.backends.mac_counters import MacCounters
from fabric.link.wire import Carrier, Wire
from protocols.wire.frame_errors import FrameError
from protocols.wire.icrc import ETHERNET_BYTES
from protocols.wire.packet import Packet
from protocols.wire.raw_frames import RAW_FRAME, unwrap, wrap

MAX_FRAME_BYTES: Final = 16_384
TIMEOUT_SECONDS: Final = 5.0
MAX_FRAMES_AHEAD: Final = 1024  # more than a socket's default buffer holds
_CROWDED_TIMEOUT_SECONDS: Final = 0.05


class WireError(Exception):
    """A frame was sent and never came out at the far end."""


@final
class Codec:
    def __init__(self, encode: Callable[[Packet, bytes], bytes], decode: Callable[[bytes], Packet]) -> None:
        self.encode = encode
        self.decode = decode


@final
class Veth:
    """One direction of a veth pair: a raw socket at each end. All may read into the same `buffer`."""

    def __init__(self, name: str, sender: socket, reader: socket, buffer: bytearray) -> None:
        self.name = name
        self.reader = reader
        self.send: Callable[[bytes], int] = sender.send
        self.recv_into: Callable[[bytearray], int] = reader.recv_into
        self._buffer = buffer
        self._buffer_starts_with: Callable[[bytes], bool] = buffer.startswith
        self.frames_read: i64 = 0

    def read(self, timeout: float, expected: bytes = b"") -> bytes | None:
        """Returns the next frame, or None if none comes in time. For bytes that are `expected`, it returns those."""
        while True:
            try:
                size: i64 = self.recv_into(self._buffer)
            except BlockingIOError:
                poller = select.poll()
                poller.register(self.reader, select.POLLIN)
                if not poller.poll(timeout * 1000):
                    return None
            except OSError as error:
                if error.errno != ENETDOWN:  # which a socket reports once, after its interface went down
                    raise
            else:
                self.frames_read += 1
                is_expected = size == len(expected) and self._buffer_starts_with(expected)
                return expected if is_expected else bytes(self._buffer[:size])


@final
class FrameCarrier(Carrier):
    def __init__(self, wire: Wire, codec: Codec, macs: bytes) -> None:
        self.wire: Final = wire
        self.codec: Final = codec
        self.macs = macs
        self.veth: Veth | None = None  # without one, the frame stays in memory
        self.record: Callable[[int, bytes], None] | None = None
        self.mac_counters: MacCounters | None = None
        self.ends_at_guest = False  # a guest takes even the model's own frames as raw bytes
        self.refused: i64 = 0

    def carry(self, packet: Packet, now: i64) -> None:
        is_raw = packet.opcode == RAW_FRAME
        frame = unwrap(packet, self.macs) if is_raw else self.codec.encode(packet, self.macs)
        if self.veth is None or self._cross(self.veth, frame, now):
            self._arrive(frame, wrap if is_raw or self.ends_at_guest else self.codec.decode, now)

    def _cross(self, veth: Veth, frame: bytes, now: i64) -> bool:
        """Sends a frame over the veth, and returns whether the same bytes were read at the far end.

        The virtual clock waits here, so a busy machine makes a run slower and never different.
        """
        try:
            veth.send(frame)
        except OSError as error:
            self.wire.lost += 1
            if error.errno == ENETDOWN:
                self.wire.lost_while_down += 1
            return False
        read = veth.read(TIMEOUT_SECONDS, frame)
        if read is None:
            raise WireError(f"a frame sent on {veth.name} had not arrived after {TIMEOUT_SECONDS:g} s")
        others: i64 = 0
        while read != frame:
            if read is None or others == MAX_FRAMES_AHEAD:  # others' frames had filled the socket's buffer
                self.wire.lost += 1
                return False
            self._arrive(read, wrap, now)
            if len(read) == len(frame) and read[:ETHERNET_BYTES] == frame[:ETHERNET_BYTES]:
                return False  # ours, changed by a filter
            others += 1
            read = veth.read(_CROWDED_TIMEOUT_SECONDS)
        return True

    def take_outside_frames(self, now: i64) -> None:
        """Delivers the frames that other programs sent into the link, with the wire's faults but without its delay."""
        veth, wire = self.veth, self.wire
        assert veth is not None
        for _ in range(MAX_FRAMES_AHEAD):
            frame = veth.read(0.0)
            if frame is None:
                return
            if not wire.loses(len(frame)):
                self._arrive(frame, wrap, now)

    def _arrive(self, frame: bytes, decode: Callable[[bytes], Packet], now: i64) -> None:
        if self.record is not None:
            self.record(max(0, now - self.wire.receiver_latency), frame)
        try:
            packet = decode(frame)
        except FrameError:
            self.wire.lost += 1
            self.refused += 1
            return
        if self.mac_counters is not None:
            self.mac_counters.add(packet, now)
        self.wire.deliver(packet, now)
