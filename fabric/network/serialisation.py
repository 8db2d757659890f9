"""How long the frames of messages take through a store-and-forward path that carries nothing else."""

from typing import NamedTuple

from mypy_extensions import i64

from protocols.wire.framing import Framing
from protocols.wire.opcodes import READ, data_opcode, response_opcode


class Train(NamedTuple):
    """A number of equal frames that are sent in a row."""

    frame_bytes: int
    frames: int


def _frame_bytes(framing: Framing, operation: i64, first: bool, last: bool, payload: i64) -> int:
    opcode = response_opcode(first, last) if operation == READ else data_opcode(operation, first, last, False)
    return int(framing.size(opcode, payload))


def trains(framing: Framing, operation: int, size: int, mtu: int) -> list[Train]:
    """Returns the frames of one message."""
    full, rest = divmod(size - 1, mtu)
    last = Train(_frame_bytes(framing, operation, full == 0, True, rest + 1), 1)
    if not full:
        return [last]
    first = Train(_frame_bytes(framing, operation, True, False, mtu), 1)
    if full == 1:
        return [first, last]
    return [first, Train(_frame_bytes(framing, operation, False, False, mtu), full - 1), last]


def crossing(framing: Framing, rates: list[int], frame_bytes: int) -> int:
    """Returns the time that one frame takes to leave each of the links in turn."""
    return sum([int(framing.time(frame_bytes, rate)) for rate in rates])


def serialisation_through(framing: Framing, rates: list[int], frames: list[Train]) -> int:
    """Returns when the last frame leaves the last link, leaving out propagation."""
    done = [0] * len(rates)  # when each link has sent all the frames so far
    for train in frames:
        times = [int(framing.time(train.frame_bytes, rate)) for rate in rates]
        for hop in reversed(range(len(rates))):
            # The train waits at some link for the frames before it, and then moves at its slowest link's pace.
            latest = first_frame = slowest = 0
            for wait in reversed(range(hop + 1)):
                first_frame += times[wait]
                slowest = max(slowest, times[wait])
                latest = max(latest, done[wait] + first_frame + (train.frames - 1) * slowest)
            done[hop] = latest
    return done[-1]
