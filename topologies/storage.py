"""Adds storage nodes to a fabric: on its leaves, or on a front-end network of their own."""

from topologies.cabling import Cabling
from topologies.layout import Layout

HOSTS_PER_FRONT_SWITCH = 512


def add_shared_storage(cabling: Cabling, nodes: int, rate: int, delay: int) -> None:
    """Attaches storage nodes to the leaves of each plane, round robin."""
    layout = Layout(cabling)
    twins = {own["twin_of"]: name for name, own in cabling.nodes.items() if "twin_of" in own}
    planes: dict[int, list[str]] = {}  # each one's leaves
    for name in layout.switches:
        has_hosts = any(end.peer not in layout.switch_numbers for end in layout.ends[name])
        if has_hosts and "twin_of" not in cabling.nodes[name]:
            planes.setdefault(layout.plane_of[name], []).append(name)
    for number, name in enumerate(cabling.add_nodes("host", "storage", nodes, storage=True)):
        for plane in planes.values():
            leaf = plane[number % len(plane)]
            for switch in (leaf, twins[leaf]) if leaf in twins else (leaf,):
                cabling.add_link(name, switch, rate, delay)


def add_front_end(cabling: Cabling, nodes: int, rate: int, host_rate: int, delay: int) -> None:
    """Adds a front-end network with a port on every host. If it needs several switches, front0 joins them."""
    hosts = cabling.with_role("host")
    storage = cabling.add_nodes("host", "storage", nodes, storage=True)
    count = -(-len(hosts) // HOSTS_PER_FRONT_SWITCH)
    switches = cabling.add_nodes("switch", "front", 1 if count == 1 else count + 1, front_end=True)
    for number, host in enumerate(hosts):
        cabling.add_link(host, switches[-count:][number // HOSTS_PER_FRONT_SWITCH], host_rate, delay)
    for switch in switches[1:]:
        cabling.add_link(switch, switches[0], rate * nodes, delay)
    for name in storage:
        cabling.add_link(name, switches[0], rate, delay)
