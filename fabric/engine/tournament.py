"""A tournament tree, which finds the port of a node that sends next.

Each leaf holds one port's time, and each node above it the earlier of its two children. Changing a leaf replays the
matches on its way to the root. That takes the same few steps every time, so the processor never guesses a branch wrong.
"""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from protocols.units import NEVER

_LEAF_BITS: Final = 11
MAX_LEAVES: Final = 1 << _LEAF_BITS
MAX_TIME: Final = NEVER >> _LEAF_BITS  # 37 minutes


@final
class Tournament:
    """An entry is a time with its leaf's number in the lowest bits, so the lower leaf wins a tie."""

    def __init__(self) -> None:
        self.winner: i64 = NEVER
        self._leaves: i64 = 1
        self._nodes = vec[i64]()  # the children of node n are 2n and 2n + 1

    def time(self) -> i64:
        """Returns the earliest time, or NEVER."""
        return i64(NEVER) if self.winner == NEVER else self.winner >> _LEAF_BITS

    def leaf(self) -> i64:
        return self.winner & MAX_LEAVES - 1

    def make_room(self, leaf: i64) -> None:
        if leaf < self._leaves:
            return
        entries = [self.winner] if self._leaves == 1 else list(self._nodes)[self._leaves :]
        while self._leaves <= leaf:
            self._leaves *= 2
        self._nodes = vec[i64]([NEVER] * (2 * self._leaves))
        for number, entry in enumerate(entries):
            self._replay(number, entry)

    def prefetch(self) -> i64:
        total: i64 = 0
        for node in range(0, len(self._nodes), 8):  # one in each cache line
            total ^= self._nodes[node]
        return total

    def set(self, leaf: i64, time: i64) -> None:
        self._replay(leaf, time << _LEAF_BITS | leaf)

    def clear(self, leaf: i64) -> None:
        self._replay(leaf, NEVER)

    def _replay(self, leaf: i64, entry: i64) -> None:
        nodes, node = self._nodes, self._leaves + leaf
        while node > 1:
            nodes[node] = entry
            entry = min(entry, nodes[node ^ 1])
            node >>= 1
        self.winner = entry
