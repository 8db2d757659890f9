"""Keeps a full switch's pauses in force across a change of its link.

A pause lasts a number of bit times, so a new rate upsets the timing of its refresh. A link that comes up has
forgotten its pauses, while the switch's headroom may still be in use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from protocols.wire.packet import PRIORITIES
from topologies.layout import LinkEnd

if TYPE_CHECKING:
    from fabric.network.network import Network


def renew_pauses(network: Network, link: LinkEnd, now: int, restarts: bool) -> None:
    """Has each switch on a link repeat its XOFFs, and lets no pause time out before they arrive.

    If the link `restarts`, its senders begin paused, as if the XOFFs had crossed while it was being brought up.
    """
    for end, wire in network.both_directions(link):
        if end.node not in network.switches or not wire.up:
            continue
        port, first = network.ports[end], end.port * PRIORITIES
        groups = list(network.switches[end.node].ingress.groups)[first : first + PRIORITIES]
        pausing = [group for group in groups if group is not None and group.pausing]
        for group in pausing:
            group.pause(now)
        arrival = max(now, port.busy_until) + port.framing.time(port.framing.pause_bytes, port.rate) + wire.latency
        far_port = network.ports[network.layout.far_end(end)]
        far_port.flow_control.extend_pauses(arrival + 1, [group.priority for group in pausing if restarts], now)
