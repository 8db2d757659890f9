"""What Python's cycle collector does during and between runs."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = 60_000, 3, 1  # the first is the objects of about a thousand flows
_BLOCKS_WORTH_COLLECTING = 1_500_000  # about 100 MB of objects


def free_earlier_networks() -> None:
    """Collects if much is allocated. Networks are full of cycles, so an old one would stay beside the next."""
    if sys.getallocatedblocks() > _BLOCKS_WORTH_COLLECTING:
        gc.collect()


@contextmanager
def not_collecting() -> Iterator[None]:
    """Turns it off. Packets form no cycles, so looking for them would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collecting_new_garbage() -> Iterator[None]:
    """Lets it free the connections that a run releases, without looking at what was built before."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
