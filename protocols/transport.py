"""The base class of transports. docs/extending.md is the manual.

A connection has an endpoint in each of its two NICs, and each endpoint has a sending and a receiving side. It does
no I/O: after each hook the NIC collects its replies, its timers, and the messages that its two queues have completed.
"""

import math
import struct
from collections.abc import Callable
from typing import Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from protocols.cc.base import Controller
from protocols.plugin import Plugin, ResultCheck
from protocols.units import MS, NEVER
from protocols.wire import codec
from protocols.wire.framing import Framing
from protocols.wire.message import Message
from protocols.wire.opcodes import READ, is_read_response
from protocols.wire.packet import HEADER_WORDS_MASK, PSN_MASK, Packet
from protocols.wire.telemetry import Units
from protocols.work_queues import CheckedReceiveQueue, ReceiveQueue, SendQueue

DEFAULT_TIMEOUT: Final = 16 * MS
CONTROLLER_TIMER: Final = "controller/"  # begins the names of a controller's timers, among its transport's
MAX_HEADER_BYTES: Final = 4 * HEADER_WORDS_MASK


def _require_time(endpoint: object, time: object) -> object:
    if isinstance(time, bool) or not isinstance(time, int | float) or not time >= 0:
        raise ValueError("it must return a time, or NEVER")
    return math.ceil(time) if time < NEVER else NEVER


def _require_packet(endpoint: "Endpoint", packet: object, now: int) -> object:
    if not isinstance(packet, Packet):
        raise ValueError("it must return a packet, such as self.send_queue.packet(number)")
    return endpoint._as_on_wire(packet)


class NicAccess:
    """What an endpoint that builds its own frames may know and ask of its queue pair."""

    def __init__(self, number: i64, dscp: i64, src_port: i64, seed: i64) -> None:
        self.number = number
        self.dscp = dscp
        self.src_port = src_port  # which both ends of the connection have
        self.seed = seed  # of this end's random choices

    def senders(self) -> i64:
        """Returns how many queue pairs take turns with this one."""
        raise NotImplementedError

    def call_at(self, time: int, action: Callable[[int], None]) -> None:
        """Schedules an action of the whole port. It runs even if this queue pair is closed by then."""
        raise NotImplementedError

    def collect(self, now: int) -> None:
        """Takes the replies that the endpoint has made outside its hooks."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Endpoint(Plugin):
    """One end of a connection."""

    hook_checks: ClassVar[dict[str, ResultCheck | None]] = Plugin.hook_checks | {
        "on_post": None,
        "ready_at": _require_time,
        "next_packet": _require_packet,
        "on_packet": None,
        "on_timer": None,
    }
    required_hooks: ClassVar[tuple[str, ...]] = ("ready_at", "next_packet", "on_packet")
    header_bytes: ClassVar[int] = 0  # the length of `packet.header`, which every packet but a CNP then has
    reads_trimmed: ClassVar[bool] = False  # whether it gets trimmed packets, which the NIC otherwise drops
    uses_controller: ClassVar[bool] = False  # whether it obeys the congestion controller of [cc]
    controllers: ClassVar[str] = "rc"  # it takes the controllers that have this as their `transport`
    default_controller: ClassVar[str] = "dcqcn"
    builds_frames: ClassVar[bool] = False  # whether it sets each packet's DSCP, source port and size itself
    sprays: ClassVar[bool] = False  # whether it spreads a connection over all paths, by changing that port
    is_lossy: ClassVar[bool] = False  # whether it is made for small queues that trim, without PFC
    issues_reads: ClassVar[bool] = False  # whether its messages are READs, whose data comes from the other end
    serves_reads: ClassVar[bool] = False  # whether it is that other end
    unread_keys: ClassVar[tuple[str, ...]] = (
        "ack_every", "timeout", "retries", "recovery", "reorder_timeout", "nak_interval", "window", "pace", "repace",
        "spray",
    )  # fmt: skip

    def __init__(
        self,
        params: dict[str, Any],
        settings: Any,
        controller: Controller,
        framing: Framing,
        units: Units,
        shared: dict[str, Any],
    ) -> None:
        # The NIC reads these after each hook.
        self._now: i64 = 0
        self._has_requests = False  # whether there are timers or a failure
        self._first_reply: Packet | None = None  # a chain, each with its time to be sent in `arrival`
        self._timers: list[tuple[str, int]] = []
        self._failure: tuple[str, bool] | None = None
        self._copies_packets = bool(self.from_user)
        self._nic: NicAccess | None = None  # is set if it builds its frames
        self._credit_wait: i64 = 0  # how long nothing but the receiver's credit has held its data back
        self._resends_in_turn = False  # whether its next retransmission waits as new data does, and for no timeout
        super().__init__(params, settings)
        self._controller = controller
        self.line_rate, self.base_rtt, self.bdp = controller.line_rate, controller.base_rtt, controller.bdp
        self.mtu = controller.mtu
        self.flow = controller.flow
        self.shared = shared  # by all the endpoints on one NIC port
        self.send_queue, self.receive_queue = self._new_queues()

    @classmethod
    def for_check(cls, params: dict[str, Any], settings: Any) -> Plugin:
        if cls.header_bytes not in range(0, MAX_HEADER_BYTES + 1, 4):
            raise ValueError(f"header_bytes must be a multiple of 4, up to {MAX_HEADER_BYTES}")
        return cls(params, settings, Controller({}, 100e9, 8e6, 100_000.0, settings.mtu), Framing(), Units(1, 1), {})

    @classmethod
    def framing(cls, link: Framing, controller: type[Controller]) -> Framing:
        """Returns the sizes of its data and its ACKs, for ideal times and for the flow model."""
        return link

    def on_post(self, now: i64, message: Message) -> None:
        """A message has joined the send queue."""

    def ready_at(self) -> i64:
        """Returns when the next data packet may leave, or NEVER. The NIC asks again after each hook."""
        raise NotImplementedError

    def next_packet(self, now: i64) -> Packet:
        """Returns the packet that begins to leave now."""
        raise NotImplementedError

    def on_packet(self, now: i64, packet: Packet) -> None:
        """A packet from the other end has arrived."""
        raise NotImplementedError

    def on_timer(self, now: i64, name: str) -> None:
        """A time given to `set_timer` has come."""

    def reply(self, packet: Packet, at: float = 0.0) -> None:
        """Sends a packet ahead of all data: at once, or at the given time."""
        own = self._as_on_wire(packet) if self._copies_packets else packet
        own.arrival = i64(math.ceil(at)) if at else i64(0)
        last = self._first_reply
        if last is None:
            self._first_reply = own
            return
        while (following := last.next) is not None:
            last = following
        last.next = own

    def set_timer(self, at: float, name: str = "") -> None:
        """Asks for one call of `on_timer`, in place of any that is pending under the same name."""
        if not float(self._now) < at < float(NEVER):
            raise ValueError(f"set_timer needs a time after now ({self._now} ps), not {float(at)}; try now + delay")
        if type(self).on_timer is Endpoint.on_timer:
            raise ValueError("set_timer needs a hook to call; write def on_timer(self, now, name)")
        self._add_timer(name, math.ceil(at))

    def fail(self, problem: str, fail_over: bool = True) -> None:
        """Gives the connection up. With `fail_over` its messages move to another, and otherwise the run fails."""
        self._failure, self._has_requests = (problem, fail_over), True

    @final
    def _add_timer(self, name: str, at: int) -> None:
        self._timers.append((name, at))
        self._has_requests = True

    def _new_queues(self) -> tuple[SendQueue, ReceiveQueue]:
        return SendQueue(self.mtu, self.settings.first_psn), CheckedReceiveQueue(self.settings.first_psn)

    def _understands(self, opcode: i64) -> bool:
        """Returns whether it can take such a frame from outside the model."""
        return opcode != READ and not is_read_response(opcode)

    def _prefetch(self) -> i64:
        """Reads the cache lines that its next packet will need, and returns a sum that has no meaning."""
        return self._now + self.send_queue.acked + self.receive_queue.accepted

    def _window(self) -> float:
        """Returns the limit on unacknowledged bytes, for the time series."""
        return math.inf

    def _try_again(self) -> bool:
        """Goes on after `fail`, on an alternate path. Returns whether this transport can."""
        return False

    def _as_on_wire(self, packet: Packet) -> Packet:
        """Returns a copy with only what the packet's frame would hold, so that both back ends agree."""
        payload, size = packet.payload, len(packet.payload) or packet.payload_bytes
        if len(packet.header) > self.header_bytes:
            raise ValueError(f"the header has {len(packet.header)} bytes, and header_bytes is {self.header_bytes}")
        if not 0 <= size <= self.mtu or not 0 <= packet.psn <= PSN_MASK or packet.opcode < 0:
            raise ValueError(f"a packet needs an opcode, a PSN of 24 bits and at most {self.mtu} bytes of payload")
        header, packet.header, packet.payload, packet.payload_bytes = packet.header, b"", b"", 0
        try:
            frame = codec.encode(packet, bytes(12))
        except (struct.error, ValueError, OverflowError):
            raise ValueError("a field of the packet does not fit its place in the frame") from None
        copy = codec.decode_in_switch(frame)
        for each in (packet, copy):
            each.header, each.payload, each.payload_bytes = header, payload, size
        return copy
