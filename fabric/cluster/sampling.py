"""Time series of bounded size: when they are full, every other sample goes and the interval doubles.

Bytes and paused time are sampled as running totals, so thinning them loses nothing but resolution.
"""

from abc import ABC, abstractmethod
from typing import Generic, Protocol, TypeVar

from fabric.engine.clock import Clock
from fabric.engine.event_queue import Timer

FIRST_INTERVAL = 1_000_000
MAX_SAMPLES = 512
MIN_SAMPLES = 32
PORT_SAMPLES_IN_ALL = 131_072  # large fabrics are sampled less often


def samples_kept(ports: int) -> int:
    return max(MIN_SAMPLES, min(MAX_SAMPLES, PORT_SAMPLES_IN_ALL // ports & ~1))


class Timed(Protocol):
    @property
    def time(self) -> int: ...


S = TypeVar("S", bound=Timed)


class Sampling(ABC, Generic[S]):
    def __init__(self, clock: Clock, ports: int) -> None:
        self.limit = samples_kept(ports)
        self.interval = FIRST_INTERVAL
        self.samples: list[S] = []
        self._timer = Timer(clock.globals, self._sample)
        self._timer.schedule(0)

    @abstractmethod
    def take(self, now: int) -> S: ...

    def _sample(self, now: int) -> None:
        self.samples.append(self.take(now))
        if len(self.samples) > self.limit:
            self.samples = self.samples[::2]
            self.interval *= 2
        self._timer.schedule(now + self.interval)

    def finish(self, now: int) -> None:
        """Takes a last sample, which replaces one that is too near to measure a rate against."""
        self._timer.cancel()
        if len(self.samples) > 1 and now - self.samples[-1].time < self.interval // 2:
            self.samples.pop()
        if not self.samples or now > self.samples[-1].time:
            self.samples.append(self.take(now))
