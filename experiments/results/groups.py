"""Groups a fabric's nodes by tier and pod, and sums up the links from each group to each other one.

A pod is what stays connected once the top tier of switches is taken away. In a mesh, which has no top tier, it is a
run of switches that are all linked to each other, with their hosts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

MAX_PODS = 16  # of more, neighbours share a group
NVLINK_TIER = -1

Neighbours = Mapping[str, Sequence[str]]


def natural_order(name: str) -> tuple[str, int, str]:
    """Returns a key by which h2 comes before h10."""
    return name.rstrip("0123456789"), len(name), name


def group_nodes(links: Iterable[tuple[str, str]], roles: Mapping[str, str]) -> list[dict[str, Any]]:
    """Returns each group's `tier`, its `nodes`, and its first and last `pods`, which the top tier does not have."""
    neighbours = defaultdict[str, list[str]](list)
    for node, peer in dict.fromkeys(links):
        neighbours[node].append(peer)
    names = sorted(roles, key=natural_order)
    tiers = _tiers(names, neighbours, roles)
    switches = [name for name in names if tiers[name] > 0]
    top: set[str] = set()
    clique_of: dict[str, int] = {}
    for plane in _components(switches, neighbours, lambda _, peer: tiers[peer] > 0):
        highest = max(tiers[name] for name in plane)
        if highest > 1 or len(plane) == 1 < len(switches):
            top.update(name for name in plane if tiers[name] == highest)
        elif len(plane) > 2:
            clique_of |= _cliques(sorted(plane, key=natural_order), neighbours, len(clique_of))

    def stays(node: str, peer: str) -> bool:
        is_mesh_link = tiers[node] == tiers[peer] > 0
        return peer not in top and (not is_mesh_link or clique_of.get(node, -1) == clique_of.get(peer, -2))

    hosts = [name for name in names if tiers[name] == 0]
    pods = _components(hosts, neighbours, stays)
    if len(pods) == 1:  # if NVLink joins all the rails, each rail says more as a pod of its own
        top.update(name for name in names if tiers[name] == NVLINK_TIER)
        pods = _components(hosts, neighbours, stays)
    size = -(-len(pods) // MAX_PODS)
    pods_of = {
        name: (first, min(first + size, len(pods)) - 1)
        for first in range(0, len(pods), size)
        for pod in pods[first : first + size]
        for name in pod
    }
    members = defaultdict[tuple[int, tuple[int, ...]], list[str]](list)
    for name in names:
        members[tiers[name], pods_of.get(name, ())].append(name)
    return [{"tier": tier, "pods": list(own), "nodes": nodes} for (tier, own), nodes in sorted(members.items())]


def _tiers(names: list[str], neighbours: Neighbours, roles: Mapping[str, str]) -> dict[str, int]:
    """Returns each node's distance from the hosts. A switch that no host reaches counts as of the first tier."""
    tiers = {name: NVLINK_TIER if roles[name] == "nvswitch" else 0 for name in names if roles[name] != "switch"}
    reached = [name for name, tier in tiers.items() if tier == 0]
    for node in reached:
        for peer in neighbours[node]:
            if peer not in tiers:
                tiers[peer] = tiers[node] + 1
                reached.append(peer)
    return dict.fromkeys(names, 1) | tiers


def _components(starts: list[str], neighbours: Neighbours, follows: Callable[[str, str], bool]) -> list[list[str]]:
    seen: set[str] = set()
    components = []
    for start in starts:
        if start not in seen:
            seen.add(start)
            components.append(reached := [start])
            for node in reached:
                for peer in neighbours[node]:
                    if peer not in seen and follows(node, peer):
                        seen.add(peer)
                        reached.append(peer)
    return components


def _cliques(switches: list[str], neighbours: Neighbours, number: int) -> dict[str, int]:
    clique: set[str] = set()
    numbers = {}
    for name in switches:
        if not clique.issubset(neighbours[name]):
            clique, number = set(), number + 1
        clique.add(name)
        numbers[name] = number
    return numbers


def links_between(
    groups: Sequence[Mapping[str, Any]], links: Iterable[tuple[str, str]]
) -> dict[tuple[int, int], list[int]]:
    """Returns the places in `links` of those that lead from one group to another, keyed by the groups' places."""
    place = {name: number for number, group in enumerate(groups) for name in group["nodes"]}
    between = defaultdict[tuple[int, int], list[int]](list)
    for index, (node, peer) in enumerate(links):
        between[place[node], place[peer]].append(index)
    return dict(sorted(between.items()))


def sum_up(
    between: Mapping[tuple[int, int], list[int]],
    loads: Iterable[Sequence[float]],
    others: Mapping[str, Iterable[Sequence[float]]],
) -> list[dict[str, Any]]:
    """Returns the series of each pair of groups: its links' mean and highest load, and the highest of `others`.

    Each step of `loads` and `others` has a value for every link.
    """
    rows: list[dict[str, Any]] = [
        {"from": a, "to": b, "links": len(own), "load": [], "peak_load": []} | {key: [] for key in others}
        for (a, b), own in between.items()
    ]
    for key, steps in {"peak_load": loads, **others}.items():
        for step in steps:
            for row, own in zip(rows, between.values(), strict=True):
                values = list(map(step.__getitem__, own))
                row[key].append(round(max(values)))
                if key == "peak_load":
                    row["load"].append(round(sum(values) / len(values)))
    return rows
