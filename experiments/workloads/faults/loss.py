"""A link that loses frames at random."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from experiments.scenario.schema import Config
from experiments.workloads.faults.base import Lasting, LinkFault
from fabric.cluster.cluster import Cluster
from fabric.network.cluster import PacketCluster
from fabric.network.losses import LossRate
from fabric.settings.fields import Probability


class Loss(LinkFault, Lasting):
    """The link loses each frame with the given `probability`. With `bit_error_rate`, it loses each frame that has a bit
    error."""

    kind: Literal["loss"]
    probability: Probability | None = None
    bit_error_rate: Annotated[float, Field(ge=0, lt=1)] | None = None

    needs_packets: ClassVar[str] = "it loses single frames"

    @model_validator(mode="after")
    def _has_one_rate(self) -> Self:
        if (self.probability is None) == (self.bit_error_rate is None):
            raise ValueError("a loss needs either a `probability` for each frame or a `bit_error_rate`, and not both")
        return self

    def install(self, cluster: Cluster, config: Config) -> None:
        assert isinstance(cluster, PacketCluster)
        rate = LossRate(self.probability or 0.0, self.bit_error_rate or 0.0)
        cluster.losses.lose_frames(self.senders(cluster.layout), rate, self.at, self.until)
        if self.at or self.until is not None:
            self.list_in_events(cluster, "loss-ended", self.where, self.detail)
