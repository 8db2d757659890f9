"""Virtual time, advanced in windows no longer than the fastest link.

Nothing that a node does can reach another within one window, so each node runs all its events of a
window in one batch, and the order of the nodes changes no result. What concerns several nodes
(a barrier, a fault, a sample) is a global event, and runs between windows.
"""

from collections.abc import Callable
from typing import Final, NamedTuple, final

from librt.vecs import vec
from mypy_extensions import i64

from fabric.engine.device import Device
from fabric.engine.due_times import BLOCK, DueTimes
from fabric.engine.event_queue import EventQueue
from fabric.engine.inbox import Sorter
from protocols.units import NEVER

# From an event at one node to the global event that it causes, such as the release of a barrier. It is a constant of
# the model, so that no result depends on the window. The window adapts to it: two windows must fit into it.
GLOBAL_DELAY: Final = 2_000_000


class Failure(NamedTuple):
    time: int
    cause: str
    traffic: str  # empty if it is no one traffic entry's


@final
class Clock:
    def __init__(self, lookahead: i64) -> None:
        """Makes a clock for nodes that cannot affect each other in less time than `lookahead`."""
        self.window = min(lookahead, GLOBAL_DELAY // 2)
        self.devices: list[Device] = []
        self._sides: list[list[Device]] = []
        self._placed: i64 = 0  # how many of `devices` have a place
        self._at_place = vec[Device | None]()
        self._second_side: i64 = 0  # its first block
        self._due_times = DueTimes(0)
        self._sorter: Final = Sorter()
        self.prefetches = False
        self._prefetched: i64 = 0  # is kept, or the compiler would leave the reads out
        self.globals = EventQueue()
        self.now: i64 = 0  # every node has run its events before this time
        self.stopped = False
        self.failure: Failure | None = None

    def leapfrog(self, first: list[Device], second: list[Device]) -> None:
        """Splits the nodes into two sides that every link joins, such as the even and odd tiers of a Clos.

        Each side can then run a window past the other, so batches are twice as long, and a node's state is fetched
        from memory half as often.
        """
        self._sides = [first, second]

    def schedule_global(self, time: i64, action: Callable[[int], None]) -> None:
        """Schedules the global event that something at `time` causes, GLOBAL_DELAY later."""
        self.globals.call_at(time + GLOBAL_DELAY, action)

    def fail(self, time: i64, cause: str, traffic: str = "") -> None:
        """Ends the run. Of several failures, the earliest is kept."""
        if self.failure is None or (int(time), cause) < (self.failure.time, self.failure.cause):
            self.failure = Failure(time, cause, traffic)
            self.schedule_global(time, self.stop)

    def stop(self, now: int) -> None:
        self.stopped = True

    def next_node_event(self) -> i64:
        """Returns a time before which no device has work. That is the current time if any inbox holds packets."""
        if self._placed != len(self.devices):
            self._give_places()
        return max(self.now, self._due_times.earliest())

    def _give_places(self) -> None:
        """Lines the devices up in whole blocks, side by side. Of those that share an event queue, the first runs it."""
        line: list[Device | None] = []
        seen: set[EventQueue] = set()
        for side in self._sides or [self.devices]:
            self._second_side = len(line) // BLOCK
            for device in side:
                if device.event_queue not in seen:
                    seen.add(device.event_queue)
                    line.append(device)
            line += [None] * (-len(line) % BLOCK)
        self._placed, self._at_place = len(self.devices), vec[Device | None](line)
        due_times = self._due_times = DueTimes(len(line) // BLOCK)
        for place, each in enumerate(line):
            if each is not None:
                each.event_queue.join(due_times, place)
                each.inbox.join(due_times, place)

    def run(self, events: i64) -> bool:
        """Runs about that many events. Returns whether there may be more."""
        while events > 0 and not self.stopped:
            start = self.next_node_event()
            next_global = self.globals.next_time
            if next_global == NEVER and start == NEVER:
                return False
            if next_global <= start:
                self.now = next_global
                events -= self.globals.run_before(next_global + 1, 0)
            elif self._sides:
                events -= self._run_sides(start, events)
            else:
                end = min(start + self.window, next_global)
                events -= self._run_blocks(0, len(self._due_times.of_block), start, end)
                self.now = end
        return not self.stopped

    def _run_sides(self, start: i64, events: i64) -> i64:
        """Runs the sides in turn until a global event, an idle spell or enough events, and leaves both at one time."""
        first_is_behind = True
        reached = start
        count: i64 = 0
        idle_turns: i64 = 0
        while count < events and idle_turns < 2 and reached < self.globals.next_time:
            end = min(reached + self.window, self.globals.next_time)
            ran = self._run_side(first_is_behind, start, end)
            count += ran
            idle_turns = 0 if ran else idle_turns + 1
            first_is_behind, start, reached = not first_is_behind, reached, end
        count += self._run_side(first_is_behind, start, reached)
        self.now = reached
        return count

    def _run_side(self, is_first: bool, start: i64, end: i64) -> i64:
        if is_first:
            return self._run_blocks(0, self._second_side, start, end)
        return self._run_blocks(self._second_side, len(self._due_times.of_block), start, end)

    def _run_blocks(self, first: i64, last: i64, start: i64, end: i64) -> i64:
        due_times = self._due_times
        count: i64 = 0
        for block in range(first, last):
            if due_times.of_block[block] >= end:
                continue
            of_node, places = due_times.of_node, block * BLOCK
            for place in range(places, places + BLOCK if self.prefetches else places):
                if of_node[place] < end and (device := self._at_place[place]) is not None:
                    self._prefetched ^= device.prefetch_early()
            for place in range(places, places + BLOCK):
                if of_node[place] < end:
                    count += self._take_turn(place, start, end)
            earliest: i64 = NEVER
            for place in range(places, places + BLOCK):
                earliest = min(earliest, of_node[place])
            due_times.of_block[block] = earliest
        return count

    def _take_turn(self, place: i64, start: i64, end: i64) -> i64:
        device = self._at_place[place]
        assert device is not None
        if self.prefetches:
            self._prefetched ^= device.prefetch()
        device.event_queue.announced = 0  # so that its own events announce nothing
        count = device.run(start, end, self._sorter)
        device.event_queue.announced = device.event_queue.next_time
        self._due_times.of_node[place] = i64(0) if device.inbox.count else device.event_queue.next_time
        return count
