"""When each node next has something to do, so that the clock visits only the nodes that have work."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from protocols.units import NEVER

BLOCK: Final = 16  # nodes


@final
class DueTimes:
    """For each node, and for each block of nodes, a time before which it has no event and no packet."""

    def __init__(self, blocks: i64) -> None:
        self.of_node = vec[i64]([NEVER] * (blocks * BLOCK))
        self.of_block = vec[i64]([NEVER] * blocks)

    def lower(self, place: i64, time: i64) -> None:
        if time < self.of_node[place]:
            self.of_node[place] = time
            if time < self.of_block[place // BLOCK]:
                self.of_block[place // BLOCK] = time

    def earliest(self) -> i64:
        earliest: i64 = NEVER
        for time in self.of_block:
            earliest = min(earliest, time)
        return earliest


NOT_ON_A_CLOCK: Final = DueTimes(1)
