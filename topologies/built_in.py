"""The built-in fabrics."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from topologies.cabling import Cabling


def _edge_tier(
    prefix: str, switch_of: list[int], rate: int, delay: int, planes: int = 1, parallel: int = 1
) -> tuple[Cabling, list[list[str]]]:
    """Returns a fabric with host n on switch `switch_of[n]` of each plane, and each plane's switches."""
    cabling, count = Cabling(), max(switch_of, default=0) + 1
    hosts = cabling.add_nodes("host", "h", len(switch_of))
    by_plane = [cabling.add_nodes("switch", prefix, count, plane * count) for plane in range(planes)]
    for host, switch in zip(hosts, switch_of, strict=True):
        cabling.join_all([host], [switches[switch] for switches in by_plane], rate, delay, parallel)
    return cabling, by_plane


def _add_spines(
    cabling: Cabling, planes: list[list[str]], spines: int, rate: int, delay: int, parallel: int
) -> Cabling:
    for plane, leaves in enumerate(planes):
        cabling.join_all(leaves, cabling.add_nodes("switch", "spine", spines, plane * spines), rate, delay, parallel)
    return cabling


def star(hosts: int, rate: int, delay: int) -> Cabling:
    return _edge_tier("s", [0] * hosts, rate, delay)[0]


def leaf_spine(
    leaves: int,
    spines: int,
    hosts_per_leaf: int,
    rate: int,
    uplink_rate: int,
    delay: int,
    planes: int = 1,
    host_links: int = 1,
    spine_links: int = 1,
) -> Cabling:
    """Returns a leaf-spine fabric. With two planes, every host has ports in each of two separate networks."""
    leaf_of = [host // hosts_per_leaf for host in range(leaves * hosts_per_leaf)]
    cabling, by_plane = _edge_tier("leaf", leaf_of, rate, delay, planes, host_links)
    return _add_spines(cabling, by_plane, spines, uplink_rate, delay, spine_links)


class Pods(NamedTuple):
    """The third tier of a rail-optimised fabric."""

    servers: int  # in each pod
    cores: int  # in each plane
    core_links: int
    spines_by_rail: bool  # whether each rail of a pod has its own group of spines


def rail(
    servers: int,
    rails: int,
    servers_per_leaf: int,
    spines: int,
    rate: int,
    uplink_rate: int,
    delay: int,
    planes: int = 1,
    spine_links: int = 1,
    pods: Pods | None = None,
) -> Cabling:
    """Returns a rail-optimised fabric, in which a leaf joins the GPUs with the same index in their servers."""
    leaf_of = [server // servers_per_leaf * rails + gpu for server in range(servers) for gpu in range(rails)]
    cabling, by_plane = _edge_tier("leaf", leaf_of, rate, delay, planes)
    cabling.rails = rails
    if pods is None:
        return _add_spines(cabling, by_plane, spines, uplink_rate, delay, spine_links)
    in_pod, step = -(-pods.servers // servers_per_leaf) * rails, rails if pods.spines_by_rail else 1
    groups = [
        leaves[first + place : first + in_pod : step]
        for leaves in by_plane
        for first in range(0, len(leaves), in_pod)
        for place in range(step)
    ]
    _add_spines(cabling, groups, spines, uplink_rate, delay, spine_links)
    # Spines and cores fall into as many sets as both numbers allow, and each set is fully meshed.
    in_plane, sets = len(groups) // planes * spines, math.gcd(spines, pods.cores)
    for plane in range(planes):
        own = [f"spine{number}" for number in range(plane * in_plane, (plane + 1) * in_plane)]
        cores = cabling.add_nodes("switch", "core", pods.cores, plane * pods.cores)
        for place in range(sets):
            cabling.join_all(own[place::sets], cores[place::sets], uplink_rate, delay, pods.core_links)
    return cabling


def dual_tor(
    leaves: int,
    spines: int,
    hosts_per_leaf: int,
    rate: int,
    uplink_rate: int,
    delay: int,
    host_links: int = 1,
    spine_links: int = 1,
) -> Cabling:
    """Returns a leaf-spine fabric in which each host is bonded to two leaves, under one address."""
    leaf_of = [host // hosts_per_leaf for host in range(leaves * hosts_per_leaf)]
    cabling, (first, second) = _edge_tier("leaf", leaf_of, rate, delay, 2, host_links)
    for leaf, twin in zip(first, second, strict=True):
        cabling.nodes[twin]["twin_of"] = leaf
    return _add_spines(cabling, [first + second], spines, uplink_rate, delay, spine_links)


def fat_tree(k: int, rate: int, uplink_rate: int, delay: int) -> Cabling:
    """Returns a fat-tree (Al-Fares et al., SIGCOMM 2008): k pods of k/2 leaves and k/2 spines, and (k/2)² cores."""
    half = k // 2
    cabling, (leaves,) = _edge_tier("leaf", [host // half for host in range(k * half * half)], rate, delay)
    spines = cabling.add_nodes("switch", "spine", k * half)
    cores = cabling.add_nodes("switch", "core", half * half)
    for first in range(0, k * half, half):
        cabling.join_all(leaves[first : first + half], spines[first : first + half], uplink_rate, delay)
    for place in range(half):
        cabling.join_all(spines[place::half], cores[place * half : (place + 1) * half], uplink_rate, delay)
    return cabling


def dragonfly(
    groups: int,
    switches_per_group: int,
    hosts_per_switch: int,
    global_ports: int,
    rate: int,
    uplink_rate: int,
    delay: int,
) -> Cabling:
    """Returns a dragonfly (Kim et al., ISCA 2008): fully meshed groups, with equally many links for each pair."""
    switch_of = [host // hosts_per_switch for host in range(groups * switches_per_group * hosts_per_switch)]
    cabling, (switches,) = _edge_tier("s", switch_of, rate, delay)
    members = [switches[group * switches_per_group : (group + 1) * switches_per_group] for group in range(groups)]
    for group, names in enumerate(members):
        for name in names:
            cabling.nodes[name]["group"] = group
        for a, b in combinations(names, 2):
            cabling.add_link(a, b, uplink_rate, delay)
    for first_slot in range(0, switches_per_group * global_ports - groups + 2, groups - 1):
        for pair in combinations(range(groups), 2):
            a, b = (
                members[own][(first_slot + (other - own - 1) % groups) // global_ports]
                for own, other in (pair, pair[::-1])
            )
            cabling.add_link(a, b, uplink_rate, delay)
    return cabling


def from_links(hosts: Sequence[str], links: Sequence[tuple[str, str, int, int]]) -> Cabling:
    """Returns a fabric of (a, b, rate, delay) links, which take ports in order. Other nodes are switches."""
    cabling = Cabling()
    for host in hosts:
        cabling.add_node(host, "host")
    for a, b, rate, delay in links:
        for end in (a, b):
            if end not in cabling.nodes:
                cabling.add_node(end, "switch")
        cabling.add_link(a, b, rate, delay)
    return cabling
