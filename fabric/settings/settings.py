"""Everything that devices are built from: the scenario's tables, its chosen plug-ins, and what follows from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from fabric.settings.nccl import NcclTable
from fabric.settings.qos import QosTable, service_classes
from fabric.settings.tables import (
    EcnTable,
    LinkTable,
    NicTable,
    PfcTable,
    PinnedPath,
    PortTable,
    ServerTable,
    SwitchTable,
    WatchdogTable,
    WireTable,
)
from protocols.balancing import Balancer
from protocols.cc import Controller
from protocols.classes import ServiceClass
from protocols.link.link_layers import LINK_LAYERS, LinkLayer
from protocols.link.pfc import needed_headroom
from protocols.queueing import Marker
from protocols.transport import DEFAULT_TIMEOUT, Endpoint
from protocols.uet.defaults import Defaults
from protocols.units import SECOND
from protocols.wire.dscp import BY_TOP_BITS, DSCPS, DscpMap, bit_mask
from protocols.wire.framing import AS_BUILT, Framing
from protocols.wire.opcodes import ACKNOWLEDGE, CNP, ONLY, WITH_IMMEDIATE, WRITE
from protocols.wire.packet import CNP_DSCP, CNP_PRIORITY, GAP_BYTES, MIN_FRAME_BYTES, NOT_ROCE, priority_of
from protocols.wire.telemetry import Units
from protocols.wire.uet_packet import LAST_HOP_DSCP, TRIMMED_DSCP
from topologies.layout import Layout, LinkEnd

CNP_RESERVE_PER_PORT = 1024

T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Chosen(Generic[T]):
    """The class of a plug-in, with its parsed parameters."""

    cls: type[T]
    params: dict[str, Any]


@dataclass(frozen=True)
class PortSettings:
    kmin: int
    kmax: int
    pmax: float
    alpha: float
    headroom: int
    mark_at: str
    xoff: int = 0  # zero selects the dynamic threshold
    queue_limit: int | None = None  # these two are for a lossy priority
    lossy_alpha: float = 0


class Connections(NamedTuple):
    """What may differ from one traffic entry's connections to another's."""

    nic: NicTable
    controller: Chosen[Controller]
    transport: Chosen[Endpoint]


@dataclass(frozen=True)
class Settings:
    """In these tables `ecn.enabled`, `pfc.priorities` and `nic.recovery` hold what takes effect."""

    seed: int
    switch: SwitchTable
    ecn: EcnTable
    pfc: PfcTable
    nic: NicTable
    link: LinkTable
    wire: WireTable
    watchdog: WatchdogTable
    server: ServerTable
    nccl: NcclTable
    pins: list[PinnedPath]
    port_rules: list[PortTable]
    gpus_per_server: int
    first_priority: int  # of the three that a dragonfly uses
    controller: Chosen[Controller]
    balancer: Chosen[Balancer]
    marker: Chosen[Marker]
    transport: Chosen[Endpoint]
    # The lowest rate of each port that a fault slows while its peer still sends at the link's rate.
    one_way_rates: dict[LinkEnd, int] = field(default_factory=dict)
    qos: list[QosTable] = field(default_factory=list)
    # Where packets carry their priority, as a service level or for a dragonfly to raise, NICs put it into the DSCP.
    rewrites_dscp: bool = False
    by_traffic: dict[str, Connections] = field(default_factory=dict)
    in_switches: Connections | None = None  # of aggregation trees, where those cannot use their traffic's
    dscps: dict[str, set[int]] = field(default_factory=dict)  # that each enabled entry's data has on the wire
    small_queues: Defaults | None = None  # if some transport is made for those

    def with_connections(self, own: Connections) -> "Settings":
        return replace(self, nic=own.nic, controller=own.controller, transport=own.transport)

    @cached_property
    def _for_traffic(self) -> dict[str, "Settings"]:
        """Entries that are alike share one object, and with it all that it has worked out."""
        alike: list[Connections] = []
        for own in self.by_traffic.values():
            alike += [] if own in alike else [own]
        made = list(map(self.with_connections, alike))
        return {name: made[alike.index(own)] for name, own in self.by_traffic.items()}

    def for_traffic(self, name: str) -> "Settings":
        """Returns the settings with a traffic entry's own transport, controller and queue pairs."""
        return self._for_traffic.get(name, self)

    @cached_property
    def in_use(self) -> list["Settings"]:
        """The distinct ones of the enabled traffic entries, or without traffic the usual ones."""
        return list({id(own): own for own in map(self.for_traffic, self.dscps)}.values()) or [self]

    @property
    def timeout(self) -> int:
        return self.nic.timeout or DEFAULT_TIMEOUT

    @property
    def layer(self) -> LinkLayer:
        return LINK_LAYERS[self.link.layer]

    @cached_property
    def framing(self) -> Framing:
        wire, gap = self.wire, self.wire.gap if self.layer.is_ethernet else 0
        sizes = wire.data_overhead or AS_BUILT, wire.ack_bytes or AS_BUILT, wire.pause_bytes, wire.telemetry_bytes
        return Framing(*sizes, gap, wire.round_down_to, self.layer.header_bytes, wire.round_exact_times)

    @cached_property
    def telemetry_units(self) -> Units:
        return Units(self.wire.telemetry_sent_unit, self.wire.telemetry_queue_unit)

    def priority_of(self, dscp: int) -> int:
        """Returns the priority that the scenario's map gives a DSCP. Its `others` leaves control packets alone."""
        named, control = self.switch.dscp_map, (CNP_DSCP, *((TRIMMED_DSCP, LAST_HOP_DSCP) if self._trims else ()))
        return named.get(str(dscp), CNP_PRIORITY if dscp in control else named.get("others", priority_of(dscp)))

    def dscp_on_wire(self, dscp: int) -> int:
        return self.priority_of(dscp) << 3 | dscp & 7 if self.rewrites_dscp else dscp

    @cached_property
    def dscp_map(self) -> DscpMap:
        """That of the devices."""
        is_plain = self.rewrites_dscp or not self.switch.dscp_map
        return BY_TOP_BITS if is_plain else DscpMap(list(map(self.priority_of, range(DSCPS))))

    def _priorities_of(self, names: Iterable[str]) -> set[int]:
        return {self.dscp_map.priority(dscp) for name in names for dscp in self.dscps[name]}

    @cached_property
    def data_priorities(self) -> set[int]:
        return self._priorities_of(self.dscps)

    @cached_property
    def service_classes(self) -> list[ServiceClass]:
        return service_classes(self.qos, {CNP_PRIORITY, *self._only_for_control})

    @cached_property
    def _only_for_control(self) -> set[int]:
        """The priorities of CNPs and trimmed packets, unless data travels in them too."""
        dscps = (CNP_DSCP, TRIMMED_DSCP, LAST_HOP_DSCP) if self.trimmable else (CNP_DSCP,)
        return set(map(self.dscp_map.priority, dscps)) - self.data_priorities

    @cached_property
    def has_classes(self) -> bool:
        """Whether ports share their rate by priority. With one class of traffic, taking turns does the same."""
        firsts = {self.dscp_map.priority(min(dscps)) for dscps in self.dscps.values() if dscps}
        used = firsts if self.rewrites_dscp and not self.layer.has_credits else self.data_priorities
        is_needed = len(used) > 1 or bool(self._only_for_control - {CNP_PRIORITY})
        return any(table.schedules for table in self.qos) or (is_needed and self.wire.tie_order == "port")

    @cached_property
    def _trims(self) -> bool:
        return self.small_queues is not None if self.switch.trim is None else self.switch.trim

    @cached_property
    def trimmable(self) -> int:
        """A bit for each DSCP whose packets a switch trims where it would drop them."""
        readers = [name for name in self.dscps if self.by_traffic[name].transport.cls.reads_trimmed]
        dscps = {dscp for name in readers if self._trims for dscp in self.dscps[name]}
        return bit_mask([dscp in dscps for dscp in range(DSCPS)])

    @cached_property
    def small_priorities(self) -> set[int]:
        """The lossy priorities whose traffic is all made for small queues."""
        others = [name for name in self.dscps if not self.by_traffic[name].transport.cls.is_lossy]
        return self.data_priorities - self._priorities_of(others) - {CNP_PRIORITY, *self.pfc.priorities}

    @cached_property
    def small_dscps(self) -> int:
        """A bit for each DSCP in those priorities."""
        return bit_mask([self.dscp_map.priority(dscp) in self.small_priorities for dscp in range(DSCPS)])

    def marks(self, priority: int, faces_host: bool) -> bool:
        if not self.ecn.enabled or any(table.priority == priority and table.ecn is False for table in self.qos):
            return False
        if self.trimmable and priority in self._only_for_control:
            return False  # only data is marked
        if not faces_host or self.ecn.host_ports is not None:
            return not faces_host or bool(self.ecn.host_ports)
        others = [name for name in self.dscps if not self.by_traffic[name].controller.cls.uses_credits]
        return priority not in self.data_priorities - self._priorities_of(others)

    @cached_property
    def transport_framing(self) -> Framing:
        return self.transport.cls.framing(self.framing, self.controller.cls)

    def frame_bytes(self, opcode: int, payload_bytes: int) -> int:
        """Returns the size of a frame, with the headers that the controller and the transport add."""
        telemetry, header_bytes = self.controller.cls.telemetry, self.transport.cls.header_bytes
        return self.transport_framing.size(opcode, payload_bytes, telemetry, header_bytes)

    @cached_property
    def max_frame_bytes(self) -> int:
        """The longest frame. With a small MTU and the sizes of `[wire]`, it need not be a data frame."""
        frames = [(WRITE + ONLY + WITH_IMMEDIATE, self.nic.mtu), (ACKNOWLEDGE, 0), (CNP, 0), (NOT_ROCE, 0)]
        return max(own.frame_bytes(*frame) for own in (self, *self.in_use) for frame in frames)

    @cached_property
    def balances_by_hash(self) -> bool:
        """Whether a packet's headers alone decide its path."""
        return self.balancer.cls.choose is Balancer.choose

    @property
    def sprays(self) -> bool:
        """Whether the balancer or the transport spreads a connection's packets over several paths at once."""
        by_hash = self.transport.cls.sprays and "src_port" in self.switch.hash_fields and not self.routes_by_destination
        return by_hash or (self.balancer.cls.reorders and self.balancer.cls.per_packet)

    @property
    def routes_by_destination(self) -> bool:
        return self.balancer.cls.routes_by_destination or (self.layer.has_subnet_manager and self.balances_by_hash)

    @property
    def xon_offset(self) -> int:
        return 2 * self.max_frame_bytes if self.pfc.xon_offset is None else self.pfc.xon_offset

    def needed_headroom(self, end: LinkEnd) -> int:
        """Returns the most that a switch port can receive after it has decided to pause its peer."""
        framing, frame = self.framing, self.max_frame_bytes
        round_trip = 2 * end.delay + self.switch.latency + max(self.switch.latency, self.nic.latency)
        if end in self.one_way_rates:
            round_trip += sum(framing.time(size, self.one_way_rates[end]) for size in (frame, framing.pause_bytes))
        pause_bytes, gap = max(framing.pause_bytes, MIN_FRAME_BYTES), max(framing.gap, GAP_BYTES)
        return needed_headroom(end.rate, round_trip, frame, pause_bytes, gap)

    def time_steps_of_smallest_frame(self, rate: int) -> int:
        """Returns how many whole steps of `wire.round_down_to` the smallest frame takes."""
        return (self.framing.smallest() + self.framing.gap) * 8 * SECOND // rate // self.wire.round_down_to

    def automatic_headroom(self, end: LinkEnd) -> int:
        """Returns the headroom that a link needs, and more if times that are rounded down let frames beat its rate."""
        needed = self.needed_headroom(end)
        if not self.wire.round_down_to:
            return needed
        return needed + needed // max(1, self.time_steps_of_smallest_frame(end.rate))

    @cached_property
    def _ports(self) -> dict[tuple[int | None, ...], PortSettings]:
        return {}

    def port(self, end: LinkEnd, priority: int | None = None) -> PortSettings:
        """Returns the thresholds of a switch port: after the `[[port]]` tables, and then a priority's `[[qos]]`."""
        alike = end.rate, end.delay, self.one_way_rates.get(end), priority
        if alike not in self._ports:
            self._ports[alike] = self._port(end, priority)
        return self._ports[alike]

    def _port(self, end: LinkEnd, priority: int | None) -> PortSettings:
        ecn, pfc, small = self.ecn, self.pfc, self.small_queues if priority in self.small_priorities else None
        headroom = self.automatic_headroom(end) if pfc.headroom is None else pfc.headroom
        kmin, kmax = ecn.thresholds(end.rate, None if small is None else small.thresholds(end.rate))
        limit = self.switch.queue_limit or (small and small.queue_limit(end.rate, bool(self.trimmable)))
        lossy_alpha = self.switch.lossy_alpha or (1 if pfc.priorities or self.qos else 0)
        own = PortSettings(kmin, kmax, ecn.pmax, pfc.alpha, headroom, ecn.mark_at, pfc.xoff or 0, limit, lossy_alpha)
        for rule in (rule for rule in self.port_rules if rule.matches(end)):
            own = _with_keys_of(rule, own)
        if priority in self._only_for_control:
            own = replace(own, queue_limit=None, lossy_alpha=0)  # congestion must not silence its own signal
        for table in (table for table in self.qos if table.priority == priority):
            own = _with_keys_of(table, replace(own, xoff=0, lossy_alpha=table.alpha) if table.alpha else own)
        is_lossless = priority in pfc.priorities or self.layer.has_credits
        return replace(own, queue_limit=None, lossy_alpha=0) if is_lossless else own

    def queue_limit(self, rate: int, priority: int) -> int | None:
        """Returns that of a port of this rate, unless a `[[port]]` table is for links of one delay only."""
        return self.port(LinkEnd("", 0, "", 0, rate, -1), priority).queue_limit

    @property
    def main_priority(self) -> int | None:
        """That of the first traffic entry. Results give a port's thresholds for this one."""
        return next((self.dscp_map.priority(min(dscps)) for dscps in self.dscps.values() if dscps), None)

    def pause_threshold(self, end: LinkEnd, pool: int, priority: int | None = None) -> int:
        """Returns what one of a switch's ports may hold while the others hold nothing."""
        own = self.port(end, priority)
        return self.pfc.reserved + (own.xoff or int(pool * own.alpha / (1 + own.alpha)))

    def pool(self, ends: list[LinkEnd]) -> int:
        return self.switch.buffer - self.set_aside(ends)

    def set_aside(self, ends: list[LinkEnd]) -> int:
        """Returns the part of a switch's buffer that is not in its shared pool."""
        return len(self.pfc.priorities) * sum(self.port(end).headroom + self.pfc.reserved for end in ends)

    @property
    def has_servers(self) -> bool:
        return self.gpus_per_server > 1 or self.server.preset != "none"

    def borrowed_nics(self, layout: Layout) -> dict[str, str]:
        """Returns, for each GPU without a NIC, the neighbour whose NIC it shares. Its own ports stay idle."""
        sharing = self.gpus_per_server // (self.server.nics or self.gpus_per_server)
        return {gpu: layout.gpus[place - place % sharing] for place, gpu in enumerate(layout.gpus) if place % sharing}

    def nvlink_domains(self, layout: Layout) -> dict[str, list[str]]:
        """Returns the GPUs of each NVSwitch."""
        size = self.gpus_per_server
        firsts = range(0, len(layout.gpus), size) if size > 1 else ()
        return {f"nvswitch{number}": layout.gpus[first : first + size] for number, first in enumerate(firsts)}


def _with_keys_of(table: PortTable | QosTable, port: PortSettings) -> PortSettings:
    return replace(port, **{key: value for key, value in table if key in vars(port) and value is not None})
