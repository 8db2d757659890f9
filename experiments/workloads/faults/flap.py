"""A link that goes down and up, again and again."""

from functools import partial
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from experiments.scenario.schema import Config
from experiments.workloads.faults.base import Lasting, LinkFault
from experiments.workloads.faults.outage import CONVERGENCE
from fabric.cluster.cluster import Cluster
from fabric.settings.fields import PositiveTime, Time, written

MAX_FLAPS = 10_000  # each one computes all routes twice


class Flap(LinkFault, Lasting):
    """The link goes down and up in turn, at most 10,000 times. It first goes down at `at`, and is up again by
    `until`."""

    kind: Literal["link-flap"]
    down_for: PositiveTime
    up_for: PositiveTime
    convergence: Time = written(CONVERGENCE)

    opens_flows_early: ClassVar[bool] = True

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if self.until is not None and (flaps := -((self.at - self.until) // (self.down_for + self.up_for))) > MAX_FLAPS:
            raise ValueError(
                f"the link would go down {flaps:,} times, and the most is {MAX_FLAPS:,}; "
                "give an earlier `until`, or a longer `down_for` or `up_for`"
            )
        return self

    def install(self, cluster: Cluster, config: Config) -> None:
        network, outages = cluster.network, cluster.outages
        outage = outages.of_link(self.find_link(cluster.layout), self.convergence, self.one_way, cause=object())

        def go_down(flaps: int, now: int) -> None:
            if flaps == MAX_FLAPS:
                link = f"the link {self.link[0]}-{self.link[1]}"
                network.clock.fail(now, f"{link} has flapped {MAX_FLAPS:,} times; give its link-flap an `until`")
                return
            up_at, again = now + self.down_for, now + self.down_for + self.up_for
            outages.change(outage, False, now)
            network.call_at(min(up_at, self.until or up_at), partial(outages.change, outage, True))
            if self.until is None or again < self.until:
                network.call_at(again, partial(go_down, flaps + 1))

        self.list_in_events(cluster, "link-flap-ended", self.where, self.detail)
        network.call_at(self.at, partial(go_down, 0))
