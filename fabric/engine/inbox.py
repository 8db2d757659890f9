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

_FEW: Final = 10  # keys, which an insertion sort orders fastest by itself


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
        if not self.count:
            self.due_times.lower(self.place, 0)
        if self.count < len(self.packets):
            self.packets[self.count] = packet
        else:
            self.packets = append(self.packets, packet)
        self.count += 1

    def take(self, key: i64) -> Packet:
        packet = self.packets[key & SLOT_MASK]
        self.packets[key & SLOT_MASK] = NO_PACKET
        return packet


@final
class Sorter:
    """Sorts one inbox at a time. All devices share it, so that its arrays stay in the cache."""

    def __init__(self) -> None:
        self.keys = vec[i64]()  # the result
        self._unsorted = vec[i64]()
        self._bucket_starts = vec[i64]()
        self._later = vec[Packet]()

    def sort(self, inbox: Inbox, start: i64) -> None:
        count = inbox.count
        if count > len(self.keys):
            self.keys, self._unsorted = vec[i64]([0] * (2 * count)), vec[i64]([0] * (2 * count))
            self._bucket_starts, self._later = vec[i64]([0] * (4 * count + 2)), vec[Packet]([NO_PACKET] * (2 * count))
        packets = inbox.packets
        keys = self.keys if count <= _FEW else self._unsorted
        latest: i64 = 0
        for slot in range(count):
            key = packets[slot].arrival - start << TIME_SHIFT | packets[slot].ingress_key << PORT_SHIFT | slot
            keys[slot] = key
            latest = max(latest, key)
        if count > _FEW:
            self._sort_into_buckets(count, latest)
        self._insertion_sort(count)

    def _sort_into_buckets(self, count: i64, latest: i64) -> None:
        """Orders the keys by their highest bits, in one or two buckets for each key. This is a counting sort."""
        keys, unsorted, starts = self.keys, self._unsorted, self._bucket_starts
        shift: i64 = TIME_SHIFT + 24
        while shift > PORT_SHIFT and latest >> shift - 1 < 2 * count:
            shift -= 1
        buckets = (latest >> shift) + 1
        for bucket in range(buckets):
            starts[bucket] = 0
        for slot in range(count):
            starts[unsorted[slot] >> shift] += 1
        total: i64 = 0
        for bucket in range(buckets):
            size = starts[bucket]
            starts[bucket] = total
            total += size
        for slot in range(count):
            key = unsorted[slot]
            place = starts[key >> shift]
            starts[key >> shift] = place + 1
            keys[place] = key

    def _insertion_sort(self, count: i64) -> None:
        keys = self.keys
        largest: i64 = 0
        for index in range(count):
            key = keys[index]
            if key >= largest:
                largest = key
                continue
            place = index
            while place and keys[place - 1] > key:
                keys[place] = keys[place - 1]
                place -= 1
            keys[place] = key

    def keep_from(self, inbox: Inbox, first: i64) -> None:
        """Leaves only the packets from that place in the order onward, after the others have been taken."""
        left = inbox.count - first
        for index in range(left):
            self._later[index] = inbox.take(self.keys[first + index])
        for index in range(left):
            inbox.packets[index] = self._later[index]
            self._later[index] = NO_PACKET
        inbox.count = left
