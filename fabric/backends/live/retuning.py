"""Gives running switches new ECN and PFC settings."""

from collections.abc import Iterator

from fabric.network.network import Network
from fabric.network.switch_queues import open_accounts, set_up_queues
from fabric.settings.settings import Settings
from fabric.switch.ingress import PriorityGroup
from fabric.switch.switch import Switch
from protocols.wire.packet import Packet


def retune(network: Network, settings: Settings) -> None:
    buffers_change = settings.pfc != network.settings.pfc
    network.settings = settings
    for switch in network.switches.values():
        # At time zero nothing has been drawn, so the stream can be that of a scenario with these settings.
        now = network.clock.now
        random = network.random(f"ecn/{switch.name}/{now}") if now else network.seed_switch(switch.name)[1]
        set_up_queues(switch, network.layout, settings, network.clock, random)
        if buffers_change:
            _divide_buffer(network, switch)


def _divide_buffer(network: Network, switch: Switch) -> None:
    """Opens new accounts, and books what is queued into the pool. So the headroom is free for what is in flight."""
    settings, ingress, now = network.settings, switch.ingress, network.clock.now
    ends = network.layout.ends[switch.name]
    for group in ingress.groups:
        if group is not None and group.pausing:
            group.resume(now)
    ingress.close_accounts()
    ingress.buffer.free = settings.pool(ends)
    for port in [*switch.ports, *(network.nics[switch.name].ports if switch.name in network.nics else ())]:
        open_accounts(switch, port, network.layout, settings)
    for packet in _queued(switch):
        if (account := ingress.account(packet.ingress_key)) is None:
            ingress.buffer.free -= packet.frame_bytes
        else:
            ingress.buffer._hold(account, packet.frame_bytes)
    for group in ingress.groups:
        if isinstance(group, PriorityGroup) and ingress.buffer.must_pause(group):
            group.pause(now)  # takes the place of the XON above, which has not left yet


def _queued(switch: Switch) -> Iterator[Packet]:
    for port in switch.ports:
        for queue in port.queues.values():
            yield from queue.packets()
