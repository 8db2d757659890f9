"""The regular fabrics. Each class's docstring is its row in the manual."""

import math
from abc import abstractmethod
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from experiments.scenario.inputs import InputFiles
from experiments.scenario.topologies.base import Extent, Shape, Topology
from fabric.settings.fields import Count, Rate, written
from topologies import built_in
from topologies.addresses import MAX_PORTS, MAX_SWITCHES
from topologies.cabling import Cabling

MAX_HOSTS = 131_072
MAX_DRAGONFLY_SWITCHES = 1024  # its tables grow with the square of this


class BuiltIn(Topology):
    """A kind whose keys are its shape."""

    @abstractmethod
    def extent(self) -> Extent: ...

    @abstractmethod
    def cabling(self) -> Cabling: ...

    def resolve(self, files: InputFiles, seed: int) -> tuple[Self, Shape]:
        return self, self


class Star(BuiltIn):
    """All hosts are connected to one switch."""

    kind: Literal["star"]
    hosts: Annotated[int, Field(ge=2, le=MAX_PORTS)]

    def extent(self) -> Extent:
        return Extent(self.hosts, 1, self.hosts, self.hosts)

    def cabling(self) -> Cabling:
        return built_in.star(self.hosts, self.rate, self.delay)


class Tiered(BuiltIn):
    uplink_rate: Rate = written("100Gbps")

    @model_validator(mode="before")
    @classmethod
    def _uplinks_follow_rate(cls, table: Any) -> Any:
        return {"uplink_rate": table["rate"]} | table if isinstance(table, dict) and "rate" in table else table

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        hosts, switches, _, ports = self.extent()
        if hosts > MAX_HOSTS:
            raise ValueError(f"a fabric has at most {MAX_HOSTS} hosts, and this one would have {hosts}")
        if ports > MAX_PORTS:
            raise ValueError(f"a switch has at most {MAX_PORTS} ports, and one of these would have {ports}")
        if switches > MAX_SWITCHES:
            raise ValueError(f"a fabric has at most {MAX_SWITCHES} switches, and this one would have {switches}")
        return self


class LeafSpine(Tiered):
    """Every leaf is linked to every spine. In `dual-plane`, `leaves` and `spines` are those of one plane, and in
    `dual-tor`, `leaves` counts pairs of leaves. `host_links` and `spine_links` are the numbers of parallel links from a
    leaf to each host and to each spine."""

    kind: Literal["leaf-spine", "dual-plane", "dual-tor"]
    leaves: Count = 4
    spines: Count = 2
    hosts_per_leaf: Count = 4
    host_links: Count = 1
    spine_links: Count = 1

    def ports_per_host(self) -> int:
        return self.host_links * (1 if self.kind == "leaf-spine" else 2)

    def extent(self) -> Extent:
        leaf = self.hosts_per_leaf * self.host_links + self.spines * self.spine_links
        spine = self.leaves * self.spine_links * (2 if self.kind == "dual-tor" else 1)
        planes = 1 if self.kind == "leaf-spine" else 2
        switches = planes * self.leaves + self.spines * (2 if self.kind == "dual-plane" else 1)
        return Extent(self.leaves * self.hosts_per_leaf, switches, planes * self.leaves * leaf, max(leaf, spine))

    def cabling(self) -> Cabling:
        shape = (self.leaves, self.spines, self.hosts_per_leaf, self.rate, self.uplink_rate, self.delay)
        if self.kind == "dual-tor":
            return built_in.dual_tor(*shape, self.host_links, self.spine_links)
        return built_in.leaf_spine(*shape, 2 if self.kind == "dual-plane" else 1, self.host_links, self.spine_links)


class Rail(Tiered):
    """Each leaf joins the GPUs that have the same position in their servers. `rails` is the number of GPUs in a server.
    `spines` may be 0, and `cores` adds [a third tier](clusters.md#three-tiers)."""

    kind: Literal["rail"]
    servers: Count = 4
    rails: Count = 8
    servers_per_leaf: Count = 32
    spines: Annotated[int, Field(ge=0, le=10**9)] = 4
    spine_links: Count = 1
    planes: Annotated[int, Field(ge=1, le=2)] = 1
    cores: Annotated[int, Field(ge=0, le=MAX_SWITCHES)] = 0
    core_links: Count = 1
    servers_per_pod: Count = 128
    spines_by_rail: bool = False

    @model_validator(mode="after")
    def _pods_fit(self) -> Self:
        for key in ("core_links", "servers_per_pod", "spines_by_rail"):
            if not self.cores and getattr(self, key) != Rail.model_fields[key].default:
                raise ValueError(f"{key}: has no effect without a third tier; set cores too, or remove it")
        if not self.spines and (self.cores or self.servers > self.servers_per_leaf):
            needs = "cores" if self.cores else f"more than servers_per_leaf = {self.servers_per_leaf} servers"
            raise ValueError(f"spines: a fabric with {needs} needs at least one")
        if self.cores and self.servers_per_pod < self.servers and self.servers_per_pod % self.servers_per_leaf:
            raise ValueError(f"servers_per_pod: must be a multiple of servers_per_leaf, {self.servers_per_leaf}")
        return self

    def gpus_per_server(self) -> int:
        return self.rails

    def ports_per_host(self) -> int:
        return self.planes

    def extent(self) -> Extent:
        leaves = -(-self.servers // self.servers_per_leaf) * self.rails
        leaf = min(self.servers, self.servers_per_leaf) + self.spines * self.spine_links
        hosts, groups, in_group, up, core = self.servers * self.rails, 1, leaves, 0, 0
        if self.cores:
            by_rail, sets = self.rails if self.spines_by_rail else 1, math.gcd(self.spines, self.cores)
            groups = -(-self.servers // self.servers_per_pod) * by_rail
            in_group = -(-min(self.servers, self.servers_per_pod) // self.servers_per_leaf) * self.rails // by_rail
            up, core = self.cores // sets * self.core_links, groups * self.spines // sets * self.core_links
        links = hosts + self.spines * (leaves * self.spine_links + groups * up)
        switches, largest = (
            leaves + groups * self.spines + self.cores,
            max(leaf, in_group * self.spine_links + up, core),
        )
        return Extent(hosts, self.planes * switches, self.planes * links, largest)

    def cabling(self) -> Cabling:
        shape = (self.servers, self.rails, self.servers_per_leaf, self.spines)
        pods = (
            built_in.Pods(self.servers_per_pod, self.cores, self.core_links, self.spines_by_rail)
            if self.cores
            else None
        )
        return built_in.rail(*shape, self.rate, self.uplink_rate, self.delay, self.planes, self.spine_links, pods)


class FatTree(Tiered):
    """The fabric has three tiers of switches with `k` ports each. `k` must be even."""

    kind: Literal["fat-tree"]
    k: Annotated[int, Field(ge=2, le=MAX_PORTS, multiple_of=2)] = 4

    def extent(self) -> Extent:
        return Extent(self.k**3 // 4, 5 * self.k**2 // 4, 3 * self.k**3 // 4, self.k)

    def cabling(self) -> Cabling:
        return built_in.fat_tree(self.k, self.rate, self.uplink_rate, self.delay)


class Dragonfly(Tiered):
    """The switches form groups. Each switch has `global_ports` links to other groups. There may be at most 1,024
    switches."""

    kind: Literal["dragonfly"]
    groups: Annotated[int, Field(ge=2, le=MAX_SWITCHES)] = 9
    switches_per_group: Count = 4
    hosts_per_switch: Count = 2
    global_ports: Count = 2

    @model_validator(mode="after")
    def _all_groups_meet(self) -> Self:
        if self.groups - 1 > (ports := self.switches_per_group * self.global_ports):
            raise ValueError(
                f"a group's {ports} global ports cannot reach {self.groups - 1} other groups; "
                "lower groups, or raise switches_per_group or global_ports"
            )
        if self.groups * self.switches_per_group > MAX_DRAGONFLY_SWITCHES:
            raise ValueError(f"a dragonfly has at most {MAX_DRAGONFLY_SWITCHES} switches")
        return self

    def extent(self) -> Extent:
        switches = self.groups * self.switches_per_group
        ports = self.hosts_per_switch + self.switches_per_group - 1 + self.global_ports
        hosts = switches * self.hosts_per_switch
        return Extent(hosts, switches, (switches * ports + hosts) // 2, ports)

    def cabling(self) -> Cabling:
        shape = (self.groups, self.switches_per_group, self.hosts_per_switch, self.global_ports)
        return built_in.dragonfly(*shape, self.rate, self.uplink_rate, self.delay)
