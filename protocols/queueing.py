"""Egress queues, and the markers that pass, mark, drop or trim their packets. docs/extending.md is the manual."""

from __future__ import annotations

from random import Random
from typing import Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from protocols.plugin import Plugin, ResultCheck
from protocols.units import NEVER
from protocols.wire.packet import CE, NOT_ECT, Packet, PacketQueue

PASS: Final = 0
MARK: Final = 1  # sets CE, if the packet is ECN-capable
DROP: Final = 2
TRIM: Final = 3  # cuts off the payload, if the packet has one, and forwards the headers

_ANY_RANDOM: Final = Random(0)


@final
class Queue(PacketQueue):
    """The packets of one priority that wait at one port. In a marker's hook, `bytes` leaves out the packet at hand."""

    def __init__(self) -> None:
        super().__init__()
        self.threshold: i64 = NEVER  # the marker is asked only about packets that find more bytes than this
        self.marker: Marker | None = None
        # A lossy queue holds at most `limit` bytes, and takes no more once it has `alpha` times the free pool.
        self.limit: i64 = NEVER
        self.alpha = 0.0  # zero for no such threshold
        self.peak_bytes: i64 = 0
        self.rate: i64 = 0  # of the port
        self.waited: i64 = 0  # how long the packet at hand has been in the queue


def _require_action(marker: object, action: object, *arguments: object) -> object:
    if type(action) is not int or action not in (PASS, MARK, DROP, TRIM):
        raise ValueError("it must return PASS, MARK, DROP or TRIM")
    return action


@mypyc_attr(allow_interpreted_subclasses=True)
class Marker(Plugin):
    """Decides what happens to each packet of one switch queue. The base class passes them all."""

    hook_checks: ClassVar[dict[str, ResultCheck | None]] = Plugin.hook_checks | {
        "on_enqueue": _require_action,
        "on_dequeue": _require_action,
    }
    # Whether it passes all packets up to `settings.kmin`, so that a switch can save the calls. A user's gets them all.
    passes_up_to_kmin: ClassVar[bool] = False
    unread_keys: ClassVar[tuple[str, ...]] = ("mark_at", "kmin", "kmax", "pmax")

    def __init__(
        self, params: dict[str, Any], settings: Any, line_rate: i64 = 10**11, random: Random = _ANY_RANDOM
    ) -> None:
        super().__init__(params, settings)
        self.line_rate = line_rate
        self.random = random

    def on_enqueue(self, now: i64, packet: Packet, queue: Queue) -> i64:
        """Returns the action for a packet that is about to join the queue."""
        return PASS

    def on_dequeue(self, now: i64, packet: Packet, queue: Queue) -> i64:
        """Returns the action for a packet that is about to be sent."""
        return PASS


@mypyc_attr(allow_interpreted_subclasses=True)
class RED(Marker):
    """DCQCN's congestion point (Zhu et al., SIGCOMM 2015, section 3.1).

    It marks nothing up to Kmin and everything beyond Kmax. Between them, the chance of a mark rises to Pmax.
    """

    passes_up_to_kmin: ClassVar[bool] = True
    unread_keys: ClassVar[tuple[str, ...]] = ()

    def start(self, now: i64) -> None:
        self.kmin: i64 = self.settings.kmin or 0  # "auto" is None until there is a port
        self.kmax: i64 = self.settings.kmax or 0
        self.pmax = float(self.settings.pmax)
        self.at_enqueue = bool(self.settings.mark_at == "enqueue")

    def on_enqueue(self, now: i64, packet: Packet, queue: Queue) -> i64:
        return self._action(packet, queue.bytes) if self.at_enqueue else i64(PASS)

    def on_dequeue(self, now: i64, packet: Packet, queue: Queue) -> i64:
        return i64(PASS) if self.at_enqueue else self._action(packet, queue.bytes)

    def _action(self, packet: Packet, queue_bytes: i64) -> i64:
        if queue_bytes <= self.kmin or packet.ecn == NOT_ECT or packet.ecn == CE:
            return PASS
        if queue_bytes > self.kmax:
            return MARK
        chance = self.pmax * float(queue_bytes - self.kmin) / float(self.kmax - self.kmin)
        return MARK if self.random.random() < chance else PASS
