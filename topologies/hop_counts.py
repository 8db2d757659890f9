"""Hop counts between named nodes, by breadth-first search."""

from collections.abc import Iterable, Mapping


def hop_counts(peers: Mapping[str, Iterable[str]], origins: Iterable[str]) -> dict[str, int]:
    """Returns the hops from the nearest origin to each node that can be reached, nearest first."""
    counts = dict.fromkeys(origins, 0)
    reached = list(counts)
    for node in reached:
        for peer in peers.get(node, ()):
            if peer not in counts:
                counts[peer] = counts[node] + 1
                reached.append(peer)
    return counts
