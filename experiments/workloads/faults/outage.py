"""A link or a switch that goes down, or comes up again."""

from typing import ClassVar, Literal

from experiments.scenario.entries import Context, Fault
from experiments.scenario.schema import Config
from experiments.support.errors import InputError, suggest
from experiments.workloads.faults.base import LinkFault
from fabric.cluster.cluster import Cluster
from fabric.settings.fields import Time, written

CONVERGENCE = "100us"


class LinkChange(LinkFault):
    """The link goes down or comes up. The routes change when the time `convergence` has passed."""

    kind: Literal["link-down", "link-up"]
    at: Time = written("0us")
    convergence: Time = written(CONVERGENCE)

    opens_flows_early: ClassVar[bool] = True

    def install(self, cluster: Cluster, config: Config) -> None:
        link = self.find_link(cluster.layout)
        cluster.outages.set_link(link, self.kind == "link-up", self.at, self.convergence, self.one_way)


class SwitchChange(Fault):
    """All the links of the switch go down or come up."""

    kind: Literal["switch-down", "switch-up"]
    switch: str
    at: Time = written("0us")
    convergence: Time = written(CONVERGENCE)

    node_keys: ClassVar[tuple[str, ...]] = ("switch",)
    opens_flows_early: ClassVar[bool] = True

    def check(self, context: Context, key: str) -> None:
        if self.switch not in (known := context.layout.switches):
            raise InputError(f"{key}.switch: unknown switch {self.switch!r}; {suggest(self.switch, known)}")

    def install(self, cluster: Cluster, config: Config) -> None:
        cluster.outages.set_switch(self.switch, self.kind == "switch-up", self.at, self.convergence)
