"""How a sender picks each packet's entropy value (EV). Switches hash it, so each EV stands for one path."""

from typing import Final, final

from mypy_extensions import i64

from protocols.wire.flow_hash import murmur3

MAX_PENALTY: Final = 15
RANDOM_AFTER_FREEZING: Final = 16


class Oblivious:
    """Goes through all the EVs in each round, in an order that changes from round to round."""

    def __init__(self, count: i64, seed: i64) -> None:
        self.count = count  # a power of two
        self._seed = seed
        self._draws: i64 = 0
        self._index: i64 = 0
        self._mask: i64 = 0

    @final
    def random_ev(self) -> i64:
        self._draws += 1
        return murmur3(self._seed, self._draws & 0xFFFFFFFF, 0, 0) & self.count - 1

    def next_ev(self, now: i64) -> i64:
        if not self._index:
            self._mask = self.random_ev()
        ev = self._index ^ self._mask
        self._index = (self._index + 1) & self.count - 1
        return ev

    def on_ack(self, ev: i64, marked: bool) -> None:
        """A packet has come as far as the last switch."""

    def on_trim(self, ev: i64) -> None:
        """A packet was trimmed before the last switch."""

    def on_timeout(self, now: i64, ev: i64) -> None:
        """Nothing has been heard of a packet."""


@final
class Bitmap(Oblivious):
    """Skips the EVs that have a penalty. Each packet takes one point off the first of them that it meets."""

    def __init__(self, count: i64, seed: i64) -> None:
        super().__init__(count, seed)
        self.penalties: dict[int, int] = {}

    def next_ev(self, now: i64) -> i64:
        ev = super().next_ev(now)
        if ev not in self.penalties:
            return ev
        self.penalties[ev] -= 1
        if not self.penalties[ev]:
            del self.penalties[ev]
        for _ in range(self.count):
            ev = super().next_ev(now)
            if ev not in self.penalties:
                break
        return ev

    def on_ack(self, ev: i64, marked: bool) -> None:
        if marked:
            self._penalise(ev, 1)

    def on_trim(self, ev: i64) -> None:
        self._penalise(ev, 4)

    def on_timeout(self, now: i64, ev: i64) -> None:
        self._penalise(ev, MAX_PENALTY)

    def _penalise(self, ev: int, points: int) -> None:
        self.penalties[ev] = min(MAX_PENALTY, self.penalties.get(ev, 0) + points)


@final
class Reps(Oblivious):
    """Recycled entropy packet spraying (Bonato et al., 2024): it reuses the EVs that came back without a mark.

    A timeout suggests that a link is dead. It then freezes, and keeps to the EVs that it knows for a while.
    """

    def __init__(self, count: i64, seed: i64, size: i64, freeze_time: i64) -> None:
        super().__init__(count, seed)
        self.size = size
        self.freeze_time = freeze_time
        self.ring: list[int] = []  # the latest good EVs, oldest first
        self.unused: i64 = 0  # how many at its end no packet has taken yet
        self.frozen_until: i64 = 0
        self._to_explore: i64 = 0
        self._turn: i64 = 0

    def next_ev(self, now: i64) -> i64:
        if self.frozen_until and now >= self.frozen_until:
            self.frozen_until, self.unused, self._to_explore = 0, 0, RANDOM_AFTER_FREEZING
            self.ring.clear()
        known: i64 = len(self.ring)
        if self._to_explore:
            self._to_explore -= 1
        elif self.unused:
            self.unused -= 1
            return self.ring[known - 1 - self.unused]
        elif self.frozen_until and known:
            self._turn += 1
            return self.ring[(self._turn - 1) % known]
        return self.random_ev()

    def on_ack(self, ev: i64, marked: bool) -> None:
        if not marked:
            if len(self.ring) == self.size:
                self.ring.pop(0)
            self.ring.append(ev)
            self.unused = min(self.unused + 1, self.size)

    def on_timeout(self, now: i64, ev: i64) -> None:
        self.ring = [each for each in self.ring if each != ev]
        self.unused = min(self.unused, i64(len(self.ring)))
        if not self.frozen_until and not self._to_explore:
            self.frozen_until = now + self.freeze_time
