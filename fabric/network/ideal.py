"""How long messages would take alone on the fabric at line rate: the baseline for slowdown.

Telemetry is left out, so that every controller is held to the same one.
"""

from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from fabric.network.connections import Connection
from fabric.network.multipath import Multipath, PathHop
from fabric.network.serialisation import crossing, serialisation_through, trains
from protocols.units import NEVER
from protocols.wire.framing import Framing
from protocols.wire.opcodes import ACKNOWLEDGE, READ
from topologies.layout import LinkEnd


class Ideal(NamedTuple):
    """An ideal time, in three parts."""

    delay: int  # the propagation to the receiver
    sending: int
    ack: int  # the last ACK's way back, or that of a READ's request


def ideal_time(
    multipath: Multipath, operation: int, messages: list[tuple[Connection, list[int]]], spread: bool
) -> Ideal:
    """Returns the time from the start of the messages, given as sizes by connection, to their last ACK or response.

    It is exact for one connection on one path. Otherwise it is the bound that the busiest hop or connection sets.
    `spread` says whether a connection's packets take several paths at once.
    """
    network, bounds, delays, acks = multipath.network, [], [], []
    settings = network.settings.for_traffic(messages[0][0].near.traffic)
    framing, mtu = settings.transport_framing, settings.nic.mtu
    backward = framing.size(READ if operation == READ else ACKNOWLEDGE, 0)
    if len(messages) == 1 and not spread:
        hops, hops_back = multipath.hops_of(messages[0][0])
        frames = [train for size in messages[0][1] for train in trains(framing, operation, size, mtu)]
        sending = serialisation_through(framing, [hop.rate for hop in hops], frames)
        return Ideal(_latency(hops), sending, _latency(hops_back) + _crossing(framing, hops_back, backward))
    busy: dict[frozenset[LinkEnd], int] = defaultdict(int)
    # The first and the last frame on a hop may be of different connections.
    least_before: dict[frozenset[LinkEnd], int] = defaultdict(lambda: NEVER)
    least_after: dict[frozenset[LinkEnd], int] = defaultdict(lambda: NEVER)
    for connection, sizes in messages:
        hops, hops_back = multipath.hops_of(connection)
        frames = [train for size in sizes for train in trains(framing, operation, size, mtu)]
        acks.append(_crossing(framing, hops_back, backward) + _latency(hops_back))
        delays.append(_latency(hops))
        fixed = delays[-1] + acks[-1]
        in_order = not spread or all(len(hop.links) == 1 for hop in hops)
        # When each train's first frame can start to leave the sender. In order, only the first can be first to arrive.
        starts = [0, *accumulate(train.frames * framing.time(train.frame_bytes, hops[0].rate) for train in frames)]
        firsts, lasts = (frames[:1], frames[-1:]) if in_order else (frames, frames)
        if in_order:
            bounds.append(fixed + serialisation_through(framing, [hop.rate for hop in hops], frames))
        else:
            ends = zip(starts[1:], frames, strict=True)
            bounds += [fixed + end + _crossing(framing, hops[1:], train.frame_bytes) for end, train in ends]
        for number, hop in enumerate(hops if len(messages) > 1 or not in_order else ()):
            busy[hop.links] += sum(train.frames * framing.time(train.frame_bytes, hop.capacity) for train in frames)
            before = (
                start + _crossing(framing, hops[:number], each.frame_bytes)
                for start, each in zip(starts, firsts, strict=False)
            )
            after = (_crossing(framing, hops[number + 1 :], train.frame_bytes) for train in lasts)
            delay_before = _latency(hops[:number]) + (acks[-1] if operation == READ else 0)
            least_before[hop.links] = min(least_before[hop.links], delay_before + min(before))
            least_after[hop.links] = min(least_after[hop.links], fixed - delay_before + min(after))
    time = max(bounds + [least_before[links] + busy[links] + least_after[links] for links in busy])
    return Ideal(min(delays), time - min(delays) - min(acks), min(acks))


def _latency(hops: list[PathHop]) -> int:
    return sum([hop.latency for hop in hops])


def _crossing(framing: Framing, hops: list[PathHop], frame_bytes: int) -> int:
    """Returns a frame's serialisation time on the fastest link of each hop."""
    return crossing(framing, [hop.rate for hop in hops], frame_bytes)
