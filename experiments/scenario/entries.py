"""The base classes of `[[traffic]]` and `[[fault]]` tables.

A kind declares its keys as fields, and carries its own `check`, `estimate` and `install`. Those are abstract, so a
kind that forgets one cannot be used. `kinds.py` registers each kind under its name.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import Field

from experiments.scenario.inputs import InputFiles
from experiments.scenario.names import speller
from experiments.scenario.registry import Choice
from fabric.settings.fields import Table, Time, written
from fabric.settings.settings import Settings
from protocols.transport import Endpoint
from topologies.layout import Layout, LinkEnd

if TYPE_CHECKING:
    from experiments.scenario.schema import Config
    from experiments.scenario.topologies.base import Extent
    from fabric.cluster.cluster import Cluster


@dataclass
class Context:
    """What an entry is checked against."""

    seed: int
    settings: Settings
    layout: Layout
    files: InputFiles
    traffic: list[Workload] = field(default_factory=list)  # the entries that have been checked so far
    choices: list[Choice] = field(default_factory=list)  # to which an entry adds the plug-ins that it chooses
    warnings: list[str] = field(default_factory=list)
    one_way_rates: dict[LinkEnd, int] = field(default_factory=dict)  # which faults add to, for `Settings`
    fidelity: str = "packet"

    @cached_property
    def spell(self) -> Callable[[str], str]:
        """A function that spells a node's name as the fabric does."""
        return speller(self.layout.ends)

    @cached_property
    def hosts(self) -> set[str]:
        return set(self.layout.hosts)


class Estimate(NamedTuple):
    packets: float = 0  # of data, each counted once
    connections: float = 0  # that are open at once, each with its entry's queue pairs
    other_bytes: float = 0  # of memory
    transfers: float = 0  # flows, each rank's part in each collective, and each pass of a GPU
    row_bytes: float = 0  # of memory for rows of results, which grow as it goes on
    time: float = 0  # that it takes at the least

    def repeated(self, times: float) -> Estimate:
        """Returns the size of doing it that often, one after another."""
        grown = {name: times * getattr(self, name) for name in ("packets", "transfers", "row_bytes", "time")}
        return self._replace(**grown)


class Workload(Table):
    name: Annotated[str, Field(min_length=1, max_length=100)]
    kind: str
    enabled: bool = True
    start: Time = written("0us")
    dscp: Annotated[int, Field(ge=0, le=63)] = 26
    cc: str | None = None
    transport: str | None = None
    qps: Annotated[int, Field(ge=1, le=65_536)] | None = None

    host_keys: ClassVar[tuple[str, ...]] = ()  # the keys that name hosts
    file_keys: ClassVar[tuple[str, ...]] = ()  # the keys that may name a file
    computes: ClassVar[bool] = False  # whether its ranks spend time computing

    @abstractmethod
    def check(self, context: Context) -> Self:
        """Returns a copy with all that depends on the fabric filled in, or raises InputError."""

    @abstractmethod
    def estimate(self, config: Config, extent: Extent) -> Estimate:
        """Returns its size. It is called before `check`, to refuse a huge run early, and again afterward."""

    @abstractmethod
    def install(self, cluster: Cluster, config: Config) -> Any:
        """Opens its channels, schedules its start, and returns its `workloads.traffic.Traffic`."""

    def preload(self, config: Config) -> None:
        """Imports what `install` would, so that a study's processes inherit it."""

    def named_hosts(self) -> dict[str, list[str]]:
        values = {key: getattr(self, key) or [] for key in self.host_keys}
        return {key: [value] if isinstance(value, str) else value for key, value in values.items()}

    def host_groups(self, layout: Layout) -> list[list[str]]:
        """Returns the sets of hosts that exchange data. One network of switches must join each set."""
        return [[name for names in self.named_hosts().values() for name in names] or layout.gpus]

    def uses_nvlink(self) -> bool:
        """Returns whether its ranks reach their own server over NVLink. Each of its channels is then checked alone."""
        return self.computes

    def uses_nccl(self, settings: Settings) -> bool:
        """Returns whether the `[nccl]` table applies to it."""
        return self.computes and settings.has_servers

    def senders_in(self, layout: Layout) -> set[str]:
        """Returns the hosts that may send its data."""
        return set(layout.hosts)

    def host_pairs(self) -> set[tuple[str, str]]:
        """Returns every sender and receiver that it may join."""
        hosts = [name for names in self.named_hosts().values() for name in names]
        return set(permutations(hosts, 2))

    def dscps(self) -> set[int]:
        return {self.dscp}

    def transport_in_place_of(self, transport: type[Endpoint]) -> str | None:
        """Returns the name of the transport that it needs, if it cannot run over this one."""
        return None

    def linked_hosts(self) -> set[str]:
        """Returns the hosts at which an event can start another host's traffic at the same instant."""
        return set()

    def picks_links(self) -> bool:
        """Returns whether any of its bytes take links of its own choice, whatever the switches' balancer does."""
        return False

    def background_of(self) -> str | None:
        """Returns the name of the traffic until whose end this one repeats."""
        return None


class Fault(Table):
    kind: str
    enabled: bool = True

    host_keys: ClassVar[tuple[str, ...]] = ()  # the keys that name hosts
    node_keys: ClassVar[tuple[str, ...]] = ()  # the keys that name switches or links
    opens_flows_early: ClassVar[bool] = False  # whether flows need their queue pairs from time zero, for its sake
    needs_packets: ClassVar[str] = ""  # why the flow model cannot run it, if it cannot

    @abstractmethod
    def check(self, context: Context, key: str) -> None:
        """Raises InputError if it does not fit the fabric. `key` is its place in the scenario, such as `fault.0`."""

    @abstractmethod
    def install(self, cluster: Cluster, config: Config) -> None:
        """Schedules what it does to the fabric."""
