"""A WRITE, SEND or READ, as an application posts it and as the far end receives it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Final, final

from mypy_extensions import i64

NO_IMMEDIATE: Final = -1
MAX_MESSAGE_BYTES: Final = 1 << 31


@final
class Message:
    def __init__(
        self,
        operation: i64,
        size: i64,
        data: bytes = b"",
        address: i64 = 0,
        immediate: i64 = NO_IMMEDIATE,
        on_acknowledged: Callable[[int], None] | None = None,
    ) -> None:
        self.operation = operation  # opcodes.WRITE, opcodes.SEND or opcodes.READ
        self.size = size
        self.data = data  # empty when only the length travels
        self.address = address
        self.immediate = immediate
        self.on_acknowledged = on_acknowledged
        # Its place in the send queue.
        self.first_packet: i64 = 0
        self.end_packet: i64 = 0
        self.first_byte: i64 = 0
        self.next: Message | None = None

    def part(self, offset: i64, size: i64) -> bytes:
        """Returns a packet's payload. Compiled code would copy even a slice that is the whole."""
        return self.data if offset == 0 and size == len(self.data) else self.data[offset : offset + size]


def split(start: int, end: int, parts: int, unit: int) -> list[tuple[int, int]]:
    """Cuts a range into `parts` nearly equal ranges of whole units. The last ones may be empty."""
    each, extra = divmod(-(-(end - start) // unit), parts)
    cuts = [min(end, start + unit * (part * each + min(part, extra))) for part in range(parts + 1)]
    return list(pairwise(cuts))
