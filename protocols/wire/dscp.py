"""The map from a packet's DSCP to its priority, which every switch and NIC has."""

from typing import Final, final

from mypy_extensions import i64

DSCPS: Final = 64


def bit_mask(bits: list[bool]) -> i64:
    """Returns 64 flags as one signed word, with the first in its lowest bit."""
    mask = sum([1 << place for place, flag in enumerate(bits) if flag])
    return mask - (mask >> 63 << 64)


@final
class DscpMap:
    """Holds one word for each bit of the priority, so that a look-up touches no other object."""

    def __init__(self, priorities: list[int]) -> None:
        self._is_by_top_bits = priorities == [dscp >> 3 for dscp in range(DSCPS)]
        self._low = bit_mask([each & 1 != 0 for each in priorities])
        self._middle = bit_mask([each & 2 != 0 for each in priorities])
        self._high = bit_mask([each & 4 != 0 for each in priorities])

    def priority(self, dscp: i64) -> i64:
        if self._is_by_top_bits:
            return dscp >> 3
        return self._low >> dscp & 1 | (self._middle >> dscp & 1) << 1 | (self._high >> dscp & 1) << 2


BY_TOP_BITS: Final = DscpMap([dscp >> 3 for dscp in range(DSCPS)])
