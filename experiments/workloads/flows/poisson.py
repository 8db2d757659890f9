"""Flows that arrive at random: their payload offers `load` of the senders' links, or of the receivers'."""

from random import Random
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from experiments.scenario.entries import Context, Estimate
from experiments.scenario.rows import MAX_ROWS
from experiments.scenario.schema import Config
from experiments.scenario.topologies.base import Extent
from experiments.support.errors import InputError
from experiments.workloads.flows.sizes import BUILT_IN_SIZES, flow_sizes
from experiments.workloads.flows.traffic import FlowSpec
from experiments.workloads.flows.workload import Flows
from fabric.settings.fields import PositiveTime
from topologies.layout import Layout


class Poisson(Flows):
    kind: Literal["poisson"]
    load: Annotated[float, Field(ge=1e-9, le=1)]
    """The payload that the flows offer, as a share of each sender's link capacity, up to 1. If the receivers have less
    capacity in all, it is a share of theirs."""
    sizes: str = "websearch"
    """The distribution of flow sizes: `"websearch"`, `"hadoop"` or a file. Each row of the file has a size, and the
    percentage or fraction of flows that are no larger."""
    duration: PositiveTime
    """How long new flows keep arriving. The run goes on until the last flow has ended."""
    hosts: Annotated[list[str], Field(min_length=2)] | None = None
    """The hosts that take part. Each flow goes from one of them to a random other one. By default every host takes
    part."""
    senders: Annotated[list[str], Field(min_length=1)] | None = None
    """The hosts that the data comes from and goes to, also for a READ. If one of the two keys is left out, `hosts`
    takes its place."""
    receivers: Annotated[list[str], Field(min_length=1)] | None = None

    host_keys: ClassVar[tuple[str, ...]] = ("hosts", "senders", "receivers")
    file_keys: ClassVar[tuple[str, ...]] = ("sizes",)
    built_in_files: ClassVar[tuple[str, ...]] = tuple(BUILT_IN_SIZES)  # names that mean no file of the user's

    @model_validator(mode="after")
    def _hosts_has_a_use(self) -> Self:
        if self.hosts and self.senders and self.receivers:
            raise ValueError("hosts has no effect beside both senders and receivers; remove it")
        return self

    def _sides(self, layout: Layout) -> tuple[list[str], list[str]]:
        """Returns the senders and the receivers. A lone receiver is not among the senders by default."""
        hosts = self.hosts or layout.gpus
        receivers = self.receivers or hosts
        return self.senders or [host for host in hosts if [host] != receivers], receivers

    def host_groups(self, layout: Layout) -> list[list[str]]:
        return [[host for side in self._sides(layout) for host in side]]

    def estimate_from_keys(self, config: Config, extent: Extent) -> Estimate:
        hosts = min(len(side or self.hosts or ()) or extent.hosts for side in (self.senders, self.receivers))
        return Estimate(hosts * self.load * config.topology.rate * self.duration / 8e12 / config.nic.mtu)

    def list_flows(self, context: Context, random: Random) -> list[FlowSpec]:
        layout, key = context.layout, f"traffic.{self.name}"
        senders, receivers = self._sides(layout)
        if len(receivers) == 1 and receivers[0] in senders:
            raise InputError(f"{key}.senders: {receivers[0]} is also the only receiver, so it has nobody to send to")
        sizes = flow_sizes(f"{key}.sizes", self.sizes, context.files)
        load = self.load * min(1, sum(map(layout.rate_of, receivers)) / sum(map(layout.rate_of, senders)))
        per_picosecond = [load * layout.rate_of(host) / 8e12 / sizes.mean() for host in senders]
        if (expected := sum(per_picosecond) * self.duration) > MAX_ROWS:
            raise InputError(
                f"{key}: that is about {expected:.0f} flows, and the most is {MAX_ROWS}; shorten `duration`"
            )
        flows, places = [], {host: place for place, host in enumerate(receivers)}
        for host, rate in zip(senders, per_picosecond, strict=True):
            time = random.expovariate(rate)
            while time < self.duration:
                step = random.randrange(1 if host in places else 0, len(receivers))
                dst = receivers[(places.get(host, 0) + step) % len(receivers)]
                flows.append(FlowSpec(host, dst, sizes.draw(random), self.start + int(time), self.dscp))
                time += random.expovariate(rate)
        return flows
