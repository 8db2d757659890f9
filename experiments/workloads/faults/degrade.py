"""A link that runs below its rate for a while."""

from typing import Literal

from experiments.scenario.entries import Context
from experiments.scenario.schema import Config
from experiments.support.errors import InputError
from experiments.workloads.faults.base import Lasting, LinkFault
from fabric.cluster.cluster import Cluster
from fabric.settings.fields import Rate
from protocols.units import RATE


class Degrade(LinkFault, Lasting):
    """The link runs at the lower `rate`. The routes do not change, and the senders are not told."""

    kind: Literal["link-degrade"]
    rate: Rate

    def check(self, context: Context, key: str) -> None:
        super().check(context, key)
        link = self.find_link(context.layout)
        if self.rate >= link.rate:
            raise InputError(f"{key}.rate: must be below the link's own {RATE.format(link.rate)}")
        if self.enabled and self.one_way:
            context.one_way_rates[link] = min(self.rate, context.one_way_rates.get(link, link.rate))

    def install(self, cluster: Cluster, config: Config) -> None:
        self.list_in_events(cluster, "link-restored", self.where, self.detail)
        cluster.rate_limits.add(self.senders(cluster.layout), self.rate, self.at, self.until)
