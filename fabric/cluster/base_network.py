"""What a network is under either engine: its layout, its routes, its log, and what faults can do to its links."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection
from itertools import product
from random import Random
from typing import NamedTuple

from fabric.engine.clock import Clock
from fabric.settings.settings import Settings
from protocols.wire.flow_hash import FlowHash
from protocols.wire.packet import source_port
from topologies.layout import Layout, LinkEnd
from topologies.routing.routes import Routes

Ports = tuple[LinkEnd, LinkEnd]  # of the two hosts of a connection


class LogEntry(NamedTuple):
    time: int
    kind: str
    where: str
    detail: str


class NoRouteError(Exception):
    pass


class BaseNetwork(ABC):
    def __init__(self, layout: Layout, settings: Settings, clock: Clock) -> None:
        self.layout = layout
        self.settings = settings
        self.framing = settings.framing
        self.clock = clock
        self.log: list[LogEntry] = []
        self.dead: set[LinkEnd] = set()  # both ends of each link that routing knows to be down
        self.link_changes: dict[LinkEnd, list[int]] = {}  # when each direction went down and came up, in turn
        self.routes_may_change = False  # is known before any traffic is installed
        self.before_convergence: list[Callable[[], None]] = []
        self.after_convergence: list[Callable[[int], None]] = []
        self.last_planned_change = 0  # when the last fault begins or ends
        self.finished = False  # all traffic has ended, so whatever repeats may stop
        self.routes = self._compute_routes()
        self.opened_by: Counter[str] = Counter()  # how many connections each host has opened

    @abstractmethod
    def trace(self, near: LinkEnd, far: LinkEnd, src_port: int = 0, dest_qp: int = 0) -> list[LinkEnd]:
        """Returns a path from one port to another without changing anything, or raises NoRouteError."""

    @abstractmethod
    def expect_faults(self, sender: LinkEnd) -> None:
        """Takes note, before the run begins, that a direction of a link may fail or slow down."""

    @abstractmethod
    def set_up(self, senders: list[LinkEnd], up: bool, now: int) -> None:
        """Takes directions of links down, or brings them up."""

    @abstractmethod
    def set_rates(self, rates: dict[LinkEnd, int], now: int) -> None:
        """Changes the rate of one link, in one direction or in both."""

    def converge(self, now: int) -> None:
        """Routes around the links that are `dead`."""
        self.routes = self._compute_routes()

    def _compute_routes(self) -> Routes:
        settings, layer = self.settings, self.settings.layer
        pins = [(pin.src, pin.dst, pin.via) for pin in settings.pins]
        tables = (2 if layer.has_subnet_manager else 1) if settings.routes_by_destination else 0
        return Routes(self.layout, self.dead, pins, layer.is_bridged, tables)

    def is_up(self, sender: LinkEnd) -> bool:
        return len(self.link_changes.get(sender, ())) % 2 == 0

    def outages_until(self, sender: LinkEnd, end_time: int) -> tuple[int, int]:
        """Returns how often a direction of a link went down, and for how long in all."""
        if sender not in self.link_changes:
            return 0, 0
        changes = [time for time in self.link_changes[sender] if time <= end_time]
        spans = zip(changes[::2], [*changes[1::2], end_time], strict=False)
        return len(changes[::2]), sum(up - down for down, up in spans)

    def record(self, time: int, kind: str, where: str, detail: str = "") -> None:
        if not self.finished:
            self.log.append(LogEntry(time, kind, where, detail))

    def call_at(self, time: int | None, action: Callable[[int], None]) -> None:
        """Schedules a global event that is skipped if all traffic has ended by then. None schedules nothing."""
        if time is not None:
            self.last_planned_change = max(self.last_planned_change, time)
            self.clock.globals.call_at(time, lambda now: None if self.finished else action(now))

    def random(self, purpose: str) -> Random:
        """Returns a separate random stream for each purpose, so that the draws of one never shift another's."""
        return Random(f"{self.settings.seed}/{purpose}")

    def seed_switch(self, name: str) -> tuple[FlowHash, Random]:
        """Returns a switch's ECMP hash, and the random stream for its marks."""
        settings, table, random = self.settings, self.settings.switch, self.random(f"switch/{name}")
        own_seed = random.getrandbits(32)
        fields: tuple[str, ...] = tuple(table.hash_fields)
        if settings.routes_by_destination:
            fields = ("dst_ip", "src_port") if settings.layer.has_subnet_manager else ("dst_ip",)
        seed = self.random("hash").getrandbits(32) if table.hash_seed == "shared" else own_seed
        return FlowHash(seed, fields), random

    def source_port(self, near_qp: int, far_qp: int) -> int:
        """Returns a connection's UDP source port. InfiniBand has none, and the field stands for its path bit."""
        return 0 if self.settings.layer.has_subnet_manager else source_port(near_qp, far_qp)

    def take_ports(self, src: str, dst: str, queue_pairs: int | None = None) -> list[Ports]:
        """Returns the ports of the connections from `src` to one more peer. A host's connections take them in turn."""
        pairs, first = self.layout.port_pairs(src, dst), self.opened_by[src]
        count = queue_pairs or self.settings.nic.qps or len(pairs)
        self.opened_by[src] += count
        return [pairs[number % len(pairs)] for number in range(first, first + count)]

    def spare_ports(self, src: str, dst: str, tried: Collection[Ports]) -> Ports | None:
        """Returns ports of two hosts that the routes still join, for a connection that replaces failed ones."""
        layout = self.layout
        near, far = layout.ends_by_plane(src), layout.ends_by_plane(dst)
        pairs = (pair for plane in layout.common_planes([src, dst]) for pair in product(near[plane], far[plane]))
        return next((pair for pair in pairs if pair not in tried and self.joins(*pair)), None)

    def joins(self, near: LinkEnd, far: LinkEnd) -> bool:
        """Returns whether the routes, as they stand, lead both ways between two ports."""
        try:
            return self.dead.isdisjoint(self.trace(near, far) + self.trace(far, near))
        except NoRouteError:
            return False
