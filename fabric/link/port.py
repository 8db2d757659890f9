"""What the ports of switches and NICs share: queues, one frame on the wire at a time, and flow control."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from fabric.engine.event_queue import TRANSMISSION, Event, EventQueue
from fabric.engine.inbox import MAX_PORTS, Inbox
from fabric.link.counters import PauseCounters, TrafficCounters
from fabric.link.wire import Wire
from protocols.classes import ClassScheduler
from protocols.queueing import Queue
from protocols.scheduling import Scheduler, StrictPriority
from protocols.wire.dscp import BY_TOP_BITS
from protocols.wire.framing import Framing
from protocols.wire.packet import PRIORITIES, Packet, PauseFrame

# Why a port drops a frame. What a wire loses, the wire counts.
BUFFER_FULL: Final = "buffer"
NO_ROUTE: Final = "no_route"
TTL_EXPIRED: Final = "ttl"
BY_WATCHDOG: Final = "watchdog"
BY_MARKER: Final = "marker"
BY_NIC: Final = "nic"

NO_DSCP: Final = -1
_BYTES_PER_TURN_SHIFT: Final = 22  # a rate shifted by this is about the bytes of two microseconds


class FlowControl:
    """One port's side of a link layer's flow control. The base class has none."""

    def on_transmit(self, packet: Packet, now: i64) -> None:
        """Takes note of a frame that is leaving: a control frame, or any frame if the port `counts_credits`."""

    def on_link_change(self, now: i64) -> None:
        """Takes note that the link has gone down or come up."""

    def apply_pause(self, pause: PauseFrame, now: i64) -> None:
        """Stops or resumes the port's priorities, as a pause frame from the far end asks."""

    def extend_pauses(self, until: i64, priorities: list[int], now: i64) -> None:
        """Pauses `priorities`, and keeps every pause, running or still to arrive, from timing out before `until`."""

    def send_pause(self, priority: int, quanta: int, now: i64) -> None:
        """Pauses the sender at the far end, or resumes it if `quanta` is zero."""

    def release(self, packet: Packet, now: i64) -> None:
        """Takes note that a packet that came in by this port has left the device."""

    def occupancy(self, frame_bytes: int) -> int:
        """Returns the buffer space that a frame takes."""
        return frame_bytes

    def is_exhausted_by(self, occupancy: int) -> bool:
        """Returns whether that many bytes of one priority leave the far end without credit."""
        return False


_NO_FLOW_CONTROL: Final = FlowControl()
_NO_COUNTERS: Final = PauseCounters()
_NO_QUEUE: Final = Queue()
_STRICT_PRIORITY: Final = StrictPriority()


class Port(Event):
    """The sending side of a link. Its event is scheduled only while something waits to be sent."""

    def __init__(self, event_queue: EventQueue, number: i64, rate: i64, framing: Framing) -> None:
        super().__init__(event_queue, TRANSMISSION + number)
        # What each packet needs comes first, to share cache lines.
        self.counts_credits = False
        self.skips_marker = True  # whether a packet that need not wait is sent without asking a marker
        self.in_use = False  # until then it has nothing to sample
        self.busy_until: i64 = 0
        self.paused_priorities: i64 = 0  # a bit for each priority that is `stopped`, unless a watchdog overrides it
        self.limited: i64 = 0  # a bit for each priority with a rate limit; only a switch sets this
        self.dscp_map = BY_TOP_BITS
        self._byte_time = framing.byte_time(rate)
        self.framing: Final = framing
        # The frames of its first DSCP are what `tx_frames` has beyond all others, so they cost nothing to count.
        self._usual_dscp: i64 = NO_DSCP
        self.tx_frames: i64 = 0
        self.tx_bytes: i64 = 0
        self.busy_time: i64 = 0
        self.far_inbox: Inbox | None = None  # is set when the wire is bypassed
        self.far_port: i64 = 0
        self.latency: i64 = 0
        self.control_frame: Packet | None = None  # is sent before all that waits
        self.classes: ClassScheduler | None = None
        self.backlog: i64 = 0  # a bit for each queue that holds packets
        self.latest_priority: i64 = -1
        self.latest_queue = _NO_QUEUE
        self.last_served: i64 = 0
        self.queue_bytes: i64 = 0
        self.peak_queue_bytes: i64 = 0  # only a switch counts this
        self.discarding: i64 = 0  # a bit for each priority that a watchdog drops
        self._earlier_priority: i64 = -1
        self._earlier_queue = _NO_QUEUE
        self.rate = rate
        self._other_dscp: i64 = NO_DSCP  # the latest other one, with its frames that are not yet in the counters
        self._other_frames: i64 = 0
        self._other_bytes: i64 = 0
        self.ignored: i64 = 0  # a bit for each priority that a watchdog forwards in spite of a pause
        self.stopped: i64 = 0  # a bit for each priority that flow control has stopped
        self.ever_stopped: i64 = 0
        self.pause_rate = rate  # a pause counts bit times at the rate of the link's slower direction
        self.number = number
        self.wire: Wire | None = None
        self.flow_control = _NO_FLOW_CONTROL
        self.scheduler: Scheduler = _STRICT_PRIORITY
        self.queues: dict[int, Queue] = {}
        self.changed_at: dict[int, int] = {}  # when each priority was last stopped or resumed
        self.on_stopped: Callable[[int], None] | None = None
        self._paused_since: i64 = 0
        self._paused_before: i64 = 0
        self.ecn_marks: i64 = 0
        self.trims: i64 = 0
        self.drops: i64 = 0
        self.drops_by_reason: dict[str, int] = {}
        self.pauses_sent: i64 = 0
        self.pauses_received: i64 = 0
        self._counted_priority: i64 = -1  # the latest one, whose counters are kept at hand
        self._counters = _NO_COUNTERS
        self.pauses_by_priority: dict[int, PauseCounters] = {}
        self._by_priority: dict[int, TrafficCounters] = {}
        self._counted_frames: i64 = 0  # of `tx_frames`, those that are in the priorities' counters or have none
        self._counted_bytes: i64 = 0
        self.ports_in_use: list[Port] | None = None  # the sampler's, which it joins when it comes into use

    @final
    def note_use(self) -> None:
        if not self.in_use:
            self.in_use = True
            if self.ports_in_use is not None:
                self.ports_in_use.append(self)

    @final
    def count_drop(self, reason: str) -> None:
        self.drops += 1
        self.drops_by_reason[reason] = self.drops_by_reason.get(reason, 0) + 1

    @final
    def counters(self, priority: int) -> TrafficCounters:
        """Returns a priority's counters, whose frames and bytes only `by_priority` brings up to date."""
        counters = self._by_priority.get(priority)
        if counters is None:
            counters = self._by_priority[priority] = TrafficCounters()
        return counters

    @final
    def by_priority(self) -> dict[int, TrafficCounters]:
        """Returns the counters of each priority that the port has seen. Pause and credit frames have none."""
        self._begin_other(self._other_dscp)
        self._count(self._usual_dscp, self.tx_frames - self._counted_frames, self.tx_bytes - self._counted_bytes)
        return self._by_priority

    def _begin_other(self, dscp: i64) -> None:
        self._count(self._other_dscp, self._other_frames, self._other_bytes)
        self._other_dscp, self._other_frames, self._other_bytes = dscp, 0, 0

    def _count(self, dscp: i64, frames: i64, size: i64) -> None:
        self._counted_frames += frames
        self._counted_bytes += size
        if dscp != NO_DSCP:
            counters = self.counters(self.dscp_map.priority(dscp))
            counters.frames += frames
            counters.bytes += size

    @final
    def pause_counters(self, priority: i64) -> PauseCounters:
        if priority != self._counted_priority:
            self._counted_priority = priority
            self._counters = self.pauses_by_priority.setdefault(priority, PauseCounters())
        return self._counters

    @property
    def paused(self) -> bool:
        """Whether flow control has stopped any priority."""
        return self.stopped != 0

    def new_queue(self, priority: i64) -> Queue:
        return Queue()

    @final
    def queue(self, priority: i64) -> Queue:
        """Returns a priority's queue. The last two are kept at hand, since data and control packets alternate."""
        if priority != self.latest_priority:
            self._change_queue(priority)
        return self.latest_queue

    @final
    def _change_queue(self, priority: i64) -> None:
        if priority != self._earlier_priority:
            if priority not in self.queues:
                self.note_use()
                self.queues[priority] = self.new_queue(priority)
            self._earlier_queue = self.queues[priority]
        self._earlier_priority, self.latest_priority = self.latest_priority, priority
        self._earlier_queue, self.latest_queue = self.latest_queue, self._earlier_queue

    @final
    def dequeue(self, ready: i64) -> Packet:
        """Takes the next packet from one of the `ready` queues, which is `latest_queue` afterward."""
        if ready != 1 << self.last_served:
            self.last_served = self.scheduler.choose(ready, self.queues)
        queue = self.queue(self.last_served)
        packet = queue.pop()
        if not queue.count:
            self.backlog &= ~(1 << self.last_served)
        return packet

    @final
    def bypass_plain_wire(self, longest: i64) -> None:
        """Sends straight to the far device's inbox from now on, if the wire is plain and no longer than `longest`."""
        wire = self.wire
        if wire is not None and wire.is_plain() and wire.latency <= longest and wire.port_number < MAX_PORTS:
            self.far_inbox, self.far_port, self.latency = wire.receiver.inbox, wire.port_number, wire.latency

    @final
    def set_rate(self, rate: i64, now: i64) -> None:
        """Changes the rate, also for the rest of the frame that is leaving. The wire must not be bypassed."""
        if now < self.busy_until and self.wire is not None:
            left: i64 = -(-int(self.busy_until - now) * int(self.rate) // int(rate))
            self.busy_time += now + left - self.busy_until
            self.busy_until = now + left
            self.wire.move_last_frame(self.busy_until)
            if self.pending:
                self.wake(now)
        self.rate, self._byte_time = rate, self.framing.byte_time(rate)

    def send_next(self, now: i64) -> None:
        """Sends a waiting packet if it can, and schedules the next try. It is called only when the port is free."""
        raise NotImplementedError

    @final
    def fire(self, now: i64) -> None:
        if now < self.busy_until:
            self.schedule_by(self.busy_until)
        elif self.control_frame is None:
            self.send_next(now)
        else:
            self._send_control_frame(self.control_frame, now)

    @final
    def _send_control_frame(self, frame: Packet, now: i64) -> None:
        self.control_frame = None
        self.note_use()
        self.flow_control.on_transmit(frame, now)
        self._count(NO_DSCP, 1, frame.frame_bytes)
        self._put_on_wire(frame, now)
        self.schedule_by(self.busy_until)

    @final
    def wake(self, now: i64) -> None:
        """Makes the port look for work as soon as it is free, after the other events of that instant."""
        self.schedule_by(now if now > self.busy_until else self.busy_until)

    @final
    def transmit(self, packet: Packet, now: i64) -> None:
        if packet.dscp != self._usual_dscp:
            self._count_apart(packet)
        self._put_on_wire(packet, now)

    @final
    def _count_apart(self, packet: Packet) -> None:
        if self._usual_dscp == NO_DSCP:
            self.note_use()
            self._usual_dscp = packet.dscp
            return
        if packet.dscp != self._other_dscp:
            self._begin_other(packet.dscp)
        self._other_frames += 1
        self._other_bytes += packet.frame_bytes

    @final
    def time_of(self, frame_bytes: i64) -> i64:
        """Returns how long a frame takes to send."""
        if self._byte_time:
            return (frame_bytes + self.framing.gap) * self._byte_time
        return self.framing.time(frame_bytes, self.rate)

    @final
    def _put_on_wire(self, packet: Packet, now: i64) -> None:
        duration = self.time_of(packet.frame_bytes)
        self.busy_until = now + duration
        self.busy_time += duration
        self.tx_frames += 1
        self.tx_bytes += packet.frame_bytes
        if self.counts_credits:
            self.flow_control.on_transmit(packet, now)
        inbox = self.far_inbox
        if inbox is None:
            self.emit(packet, now)
        else:
            packet.arrival = self.busy_until + self.latency
            packet.ingress_key = self.far_port
            inbox.add(packet)

    @final
    def prefetch(self) -> i64:
        """Reads one field from each of its cache lines that a packet needs, and the objects that they point to."""
        own = self.time + self.limited + self.tx_bytes + self.backlog + self.rate
        queue, inbox = self.latest_queue, self.far_inbox
        return own + queue.count + queue.peak_bytes + (i64(0) if inbox is None else inbox.count)

    @final
    def prefetch_slots(self) -> i64:
        """Reads the slots of its queue and of the far inbox into which its next packets will go."""
        total, inbox = self.latest_queue.prefetch_ring(), self.far_inbox
        if inbox is not None and inbox.count < len(inbox.packets):
            packets = inbox.packets
            total += packets[inbox.count].arrival
        return total

    @final
    def prefetch_packets(self) -> i64:
        """Reads the packets that it may send in its next turn."""
        return self.latest_queue.prefetch(self.rate >> _BYTES_PER_TURN_SHIFT)

    @final
    def wire_bytes(self) -> i64:
        return self.tx_bytes + self.framing.gap * self.tx_frames

    def emit(self, packet: Packet, now: i64) -> None:
        wire = self.wire
        assert wire is not None
        wire.put(packet, self.busy_until)

    @final
    def set_stopped(self, stopped: i64, now: i64) -> None:
        self.note_use()
        self._paused_before = self.paused_time(now)
        self._paused_since = now
        for priority in range(PRIORITIES):
            if (stopped ^ self.stopped) >> priority & 1:
                self.pause_counters(priority).time = self.priority_paused_time(priority, now)
                self.changed_at[priority] = now
        self.ever_stopped |= stopped
        if stopped & ~self.stopped and self.on_stopped is not None:
            self.on_stopped(now)
        was_paused = self.paused_priorities
        self.stopped = stopped
        self.paused_priorities = stopped & ~self.ignored | self.discarding
        if was_paused & ~self.paused_priorities:
            self.wake(now)

    @final
    def paused_time(self, now: i64) -> i64:
        """Returns the total time for which at least one priority has been stopped."""
        return self._paused_before + now - self._paused_since if self.stopped else self._paused_before

    @final
    def priority_paused_time(self, priority: i64, now: i64) -> i64:
        """Returns the total time for which one priority has been stopped."""
        if not self.ever_stopped >> priority & 1:
            return 0
        if self.ever_stopped == 1 << priority:  # the usual case, which needs no look-up
            return self.paused_time(now)
        ended = self.pauses_by_priority[priority].time
        return ended + now - self.changed_at[priority] if self.stopped >> priority & 1 else ended
