"""What a wire leads to, and the turn in which it takes a window's arrivals and events."""

from typing import Final, final

from mypy_extensions import i64

from fabric.engine.event_queue import ARRIVAL, EventQueue
from fabric.engine.inbox import TIME_SHIFT, Inbox, Sorter
from protocols.wire.packet import NOT_ROCE, Packet


class Device:
    def __init__(self, name: str, event_queue: EventQueue) -> None:
        self.event_queue: Final = event_queue
        self.inbox: Final = Inbox()
        self.hops: i64 = 0
        self.name = name

    def receive(self, packet: Packet, port_number: i64, now: i64) -> None:
        raise NotImplementedError

    def prefetch(self) -> i64:
        """Reads the objects that its next turn will need, and returns a sum that has no meaning.

        A large fabric does not fit into the processor's cache. Reads that depend on nothing else overlap, so here a
        dozen objects arrive from memory in the time that one would take later.
        """
        return 0

    @final
    def run(self, start: i64, end: i64, sorter: Sorter) -> i64:
        """Runs the events of one window, and returns how many there were."""
        count = self._take_arrivals(start, end, sorter) if self.inbox.count else i64(0)
        return count + self.event_queue.run_before(end, 0) if self.event_queue.next_time < end else count

    @final
    def _take_arrivals(self, start: i64, end: i64, sorter: Sorter) -> i64:
        inbox, event_queue = self.inbox, self.event_queue
        sorter.sort(inbox, start)
        keys, first_not_due = sorter.keys, end - start << TIME_SHIFT
        taken: i64 = 0
        events: i64 = 0
        while taken < inbox.count and keys[taken] < first_not_due:
            packet = inbox.take(keys[taken])
            taken += 1
            arrival = packet.arrival
            if event_queue.next_time <= arrival:
                events += event_queue.run_before(arrival, ARRIVAL + packet.ingress_key)
            self.hops += i64(packet.opcode != NOT_ROCE)
            self.receive(packet, packet.ingress_key, arrival)
        sorter.keep_from(inbox, taken)
        return events + taken
