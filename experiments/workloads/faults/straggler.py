"""A GPU that is late or slow."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from experiments.scenario.entries import Context
from experiments.scenario.schema import Config
from experiments.workloads.faults.base import Lasting
from fabric.cluster.cluster import Cluster
from fabric.settings.fields import Time, written


class Straggler(Lasting):
    """The host begins each iteration or training step late by `delay`, and computes `slowdown` times as long."""

    kind: Literal["straggler"]
    host: str
    delay: Time = written("0us")
    slowdown: Annotated[float, Field(ge=1, le=1000)] = 1.0

    host_keys: ClassVar[tuple[str, ...]] = ("host",)

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.delay and self.slowdown == 1:
            raise ValueError("a straggler needs a `delay`, a `slowdown` above 1, or both")
        return self

    def check(self, context: Context, key: str) -> None:
        jobs = [
            entry for entry in context.traffic if entry.enabled and self.host in entry.named_hosts().get("ranks", ())
        ]
        if self.enabled and not jobs:
            context.warnings.append(
                f"{key}: {self.host} is no rank of a collective or a training job, so this does nothing"
            )
        elif self.enabled and self.slowdown > 1 and not any(entry.computes for entry in jobs):
            context.warnings.append(
                f"{key}.slowdown: only a training job computes; `delay` makes a collective's rank late"
            )

    def install(self, cluster: Cluster, config: Config) -> None:
        cluster.stragglers.add(self.host, self.at, self.until, self.delay, self.slowdown)
