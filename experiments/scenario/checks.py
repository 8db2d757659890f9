"""Refuses scenarios whose keys are each valid, but do not fit together or do not fit the fabric."""

import re
from collections import Counter

from experiments.scenario.entries import Context, Fault, Workload
from experiments.scenario.names import respelled
from experiments.support.errors import InputError, suggest
from fabric.settings.settings import CNP_RESERVE_PER_PORT, Settings
from protocols.link.credits import BLOCK_BYTES, blocks
from protocols.link.pfc import min_quanta
from protocols.units import SIZE
from topologies.addresses import MAX_PORTS, MAX_SWITCHES
from topologies.cabling import Cabling
from topologies.layout import Layout
from topologies.routing.pins import pinned_ports


def check_room_for_storage(cabling: Cabling) -> None:
    for name in cabling.nodes:
        if re.fullmatch(r"(storage|front)\d+", name):
            raise InputError(f"storage.nodes: the topology already has a node named {name}; rename it")


def check_workload(entry: Workload, context: Context) -> None:
    """Checks an entry against the fabric and the entries before it, and adds it to `context.traffic`."""
    layout, key = context.layout, f"traffic.{entry.name}"
    if len(layout.gpus) < 2:
        raise InputError("topology: traffic needs at least two hosts")
    if any(other.name == entry.name for other in context.traffic):
        raise InputError(f"{key}: 2 entries have this name; give each its own `name`")
    entry, hosts = respelled(entry, entry.host_keys, context.spell), context.hosts
    for host_key, names in entry.named_hosts().items():
        for name, count in Counter(names).items():
            if name not in hosts:
                known = f"the hosts are {layout.gpus[0]} to {layout.gpus[-1]}"
                raise InputError(f"{key}.{host_key}: unknown host {name!r}; {known}")
            if count > 1:
                raise InputError(f"{key}.{host_key}: {name} is listed {count} times; list it once")
    entry = entry.check(context)
    has_nvlink = entry.uses_nvlink() and context.settings.gpus_per_server > 1
    if not has_nvlink and not all(layout.common_planes(group) for group in entry.host_groups(layout)):
        raise InputError(f"{key}: no one network of switches, and no one link, joins its hosts; hosts never forward")
    context.traffic.append(entry)


def checked_fault(fault: Fault, context: Context, key: str) -> Fault:
    layout = context.layout
    fault = respelled(fault, (*fault.host_keys, *fault.node_keys), context.spell)
    for host_key in fault.host_keys:
        if (host := getattr(fault, host_key)) is not None and host not in context.hosts:
            raise InputError(f"{key}.{host_key}: unknown host {host!r}; {suggest(host, layout.hosts)}")
    fault.check(context, key)
    return fault


def check_repeats(traffic: list[Workload]) -> None:
    waits_for = {entry.name: entry.background_of() for entry in traffic}
    for name in waits_for:
        chain = [name]
        while (target := waits_for[chain[-1]]) is not None:
            key = f"traffic.{chain[-1]}.repeat_until"
            if target not in waits_for:
                raise InputError(f'{key}: there is no traffic "{target}"; {suggest(target, waits_for)}')
            if target in chain:
                raise InputError(f"{key}: {' waits for '.join([*chain, target])}, so it would never end")
            chain.append(target)


def check_switches(settings: Settings, layout: Layout) -> None:
    if (
        len(layout.switches) + len(layout.back_to_back) // 2 > MAX_SWITCHES
        or max(map(len, layout.ends.values())) > MAX_PORTS
    ):
        raise InputError(f"topology: a fabric has at most {MAX_SWITCHES} switches, and a node {MAX_PORTS} ports")
    for name in settings.nvlink_domains(layout).keys() & layout.ends.keys():
        raise InputError(f"server.gpus: the topology already has a node named {name}; rename it")
    if settings.layer.has_credits:
        if settings.wire.tie_order != "port":
            raise InputError('wire.tie_order: "ns3" is for Ethernet, and not for InfiniBand; remove it')
        if settings.link.lane_buffer < (least := blocks(settings.max_frame_bytes) * BLOCK_BYTES):
            raise InputError(f"link.lane_buffer: a lane could not hold one packet; it needs {SIZE.format(least)}")
        return
    buffer = settings.switch.buffer
    for name in layout.switches:
        ends = layout.ends[name]
        headroom = settings.set_aside(ends)
        least = headroom + CNP_RESERVE_PER_PORT * len(ends) + settings.max_frame_bytes
        if least > buffer and headroom and (slowed := [end for end in ends if end in settings.one_way_rates]):
            raise InputError(
                f"switch.buffer: a one-way link-degrade delays the pauses that {name} sends to {slowed[0].peer}, so "
                f"its ports set aside {SIZE.format(headroom)} of headroom; raise the buffer to at least "
                f"{SIZE.format(least)}, or give a pfc.headroom and accept drops"
            )
        if least > buffer and headroom:
            raise InputError(
                f"pfc.headroom: the {len(ends)} ports of {name} set aside {SIZE.format(headroom)} of headroom, which "
                f"leaves no shared pool in a switch.buffer of {SIZE.format(buffer)}; lower the headroom, "
                f"or raise the buffer to at least {SIZE.format(least)}"
            )
        if least > buffer:
            raise InputError(f"switch.buffer: {name} could not queue one packet; it needs {SIZE.format(least)}")
    fewest = min_quanta(settings.max_frame_bytes, settings.framing.pause_bytes, settings.framing.gap)
    if settings.pfc.priorities and settings.pfc.quanta < fewest:
        raise InputError(f"pfc.quanta: a pause would end before it could be refreshed; use at least {fewest}")


def check_pinned_paths(settings: Settings, layout: Layout) -> None:
    for number, path in enumerate(settings.pins):
        key = f"path.{number}"
        if layout.is_dragonfly or settings.layer.is_bridged:
            raise InputError(f"{key}: paths cannot be pinned in a dragonfly, or within RoCEv1's spanning tree")
        for name, known in [
            (path.src, layout.hosts),
            (path.dst, layout.hosts),
            *((v, layout.switches) for v in path.via),
        ]:
            if name not in known:
                raise InputError(f"{key}: {name!r} is unknown here; {suggest(name, known)}")
        followed = {
            layout.plane_of[near.peer]
            for near, far in layout.port_pairs(path.src, path.dst)
            if pinned_ports(layout, layout.neighbours, near, far, path.via)
        }
        if any(layout.plane_of[name] not in followed for name in path.via):
            raise InputError(
                f"{key}.via: no shortest path from {path.src} to {path.dst} passes {', '.join(path.via)}, in this order"
            )
