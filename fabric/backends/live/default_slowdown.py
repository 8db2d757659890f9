"""Estimates a slow-down that this machine can sustain when every host sends at line rate."""

from time import thread_time

from fabric.network.network import Network
from protocols.wire import codec
from protocols.wire.opcodes import MIDDLE, WRITE
from protocols.wire.packet import Packet
from topologies.distances import distances_from

# Beyond the last step, a ping takes too long.
STEPS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 3000, 5000, 7000, 10_000, 20_000)
_TRIALS = 10
_TRIAL_FRAMES = 200
# This covers the codec, the veth and the devices, with a margin.
_FRAME_COST_IN_CODEC_TIMES = 4


def default_slowdown(network: Network) -> int:
    layout, settings = network.layout, network.settings
    frame_bits = network.framing.size(WRITE + MIDDLE, settings.nic.mtu) * 8
    packets = sum(end.rate for host in layout.hosts for end in layout.ends[host]) / frame_bits
    peers = (end.peer for host in layout.hosts for end in layout.ends[host] if end not in layout.back_to_back)
    first_switch = next(map(layout.switch_numbers.get, peers), None)
    links = 1 if first_switch is None else 2 + max(distances_from(first_switch, layout.neighbours))
    frames = packets * links * (1 + 1 / settings.nic.ack_every)
    needed = frames * _FRAME_COST_IN_CODEC_TIMES * min(_codec_seconds(settings.nic.mtu) for _ in range(_TRIALS))
    return next((step for step in STEPS if step >= needed), STEPS[-1])


def _codec_seconds(mtu: int) -> float:
    """Returns the CPU time to encode and decode a frame, as the mean of a full packet and an empty one."""
    full, empty = Packet(WRITE + MIDDLE), Packet(WRITE + MIDDLE)
    full.payload_bytes = mtu
    started = thread_time()
    for _ in range(_TRIAL_FRAMES // 2):
        for packet in (full, empty):
            codec.decode(codec.encode(packet, bytes(12)))
    return (thread_time() - started) / _TRIAL_FRAMES
