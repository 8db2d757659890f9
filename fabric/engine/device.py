"""What a wire leads to, and the turn in which it takes a window's arrivals and events."""

from typing import Final, final

from mypy_extensions import i64

from fabric.engine.event_queue import ARRIVAL, EventQueue
from fabric.engine.inbox import SLOT_MASK, Inbox, Sorter
from protocols.wire.packet import NO_PACKET, NOT_ROCE, Packet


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

        A large fabric does not fit into the processor's cache. Reads that do not depend on each other overlap, so here
        a dozen objects arrive from memory in the time that one would take later.
        """
        return self.inbox.prefetch()

    def prefetch_early(self) -> i64:
        """Reads the objects that `prefetch` begins with. The clock calls this for a whole block of devices in a row."""
        inbox = self.inbox
        first = inbox.packets[0].arrival if inbox.count else i64(0)
        return first + self.event_queue.timers_made + self.event_queue.tournament.winner

    @final
    def run(self, start: i64, end: i64, sorter: Sorter) -> i64:
        """Runs the events of one window, and returns how many there were."""
        count = self._take_arrivals(start, end, sorter) if self.inbox.count else i64(0)
        return count + self.event_queue.run_before(end, 0) if self.event_queue.next_time < end else count

    @final
    def _take_arrivals(self, start: i64, end: i64, sorter: Sorter) -> i64:
        due = sorter.sort(self.inbox, start, end)
        keys, packets, event_queue = sorter.keys, self.inbox.packets, self.event_queue
        events, hops = due, due
        for index in range(due):
            slot = keys[index] & SLOT_MASK
            packet = packets[slot]
            packets[slot] = NO_PACKET
            if event_queue.next_time <= packet.arrival:
                events += event_queue.run_before(packet.arrival, ARRIVAL + packet.ingress_key)
            if packet.opcode == NOT_ROCE:
                hops -= 1
            self.receive(packet, packet.ingress_key, packet.arrival)
        sorter.close_gaps(self.inbox, due)
        self.hops += hops
        return events
