"""Writes the report at the end of a run, so that Ctrl-C need not wait for its plots."""

from collections.abc import Callable
from contextlib import suppress

from experiments.support.interrupts import Abandoned, abandonable


def write_in_time(write: Callable[[bool], None], plots: bool) -> None:
    """Calls `write(plots)`. If that is abandoned, the report is written without its plots."""
    if plots:
        with suppress(Abandoned):
            return abandonable(lambda: write(True))
    return write(False)
