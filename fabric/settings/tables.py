"""The scenario tables that devices are built from. This is the only place where their keys are declared."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from fabric.settings.fields import (
    Alpha,
    AlphaOrAuto,
    Bytes,
    CountOrAuto,
    Delay,
    DscpMap,
    FlagOrAuto,
    HeaderBytes,
    HeaderBytesOrAuto,
    LaneBuffer,
    PayloadSize,
    PositiveHeaderBytes,
    PositiveSizeOrAuto,
    PositiveTime,
    Probability,
    Rate,
    Size,
    SizeOrAuto,
    Table,
    TableWithPlugins,
    Time,
    TimeOrAuto,
    TransferSize,
    written,
)
from protocols.link.pfc import MAX_QUANTA
from protocols.wire.packet import GAP_BYTES, MIN_FRAME_BYTES, PSN_MASK
from protocols.wire.telemetry import TELEMETRY_BYTES
from topologies.layout import LinkEnd

HashField = Literal["src_ip", "dst_ip", "src_port", "dst_port", "dest_qp"]


class SwitchTable(TableWithPlugins):
    buffer: Size = written("32MiB")
    """The size of each switch's buffer, including its headroom."""
    latency: Delay = written("0ns")
    """A delay that a switch adds to each frame that it receives."""
    reduction_latency: Delay = written("0ns")
    """The time that a switch takes to combine one fragment of an in-switch reduction."""
    balance: str = "ecmp"
    """How a switch [chooses among equal paths](clusters.md#load-balancing): `"ecmp"`, `"flowlet"`, `"spray"`,
    `"adaptive"`, `"pinned"` or [your own balancer](extending.md#a-balancer)."""
    hash_fields: Annotated[list[HashField], Field(min_length=1)] = written(["src_ip", "dst_ip", "src_port", "dst_port"])
    """The header fields that `"ecmp"` hashes. Choose from `src_ip`, `dst_ip`, `src_port`, `dst_port` and `dest_qp`."""
    hash_seed: Literal["per-switch", "shared"] = "per-switch"
    """With `"per-switch"` each switch hashes differently, and with `"shared"` all compute the same hash."""
    flowlet_gap: PositiveTime = written("20us")
    """How long a flow must be silent before flowlet balancing may move it to another path."""
    dscp_map: DscpMap = written({})
    """[The priority of each DSCP](qos.md#dscp), as in `{ 3 = 3, others = 1 }`. By default it is the DSCP divided by
    8."""
    lossy_alpha: AlphaOrAuto = written("auto")
    """A lossy queue may hold this factor times the free part of the shared pool. `auto` is 1 if there is a lossless
    priority or a `[[qos]]` table, and otherwise sets no limit."""
    queue_limit: PositiveSizeOrAuto = written("auto")
    """The most that each lossy data queue of a port may hold. `auto` sets no limit, except [under
    UET](uet.md#defaults)."""
    trim: FlagOrAuto = written("auto")
    """Whether a packet that does not fit is cut down to its headers, if its transport can use those. `auto` is true
    under UET."""


class EcnTable(TableWithPlugins):
    enabled: bool = True
    """Whether switches mark packets."""
    marker: str = "red"
    """The rule for marking. `"red"` is random early detection, which follows the keys below. You can also name [your
    own marker](extending.md#a-marker)."""
    mark_at: Literal["dequeue", "enqueue"] = "dequeue"
    """Whether a packet is marked as it leaves its queue (`"dequeue"`) or as it joins it (`"enqueue"`)."""
    kmin: SizeOrAuto = written("auto")
    """Marking begins at a queue of `kmin`, and above `kmax` every packet is marked. `auto` gives 100 kB and 400 kB at
    100 Gb/s, and scales those with the port's rate. A size that you give is not scaled."""
    kmax: SizeOrAuto = written("auto")
    pmax: Probability = 0.2
    """The chance of a mark at a queue of `kmax`. [UET](uet.md#defaults) has other defaults for `kmin`, `kmax` and
    `pmax`."""
    host_ports: FlagOrAuto = written("auto")
    """Whether the ports that lead to hosts mark packets. `auto` is true, except under UET's receiver credits."""

    def thresholds(self, rate: int, auto: tuple[int, int] | None = None) -> tuple[int, int]:
        """Returns Kmin and Kmax for a port of that rate. `auto` takes the place of RoCE's defaults."""
        kmin, kmax = auto or (100_000 * rate // 10**11, 400_000 * rate // 10**11)
        return kmin if self.kmin is None else self.kmin, kmax if self.kmax is None else self.kmax


class PfcTable(Table):
    enabled: bool = True
    """Whether PFC is on. Without it every priority is lossy. The default is false if all the traffic uses UET."""
    priorities: list[Annotated[int, Field(ge=0, le=7)]] = written([3])
    """The priorities that PFC makes lossless."""
    alpha: Alpha = 1.0
    """The dynamic XOFF threshold. A switch pauses a port and priority that holds more than this factor times the free
    part of the shared pool."""
    xoff: PositiveSizeOrAuto = written("auto")
    """A fixed XOFF threshold, which replaces the dynamic one. With `auto`, `alpha` applies."""
    xon_offset: SizeOrAuto = written("auto")
    """How far below the XOFF threshold the buffer must drain before a pause ends. `auto` is two frames."""
    headroom: SizeOrAuto = written("auto")
    """The buffer that each port and lossless priority has for the data that arrives after a pause. `auto` is [what the
    link needs](model.md#pauses-and-headroom)."""
    reserved: Bytes = 0
    """Bytes that each port and lossless priority has to itself. It fills them before it uses the shared pool."""
    quanta: Annotated[int, Field(ge=1, le=MAX_QUANTA)] = MAX_QUANTA
    """The length of a pause, in units of the time that 512 bits take on the link."""

    @field_validator("priorities")
    @classmethod
    def _sort(cls, priorities: list[int]) -> list[int]:
        return sorted(set(priorities))


class PortTable(Table):
    rate: Rate
    delay: Delay | None = None
    kmin: Bytes | None = None
    kmax: Bytes | None = None
    pmax: Probability | None = None
    alpha: Alpha | None = None
    headroom: Bytes | None = None
    queue_limit: Size | None = None

    def matches(self, end: LinkEnd) -> bool:
        return self.rate == end.rate and self.delay in (None, end.delay)


class WireTable(Table):
    data_overhead: HeaderBytesOrAuto = written("auto")
    """The bytes that a data frame has besides its payload, which is then not padded. `auto` counts the real headers."""
    ack_bytes: HeaderBytesOrAuto = written("auto")
    """The size of an ACK or a NAK. `auto` is the real size."""
    pause_bytes: PositiveHeaderBytes = MIN_FRAME_BYTES
    """The size of a PFC frame."""
    telemetry_bytes: HeaderBytes = TELEMETRY_BYTES
    """The bytes that are added to data packets and ACKs if the controller uses telemetry."""
    gap: HeaderBytes = GAP_BYTES
    """The bytes of preamble and inter-frame gap that go with each frame."""
    round_down_to: Delay = written("0ps")
    """If this is not zero, serialisation and pacing times are rounded down to a multiple of it."""
    round_exact_times: bool = False
    """Whether a time that is already a multiple of `round_down_to` is also lowered by one step, as in HPCC's ns-3
    simulator."""
    tie_order: Literal["port", "ns3"] = "port"
    """The order of events that fall on the same instant on a host's link. `"port"` takes frames in the order of their
    ports, and `"ns3"` in the order in which they were sent."""
    telemetry_sent_unit: Size = 128
    """The units, in bytes, in which the telemetry header counts the bytes sent and the bytes queued."""
    telemetry_queue_unit: Size = 80

    @model_validator(mode="after")
    def _needs_a_step(self) -> "WireTable":
        if self.round_exact_times and not self.round_down_to:
            raise ValueError("round_exact_times has no effect without round_down_to; set that too, or remove it")
        return self

    def unlike_real_frames(self) -> list[str]:
        real = {
            "data_overhead": (None, "a real data frame has 62 bytes besides its payload, pad and extension headers"),
            "ack_bytes": (None, "a real ACK has 66 bytes"),
            "pause_bytes": (MIN_FRAME_BYTES, f"a real PFC frame has {MIN_FRAME_BYTES} bytes"),
            "telemetry_bytes": (TELEMETRY_BYTES, f"the real header has {TELEMETRY_BYTES} bytes"),
            "gap": (GAP_BYTES, f"Ethernet's preamble and gap take {GAP_BYTES} bytes"),
            "round_down_to": (0, "no real frame beats its link's rate"),
            "tie_order": ("port", "a real frame does not say when it was sent"),
        }
        return [f"wire.{key} ({reason})" for key, (value, reason) in real.items() if getattr(self, key) != value]


class NicTable(TableWithPlugins):
    transport: str = "rc"
    """The transport: `"rc"`, which is the reliable connection of RoCE and InfiniBand, [`"uet"`](uet.md), or [your
    own](extending.md#a-transport)."""
    spray: Literal["reps", "oblivious", "bitmap"] = "reps"
    """How UET [picks each packet's path](uet.md#spraying): `"reps"`, `"oblivious"` or `"bitmap"`."""
    mtu: PayloadSize = 4096
    """The largest payload of a packet, in bytes. It is a multiple of 4 from 64 to 9000. Real NICs offer the powers of
    two from 256 to 4096."""
    ack_every: Annotated[int, Field(ge=1, le=65_536)] = 1
    """The sender asks for an ACK after this many packets, and also at the end of each message."""
    qps: CountOrAuto = written("auto")
    """The number of queue pairs to each peer. `auto` gives one for each port of the NIC."""
    timeout: TimeOrAuto = written("auto")
    """How long a sender waits for an ACK before it sends again. `auto` is 16 ms, except [under
    UET](uet.md#defaults)."""
    retries: Annotated[int, Field(ge=0, le=10**6)] = 7
    """How many times a sender tries again without progress before it gives the connection up."""
    latency: Delay = written("0ns")
    """A delay that a NIC adds to each frame that it receives."""
    first_psn: Annotated[int, Field(ge=0, le=PSN_MASK)] = 0
    """The first packet sequence number of each connection."""
    recovery: Literal["auto", "go-back-n", "selective-repeat", "reorder"] = "auto"
    """How a connection [recovers from a loss](model.md#loss-recovery): `"go-back-n"`, `"selective-repeat"` or
    `"reorder"`. `auto` is `"reorder"` if the load balancing reorders packets, and otherwise `"go-back-n"`."""
    reorder_timeout: PositiveTime = written("500us")
    """With `"reorder"`, how long a packet may be missing before it counts as lost."""
    nak_interval: Time = written("0us")
    """With go-back-N, how long the receiver waits for a missing packet before it sends another NAK. Zero means that it
    sends only one."""
    pause_acks: bool = True
    """Whether a pause also holds back the NIC's ACKs."""
    window: Literal["controller", "none", "bdp", "bdp-by-rate"] = "controller"
    """The sender's window. `"controller"` leaves it to the controller, `"none"` removes it, and `"bdp"` fixes it at the
    bandwidth-delay product. `"bdp-by-rate"` scales that product by the sender's rate over the line rate."""
    base_rtt: TimeOrAuto = written("auto")
    """The idle round-trip time and the bandwidth-delay product that controllers and windows work with. `auto` takes
    those of each connection's own path."""
    bdp: PositiveSizeOrAuto = written("auto")
    pace: bool = True
    """Whether the sender keeps to its controller's rate. If not, it sends at line rate and only the window limits
    it."""
    repace: bool = True
    """Whether a change of rate also changes the departure time of the packet that is already waiting."""

    @field_validator("mtu")
    @classmethod
    def _whole_words(cls, mtu: int) -> int:
        if mtu % 4:
            raise ValueError(f"must be a multiple of 4, since only a message's last packet is padded, not {mtu}")
        return mtu


class LinkTable(Table):
    layer: Literal["rocev2", "rocev1", "infiniband"] = "rocev2"
    """The [link layer](clusters.md#link-layers): `"rocev2"`, `"rocev1"` or `"infiniband"`. The last two ignore `[ecn]`,
    and InfiniBand also ignores `[pfc]` and `switch.buffer`."""
    lane_buffer: LaneBuffer = written("128KiB")
    """On InfiniBand, the buffer of each port and virtual lane. The default is also the largest size allowed."""


class WatchdogTable(Table):
    enabled: bool = False
    """Whether switches watch for queues that stay paused."""
    detection: PositiveTime = written("2ms")
    """How long a queue must be paused before the watchdog acts. The switch operating system SONiC uses 200 ms for this
    and for `restoration`."""
    restoration: PositiveTime = written("2ms")
    """How long the queue must then be free of pauses before the watchdog stops acting."""
    action: Literal["drop", "forward"] = "drop"
    """What the watchdog does with the queue's packets. `"drop"` discards them, and `"forward"` sends them in spite of
    the pause."""


class PinnedPath(Table):
    src: str
    dst: str
    via: Annotated[list[str], Field(min_length=1)]


Efficiency = Annotated[float, Field(ge=0.25, le=1)]

# The rates are NVIDIA's, for one direction. docs/nccl.md says how the other values were fitted.
SERVER_PRESETS: dict[str, dict[str, object]] = {
    "a100": {"gpus": 8, "nvlink_rate": "2400Gbps", "reduction": False, "efficiency": 0.76, "launch_latency": "30us"},
    "h100": {"gpus": 8, "efficiency": 0.77, "reduction_efficiency": 0.59, "launch_latency": "35us"},
}
SERVER_PRESETS["h200"] = SERVER_PRESETS["h100"]
SERVER_PRESETS["b200"] = SERVER_PRESETS["h100"] | {"nvlink_rate": "7200Gbps"}
SERVER_PRESETS["gb200"] = SERVER_PRESETS["b200"] | {"gpus": 72}


class ServerTable(Table):
    preset: Literal["none", "a100", "h100", "h200", "b200", "gb200"] = "none"
    """A kind of server, which gives [other defaults](nccl.md#presets) to the keys below: `"a100"`, `"h100"`, `"h200"`,
    `"b200"` or `"gb200"`."""
    gpus: CountOrAuto = written("auto")
    """The number of GPUs in a server. `auto` is `topology.rails` in a `rail` fabric. Elsewhere it is 1, which means
    that there is no NVLink."""
    nics: CountOrAuto = written("auto")
    """The number of NICs in a server. `auto` gives one to each GPU. With [fewer](clusters.md#fewer-nics-than-gpus),
    neighbouring GPUs share a NIC."""
    nvlink_rate: Rate = written("3600Gbps")
    """The rate and the delay between a GPU and the NVSwitch, in each direction."""
    nvlink_delay: Delay = written("300ns")
    transfer: TransferSize = written("64KiB")
    """How much data NVLink moves at a time, up to 256 KiB."""
    efficiency: Efficiency = 1.0
    """The share of NVLink's rate that carries payload, from 0.25 to 1."""
    reduction: bool = True
    """Whether the NVSwitch can reduce data and copy it to several GPUs."""
    reduction_efficiency: Efficiency = 1.0
    """The value that replaces `efficiency` while the NVSwitch does so."""
    launch_latency: Delay = written("0us")
    """The time that passes before a rank begins any collective. [NCCL](nccl.md#constants) uses its own latencies in
    place of a preset's."""
    gpudirect: bool = True
    """Whether NICs reach the GPUs' memory directly. If not, data for the network is [copied through host
    memory](clusters.md#without-gpudirect) at both ends."""
    copy_rate: Rate = written("200Gbps")
    """The rate and the latency of those copies, for each GPU and direction. The defaults are round figures for PCIe 4.0
    x16."""
    copy_latency: Delay = written("5us")

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, table: Any) -> Any:
        return SERVER_PRESETS.get(str(table.get("preset")).lower(), {}) | table if isinstance(table, dict) else table
