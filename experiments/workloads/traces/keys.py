"""The keys of a replayed trace."""

from typing import Annotated, Literal

from pydantic import Field

from experiments.scenario.entries import Workload


class TraceKeys(Workload):
    kind: Literal["trace"]
    file: str
    """The trace file that an import wrote."""
    ranks: Annotated[list[str], Field(min_length=1)] | None = None
    """The host of each rank. By default the replay takes the first GPUs that no earlier job uses."""
    steps: Annotated[int, Field(ge=1, le=65_536)] = 1
    """How many times the whole trace runs, one step after another."""
    gpu_speedup: Annotated[float, Field(ge=1e-3, le=1e6)] = 1.0
    """How many times as fast the GPUs compute as in the trace. The time spent on the hosts' CPUs does not change."""
    gpu_tflops: Annotated[float, Field(ge=0.001, le=1e9)] = 400.0
    """A GPU's sustained speed in TFLOP/s. It gives a duration to nodes that record only a count of operations."""
    tokens: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The tokens in one step, which no trace records. It is used only for the result `tokens_per_s`."""
    traced: Annotated[int, Field(ge=0)] = 8
    """The most GPUs that the timeline shows. Of the GPUs that replay the same file, it shows one."""
