"""The packets that are on their way to a device, and their order of arrival.

Plain wires put their packets straight into the inbox, in no order, and they are sorted when the device's turn comes.
That keeps them off the event queue, and lets the processor fetch many packets from memory at once.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from fabric.engine.due_times import NOT_ON_A_CLOCK, DueTimes
from protocols.wire.packet import NO_PACKET, Packet

# A packet's sort key holds its time since the start of the turn, then its port, then its slot in the inbox.
PORT_SHIFT: Final = 27
TIME_SHIFT: Final = 38
MAX_PORTS: Final = 1 << TIME_SHIFT - PORT_SHIFT
SLOT_MASK: Final = (1 << PORT_SHIFT) - 1

_FEW: Final = 8  # keys, which an insertion sort orders fastest by itself


@final
class Inbox:
    def __init__(self) -> None:
        self.count: i64 = 0
        self.packets = vec[Packet]()  # it never shrinks, and the first `count` slots are in use
        self.due_times = NOT_ON_A_CLOCK
        self.place: i64 = 0

    def join(self, due_times: DueTimes, place: i64) -> None:
        self.due_times, self.place = due_times, place
        if self.count:
            due_times.lower(place, 0)

    def add(self, packet: Packet) -> None:
        """Adds a packet, which must have its `arrival`, and its port's number in `ingress_key`."""
        if 0 < self.count < len(self.packets):
            self.packets[self.count] = packet
        else:
            self._add_first_or_grow(packet)
        self.count += 1

    def _add_first_or_grow(self, packet: Packet) -> None:
        if not self.count:
            self.due_times.lower(self.place, 0)
        if self.count < len(self.packets):
            self.packets[self.count] = packet
        else:
            self.packets = append(self.packets, packet)

    def prefetch(self) -> i64:
        """Reads each packet's first cache lines. See `Device.prefetch`."""
        packets = self.packets
        total: i64 = 0
        for slot in range(self.count):
            total += packets[slot].prefetch()
        return total


@final
class Sorter:
    """Sorts one inbox at a time. All devices share it, so that its arrays stay in the cache."""

    def __init__(self) -> None:
        self.keys = vec[i64]()  # of the packets that are due, in order
        self._unsorted = vec[i64]()
        self._bucket_starts = vec[i64]()
        self._later_slots = vec[i64]()  # of the other packets

    def sort(self, inbox: Inbox, start: i64, end: i64) -> i64:
        """Sorts the packets that arrive before `end`, and returns their number."""
        if inbox.count > len(self.keys):
            self._make_room(2 * inbox.count)
        packets, unsorted, later_slots = inbox.packets, self._unsorted, self._later_slots
        due: i64 = 0
        for slot in range(inbox.count):  # with no branch, since the processor could not guess which packets are due
            arrival = packets[slot].arrival
            unsorted[due] = arrival - start << TIME_SHIFT | packets[slot].ingress_key << PORT_SHIFT | slot
            later_slots[slot - due] = slot
            due += i64(arrival < end)
        if due > _FEW:
            self._sort_into_buckets(due, end - start)
        self._insertion_sort(self.keys if due > _FEW else unsorted, due)
        return due

    def _make_room(self, count: i64) -> None:
        self.keys, self._unsorted = vec[i64]([0] * count), vec[i64]([0] * count)
        self._bucket_starts, self._later_slots = vec[i64]([0] * count), vec[i64]([0] * count)

    def _sort_into_buckets(self, count: i64, span: i64) -> None:
        """Orders the keys roughly, by a counting sort with as many buckets of time as there are keys."""
        keys, unsorted, starts = self.keys, self._unsorted, self._bucket_starts
        scale = (count << 32) // span
        for bucket in range(count):
            starts[bucket] = 0
        for index in range(count):
            starts[(unsorted[index] >> TIME_SHIFT) * scale >> 32] += 1
        total: i64 = 0
        for bucket in range(count):
            size = starts[bucket]
            starts[bucket] = total
            total += size
        for index in range(count):
            key = unsorted[index]
            bucket = (key >> TIME_SHIFT) * scale >> 32
            place = starts[bucket]
            starts[bucket] = place + 1
            keys[place] = key

    def _insertion_sort(self, source: vec[i64], count: i64) -> None:
        keys = self.keys
        for index in range(count):
            key = source[index]
            place = index
            while place and keys[place - 1] > key:
                keys[place] = keys[place - 1]
                place -= 1
            keys[place] = key

    def close_gaps(self, inbox: Inbox, due: i64) -> None:
        """Moves the later packets to the front of an inbox whose due ones have been taken."""
        packets, later_slots = inbox.packets, self._later_slots
        inbox.count -= due
        for index in range(inbox.count):
            packet = packets[later_slots[index]]
            packets[later_slots[index]] = NO_PACKET
            packets[index] = packet
