"""A server whose GPUs reach the network through host memory."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from experiments.scenario.entries import Context
from experiments.scenario.schema import Config
from experiments.support.errors import InputError
from experiments.workloads.faults.base import Lasting
from fabric.cluster.cluster import Cluster
from fabric.server.host_memory import CopyPeriod
from fabric.settings.fields import Delay, Rate
from protocols.units import NEVER
from topologies.layout import Layout


class ServerFault(Lasting):
    server: Annotated[int, Field(ge=0)] | None = None
    host: str | None = None

    host_keys: ClassVar[tuple[str, ...]] = ("host",)
    opens_flows_early: ClassVar[bool] = True

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        if (self.server is None) == (self.host is None):
            raise ValueError("give either `server`, the server's number from 0, or `host`, one of its GPUs")
        return self

    def check(self, context: Context, key: str) -> None:
        layout, size = context.layout, context.settings.gpus_per_server
        if self.host is not None and self.host not in layout.gpus:
            raise InputError(f"{key}.host: {self.host} is a storage node, and has no GPU")
        if not (gpus := set(self._gpus(layout, size))):
            last = (len(layout.gpus) - 1) // size
            raise InputError(f"{key}.server: the servers are numbered from 0 to {last}, so there is no {self.server}")
        groups = (group for entry in context.traffic if entry.enabled for group in entry.host_groups(layout))
        if self.enabled and all(map(gpus.isdisjoint, groups)):
            context.warnings.append(f"{key}: no traffic uses server {self._number(layout, size)}, so this does nothing")

    def _number(self, layout: Layout, size: int) -> int:
        return layout.gpus.index(str(self.host)) // size if self.server is None else self.server

    def _gpus(self, layout: Layout, size: int) -> list[str]:
        first = self._number(layout, size) * size
        return layout.gpus[first : first + size]

    def start_copying(self, cluster: Cluster, ended: str, rate: int | None = None, latency: int | None = None) -> None:
        layout, size = cluster.layout, cluster.settings.gpus_per_server
        gpus = self._gpus(layout, size)
        for host in gpus:
            cluster.copy_periods[host].append(CopyPeriod(self.at, self.until or NEVER, rate, latency))
        self.list_in_events(cluster, ended, " ".join(gpus), f"server {self._number(layout, size)}")


class GpuDirectOff(ServerFault):
    """One server copies through host memory, as with `server.gpudirect = false`."""

    kind: Literal["gpudirect-off"]

    def check(self, context: Context, key: str) -> None:
        super().check(context, key)
        if self.enabled and not context.settings.server.gpudirect:
            context.warnings.append(f"{key}: server.gpudirect is false for every server, so this does nothing")

    def install(self, cluster: Cluster, config: Config) -> None:
        self.start_copying(cluster, "gpudirect-restored")


class SlowCopy(ServerFault):
    """One server copies through host memory, with a `rate` or a `latency` that replaces `server.copy_rate` or
    `server.copy_latency`."""

    kind: Literal["slow-copy"]
    rate: Rate | None = None
    latency: Delay | None = None

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.rate is None and self.latency is None:
            raise ValueError("a slow copy needs a `rate`, a `latency`, or both")
        return self

    def install(self, cluster: Cluster, config: Config) -> None:
        self.start_copying(cluster, "slow-copy-ended", self.rate, self.latency)
