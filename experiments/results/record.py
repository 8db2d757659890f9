"""`RunRecord`: the plain tables that an engine hands over when a run ends. Times are in picoseconds.

What only packets have is None in a record of the flow model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from experiments.support.measurements import CollectiveRecord, FlowRecord, GpuTimeline, StepCollective, StepRecord
from topologies.layout import LinkEnd

COUNTERS = ("packet_hops", "drops", "ecn_marks", "cnps", "pfc_pauses", "retransmits", "trims")
MAX_FRAMES = 10_000  # in the record of a small run


class Drops(NamedTuple):
    """A port's dropped frames by reason. Each frame has one reason."""

    buffer: int = 0
    no_route: int = 0
    ttl: int = 0
    watchdog: int = 0
    marker: int = 0
    nic: int = 0
    link_down: int = 0
    loss: int = 0

    @property
    def on_wire(self) -> int:
        return self.link_down + self.loss


class PacketCounters(NamedTuple):
    """What a port has counted of its packets, beside its thresholds."""

    tx_frames: int
    peak_queue_bytes: int
    ecn_marks: int
    trims: int
    drops: Drops
    pauses_sent: int
    pauses_received: int
    paused_time: int
    kmin_bytes: int | None
    kmax_bytes: int | None
    peak_ingress_bytes: int | None
    xoff_bytes: int | None


class PortRecord(NamedTuple):
    """The counters of a port's sending side. docs/results.md explains each."""

    end: LinkEnd
    role: str
    up: bool
    tx_bytes: int
    wire_bytes: int  # with each frame's preamble and gap
    busy_time: int
    link_downs: int
    down_time: int
    packets: PacketCounters | None = None

    @property
    def counted(self) -> PacketCounters:
        """`packets`, for a reader that knows that the packet engine made this record."""
        assert self.packets is not None
        return self.packets


class PriorityRecord(NamedTuple):
    """The counters of one priority at one port."""

    end: LinkEnd
    priority: int
    pauses_sent: int | None
    pauses_received: int | None
    paused_time: int | None
    tx_frames: int | None
    tx_bytes: int
    peak_queue_bytes: int | None
    ecn_marks: int | None
    trims: int | None
    drops: int | None


class CopyRecord(NamedTuple):
    """One GPU's copies through host memory in one direction."""

    host: str
    server: int
    direction: str  # "send" out of the GPU, or "receive" into it
    copies: int | None
    copied_bytes: int
    busy_time: int
    latency: int  # of one copy
    first_start: int
    last_end: int


class Sender(NamedTuple):
    traffic: str
    src: str
    dst: str
    qp: int


class Bottleneck(NamedTuple):
    """A link at which a connection lost time in the flow model."""

    link: LinkEnd
    rate: int  # that it had then, which is zero while it was down
    lost_time: int
    held_by: str = ""  # "weight", "strict" or "limit", for time in which the port did not serve its class


class ConnectionRecord(NamedTuple):
    """One sending queue pair: its life, its waits and the links that its packets took."""

    sender: Sender
    start: int
    end: int
    packets: int
    tx_bytes: int
    ideal: int | None  # of its flow, if it was the last of that flow's queue pairs to end
    waits: tuple[int, ...] | None  # for the port, paused, rate-limited, resending, and queued in the network
    state: str
    path: list[LinkEnd]
    return_path: list[LinkEnd]
    priorities: list[int]  # on each link of the path, and then of the return path
    bottlenecks: Sequence[Bottleneck] = ()
    credit_wait: int = 0  # the part of its rate-limited time in which it lacked only the receiver's credit
    delivered_bytes: int = 0  # of payload, each counted once


class PacketSample(NamedTuple):
    """What only packets give a sample: lists by port, and then by watched sender."""

    queue_bytes: list[int]
    busy_time: list[int]
    paused_time: list[int]
    ever_paused: list[int]  # a bit for each priority
    priority_paused_time: dict[tuple[int, int], int]  # by port and priority, where several have been paused
    allowed_rate: list[float]
    window: list[float]
    variables: list[list[float] | None]
    by_priority: dict[tuple[int, int], tuple[int, int]]  # queued and sent bytes, where ports have classes

    def paused_time_of(self, port: int, priority: int) -> int:
        if self.ever_paused[port] == 1 << priority:
            return self.paused_time[port]
        return self.priority_paused_time.get((port, priority), 0)


class SampleRecord(NamedTuple):
    """The state of every port and every watched sender at one time. Bytes and times are running totals."""

    time: int
    wire_bytes: Sequence[float]
    sent_bytes: Sequence[float]
    packets: PacketSample | None = None
    by_priority: Mapping[tuple[int, int], float] = {}  # the flow model's bytes, by port and priority
    counts: Mapping[str, Mapping[int, int]] = {}  # marks, trims and drops by port, in the samples that read them

    @property
    def counted(self) -> PacketSample:
        """`packets`, for a reader that knows that the packet engine made this record."""
        assert self.packets is not None
        return self.packets


class FrameRecord(NamedTuple):
    """One frame's crossing of one link. docs/results.md explains each field."""

    arrived: int
    sent: int
    node: str
    port: int
    peer: str
    kind: str
    frame_bytes: int
    src: str = ""
    dst: str = ""
    dest_qp: int | None = None
    psn: int | None = None
    marked: int | None = None


class IdealRecord(NamedTuple):
    """What the hardware could give one iteration of a collective, or one training step."""

    traffic: str
    measured: int | None
    bound: int
    bottleneck: str


class LimitRecord(NamedTuple):
    """A host-side limit, with the time that it adds to one iteration or step. docs/explain.md lists the kinds."""

    traffic: str
    kind: str
    lost: int | None  # None for flows
    actual: float | None
    best: float | None
    hosts: list[str]


@dataclass(frozen=True)
class RunRecord:
    status: str
    cause: str
    stopped: str  # what was left undone at `stop_time`; empty if nothing was
    unfinished_flows: int
    end_time: int
    delivered_bytes: int
    counters: Mapping[str, int | None]
    flows: list[FlowRecord]
    collectives: list[CollectiveRecord]
    ideals: list[IdealRecord]
    host_limits: list[LimitRecord]
    steps: list[StepRecord] | None  # None without a training job
    step_collectives: list[StepCollective]
    timelines: list[GpuTimeline]
    tensors: dict[str, bytes | None]  # by traffic: its result as a .npy file
    events: list[tuple[int, str, str, str]]
    ports: list[PortRecord]
    priorities: list[PriorityRecord]
    copies: list[CopyRecord]
    connections: Sequence[ConnectionRecord]
    samples: list[SampleRecord]
    watched_senders: list[Sender]
    variables: list[str]  # the controller's `plotted`
    series_ports: int  # how many ports each measure picks for the time series
    facts: dict[str, object]  # for run.json: how the run was made
    frames: Sequence[FrameRecord] = ()  # of a small run
