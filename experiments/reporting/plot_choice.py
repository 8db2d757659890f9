"""Which plots a report draws, and how. It is apart from the plots so that `--no-plots` loads no Matplotlib."""

from dataclasses import dataclass

ALL = "all"


@dataclass(frozen=True)
class PlotChoice:
    names: tuple[str, ...] = ()  # besides the default ones, or ALL
    style: str = "screen"
    png_only: bool = False  # which takes less than half the time
    jobs: int = 1  # the processes that draw
