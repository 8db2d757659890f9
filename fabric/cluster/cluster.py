"""All that a workload knows of the fabric: its hosts, its clock, and channels between its nodes.

It groups the hosts into servers, so a channel runs over NVLink where it can, and otherwise over the network.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import count, pairwise
from typing import ClassVar, Protocol

from fabric.cluster.base_network import BaseNetwork
from fabric.cluster.outages import Outages
from fabric.cluster.rate_limits import RateLimits
from fabric.engine.event_queue import EventQueue
from fabric.server.channel import Channel, OnMessage
from fabric.server.host_memory import CopyPeriod
from fabric.server.stragglers import Stragglers
from protocols.units import NEVER
from topologies.layout import LinkEnd
from topologies.routing.trees import AggregationTree, aggregation_trees

Path = tuple[LinkEnd, ...]


def pinned_links(path: Path) -> Path:
    """Returns the links that a flow is held to, which are none if its path gives only the first and the last."""
    return path if all(link.peer == onward.node for link, onward in pairwise(path)) else ()


class FlowSender(Protocol):
    """Sends a flow of a fixed size, as often as it is asked to."""

    @property
    def ideal_time(self) -> int:
        """The time that the flow would take alone."""

    def send(self, on_done: Callable[[int], None], now: int) -> None: ...

    def acked_bytes(self) -> int: ...

    def close(self) -> None: ...


class Cluster(ABC):
    moves_packets: ClassVar[bool]  # if not, a message is only its length, and costs the same whatever that is

    def __init__(self, network: BaseNetwork) -> None:
        self.layout, self.settings, self.clock = network.layout, network.settings, network.clock
        self.random, self.record, self.after_convergence = network.random, network.record, network.after_convergence
        self.nvlink_domains = self.settings.nvlink_domains(self.layout)
        # For each GPU that has an NVSwitch, and for each NVSwitch.
        self.nvswitch_of = {node: name for name, gpus in self.nvlink_domains.items() for node in (name, *gpus)}
        self.borrowed_nics = self.settings.borrowed_nics(self.layout)
        self._places = {gpu: place for gpus in self.nvlink_domains.values() for place, gpu in enumerate(gpus)}
        self.stragglers = Stragglers()
        self.aggregation_numbers = count()  # one for each group of ranks that reduces in the switches
        # The rest is for the engines and for faults, and not for workloads.
        self.network = network
        self.outages = Outages(network)
        self.rate_limits = RateLimits(network)
        always = [] if self.settings.server.gpudirect else [CopyPeriod(0, NEVER, None, None)]
        self.copy_periods = {host: list(always) for host in self.layout.gpus}  # when each goes without GPUDirect
        self._to_open: list[tuple[int, Callable[[], None]]] = []

    @abstractmethod
    def event_queue(self, host: str) -> EventQueue: ...

    @abstractmethod
    def open(
        self,
        traffic: str,
        src: str,
        dst: str,
        dscp: int,
        on_message: OnMessage,
        keep_data: bool,
        queue_pairs: int | None = None,
    ) -> Channel:
        """Opens a channel. Like all that opens connections, call it before time zero or in a global event."""

    @abstractmethod
    def open_flow(
        self, traffic: str, src: str, dst: str, dscp: int, size: int, operation: int, path: Path = ()
    ) -> FlowSender:
        """Opens a flow, which crosses the network even within a server. With a `path`, it is one connection."""

    def reserve_flow(self, traffic: str, src: str, dst: str) -> int | None:
        """Returns a reservation with which to open a flow later, or None if the flow has to be opened now."""
        return None

    def open_reserved(
        self, reservation: int, traffic: str, src: str, dst: str, dscp: int, size: int, operation: int
    ) -> FlowSender:
        """Opens a flow as `open_flow` would have when it was reserved. Some time after it is closed, it is released."""
        raise NotImplementedError

    def nvlink_efficiency(self, src: str, dst: str) -> float | None:
        """Returns the share of NVLink's rate that carries payload between two nodes, or None if none joins them."""
        if src not in self.nvswitch_of or self.nvswitch_of[src] != self.nvswitch_of.get(dst):
            return None
        server = self.settings.server
        return server.reduction_efficiency if self.nvswitch_of[src] in (src, dst) else server.efficiency

    def nic_of(self, host: str) -> str:
        """Returns the host whose ports a GPU uses: itself, or a neighbour if the server has fewer NICs than GPUs."""
        return self.borrowed_nics.get(host, host)

    def rail_of(self, host: str) -> int:
        """Returns the place in its server of the NIC that a GPU uses."""
        return self._places.get(self.nic_of(host), 0)

    @cached_property
    def has_separate_networks(self) -> bool:
        return not self.layout.common_planes(self.layout.hosts)

    def are_cabled(self, src: str, dst: str) -> bool:
        """Returns whether switches or a link join the NICs of two hosts, whatever has failed."""
        return bool(self.layout.port_pairs(self.nic_of(src), self.nic_of(dst)))

    def can_reach(self, src: str, dst: str) -> bool:
        """Returns whether the routes, as they stand, join two hosts."""
        return any(self.network.joins(*ports) for ports in self.layout.port_pairs(src, dst))

    def usable_trees(self, ranks: list[str], group: int) -> list[AggregationTree]:
        """Returns the trees that the links in use allow. Groups with different numbers spread over the spines."""
        return aggregation_trees(self.layout, ranks, group, self.network.dead | self.network.routes.blocked)

    def open_in_turn(self, start: int, action: Callable[[], None]) -> None:
        """Defers an action that opens the channels of something that starts at that time.

        Queue pairs are numbered as they are opened, and their numbers decide their paths. Opening them in the order
        of their starts keeps a later flow from moving an earlier one.
        """
        self._to_open.append((start, action))

    def open_deferred(self, up_to: int = NEVER) -> None:
        self._to_open.sort(key=lambda each: each[0])
        due = bisect_right(self._to_open, up_to, key=lambda each: each[0])
        actions, self._to_open = self._to_open[:due], self._to_open[due:]
        for _, action in actions:
            action()
