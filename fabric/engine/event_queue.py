"""One node's pending events, in order of time.

Events of one instant run by kind (arrivals, then timers, then transmissions) and then by port or by
age. Nothing in that order depends on another node.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from fabric.engine.due_times import NOT_ON_A_CLOCK, DueTimes
from fabric.engine.tournament import MAX_LEAVES, MAX_TIME, Tournament
from protocols.units import NEVER

ARRIVAL: Final = 0
TIMER: Final = 1 << 40
TRANSMISSION: Final = 2 << 40

_NO_LEAF: Final = -1


class Event:
    """A long-lived source of events, which is in its queue at most once."""

    def __init__(self, event_queue: EventQueue, rank: i64) -> None:
        self.event_queue: Final = event_queue
        self.rank = rank
        self.time: i64 = NEVER
        self.leaf: i64 = _NO_LEAF  # its own place in the tournament, once it has one
        self.heap_index: i64 = -1
        self.pending = False

    def fire(self, now: i64) -> None:
        raise NotImplementedError

    @final
    def schedule(self, time: i64) -> None:
        self.event_queue.schedule(self, time)

    @final
    def schedule_by(self, time: i64) -> None:
        """Schedules the event, unless it is already pending for an earlier time."""
        if not self.pending or time < self.time:
            self.schedule(time)

    @final
    def cancel(self) -> None:
        if self.pending:
            self.event_queue.remove(self)


@final
class Timer(Event):
    def __init__(self, event_queue: EventQueue, action: Callable[[int], None], age: i64 = -1) -> None:
        """Of two timers that are due together, the older fires first. An `age` from `next_age` backdates it."""
        super().__init__(event_queue, TIMER + (event_queue.next_age() if age < 0 else age))
        self.action = action

    def fire(self, now: i64) -> None:
        self.action(now)


def _before(a: Event, b: Event) -> bool:
    return a.time < b.time or (a.time == b.time and a.rank < b.rank)


@final
class EventQueue:
    """A tournament for the transmissions of a node's ports, and a heap for all else."""

    def __init__(self) -> None:
        self.next_time: i64 = NEVER
        self.heap_time: i64 = NEVER
        self.tournament: Final = Tournament()
        self.at_leaf = vec[Event]()  # one that is not a leaf's own only fills a gap
        self.announced: i64 = 0  # the clock knows that it has nothing to do before this time
        self.place: i64 = 0
        self.due_times = NOT_ON_A_CLOCK
        self.heap: Final = Heap()
        self.timers_made: i64 = 0

    def join(self, due_times: DueTimes, place: i64) -> None:
        self.due_times, self.place, self.announced = due_times, place, self.next_time
        due_times.lower(place, self.next_time)

    def next_age(self) -> i64:
        self.timers_made += 1
        return self.timers_made - 1

    def call_at(self, time: i64, action: Callable[[int], None]) -> None:
        Timer(self, action).schedule(time)

    def run_before(self, time: i64, rank: i64) -> i64:
        """Runs the events that come before the given time and rank, and returns their number."""
        count: i64 = 0
        while self.next_time <= time:
            if self.heap_time == self.next_time and self._heap_is_first():
                event = self.heap.events[0]
                if event.time == time and event.rank >= rank:
                    break
                self.remove(event)
                event.fire(event.time)
            else:
                leaf = self.tournament.leaf()
                port = self.at_leaf[leaf]
                if port.time == time and port.rank >= rank:
                    break
                # A port mostly schedules itself again, so its leaf is left as it is until that is known.
                port.pending = False
                port.fire(port.time)
                if not port.pending or port.heap_index >= 0:
                    self.tournament.clear(leaf)
                    self._find_next_time()
            count += 1
        return count

    def _heap_is_first(self) -> bool:
        if self.heap_time < self.tournament.time():
            return True
        return self.heap.events[0].rank < TRANSMISSION + self.tournament.leaf()

    def schedule(self, event: Event, time: i64) -> None:
        if event.leaf != _NO_LEAF and event.heap_index < 0 and time < MAX_TIME:
            event.time = time
            self.tournament.set(event.leaf, time)
        else:
            self._schedule_anew(event, time)
        event.pending = True
        self._find_next_time()
        if time < self.announced:
            self.announced = time
            self.due_times.lower(self.place, time)

    def _schedule_anew(self, event: Event, time: i64) -> None:
        if event.pending:
            self.remove(event)
        event.time = time
        if event.rank >= TRANSMISSION and time < MAX_TIME and self._find_leaf(event):
            self.tournament.set(event.leaf, time)
        else:
            self.heap.add(event)
            self.heap_time = min(self.heap_time, time)

    def _find_leaf(self, event: Event) -> bool:
        """Gives a port the leaf with its number, unless a port of another device that shares this queue has it."""
        leaf = event.rank - TRANSMISSION
        if event.leaf == _NO_LEAF and leaf < MAX_LEAVES:
            while len(self.at_leaf) <= leaf:
                self.at_leaf = append(self.at_leaf, event)
            if self.at_leaf[leaf].leaf != leaf:
                self.at_leaf[leaf] = event
                event.leaf = leaf
                self.tournament.make_room(leaf)
        return event.leaf != _NO_LEAF

    def remove(self, event: Event) -> None:
        event.pending = False
        if event.heap_index >= 0:
            self.heap.remove(event)
            self.heap_time = self.heap.events[0].time if len(self.heap.events) else i64(NEVER)
        else:
            self.tournament.clear(event.leaf)
        self._find_next_time()

    def _find_next_time(self) -> None:
        self.next_time = min(self.heap_time, self.tournament.time())


@final
class Heap:
    """A binary heap whose events know their index, so that any of them can be removed."""

    def __init__(self) -> None:
        self.events = vec[Event]()

    def add(self, event: Event) -> None:
        self.events = append(self.events, event)
        self._rise(event, len(self.events) - 1)

    def remove(self, event: Event) -> None:
        index = event.heap_index
        event.heap_index = -1
        self.events, last = pop(self.events)
        if last is event:
            return
        if _before(last, event):
            self._rise(last, index)
        else:
            self._sink(last, index)

    def _rise(self, event: Event, index: i64) -> None:
        heap = self.events
        while index > 0:
            above = (index - 1) >> 1
            parent = heap[above]
            if not _before(event, parent):
                break
            heap[index] = parent
            parent.heap_index = index
            index = above
        heap[index] = event
        event.heap_index = index

    def _sink(self, event: Event, index: i64) -> None:
        heap = self.events
        size: i64 = len(heap)
        while True:
            below = 2 * index + 1
            if below >= size:
                break
            child = heap[below]
            if below + 1 < size:
                sibling = heap[below + 1]
                if _before(sibling, child):
                    child = sibling
                    below += 1
            if not _before(child, event):
                break
            heap[index] = child
            child.heap_index = index
            index = below
        heap[index] = event
        event.heap_index = index
