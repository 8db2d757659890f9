"""Follows each priority's pauses downstream, to the port where the congestion began."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from experiments.analysis.explain.stats import ConnectionStats, LinkStats, Priority, RunStats
from experiments.results.figures import grouped

# A port that was paused less than this share as long as the one before it did not pass that pause on.
_PASSED_ON = 0.1


@dataclass(frozen=True)
class PauseTree:
    root: LinkStats
    priority: Priority
    is_storm: bool  # the root's own NIC paused it
    paused: list[LinkStats]
    culprits: list[str]
    victims: list[str]
    ack_victims: list[str]  # the other flows, whose ACKs were paused on their way back


class PauseTracer:
    def __init__(self, stats: RunStats) -> None:
        self.stats = stats
        self.root_of = cache(self._follow)
        self.in_cycles: set[tuple[LinkStats, Priority]] = set()

    def _follow(self, link: LinkStats, priority: Priority) -> LinkStats:
        seen = [link]
        while link.peer not in self.stats.hosts:
            onward = [
                each.path[place]
                for each in link.lossless(priority)
                if (place := each.path.index(link) + 1) < len(each.path)
            ] or self.stats.leaving[link.peer]
            following = max(onward, key=lambda each: each.counters["peak_queue_bytes"])
            if following in seen:
                root = min(seen[seen.index(following) :], key=str)  # the same one, wherever the cycle was entered
                self.in_cycles.add((root, priority))
                return root
            if following.paused_ns(priority) <= _PASSED_ON * link.paused_ns(priority):
                return following
            link = following
            seen.append(link)
        return link

    def is_storm(self, root: LinkStats, priority: Priority) -> bool:
        return root.peer in self.stats.hosts and root.pauses.get(priority, {}).get("pauses_received", 0) > 0

    def trees(self) -> list[PauseTree]:
        """Returns the pause trees, the one with the most paused time first."""
        trees = []
        # Only the most delayed connections have hops.
        acks = [
            (each, hop.link) for each in self.stats.connections for hop in each.hops if hop.paused and not hop.forward
        ]
        acks_paused = grouped(acks, lambda pair: (pair[1], pair[0].priority))
        queues = [(link, each) for link in self.stats.links.values() for each in link.pauses if link.paused_ns(each)]
        for (root, priority), own in grouped(queues, lambda each: (self.root_of(*each), each[1])).items():
            is_storm, paused = self.is_storm(root, priority), [link for link, _ in own]
            culprits = [] if is_storm else root.lossless(priority)
            held_up = {each for link in paused for each in link.lossless(priority) if _met_pauses(each, link)}
            held_up -= set(culprits)
            on_way_back = {each for queue in own for each, _ in acks_paused.get(queue, ())} - held_up - set(culprits)
            victims, ack_victims = (sorted(found, key=lambda each: each.number) for found in (held_up, on_way_back))
            names = _names(culprits), _names(victims), _names(ack_victims)
            trees.append(PauseTree(root, priority, is_storm, paused, *names))
        return sorted(trees, key=lambda tree: -sum(link.paused_ns(tree.priority) for link in tree.paused))


def _names(connections: Iterable[ConnectionStats]) -> list[str]:
    return list(dict.fromkeys(f"{each} ({each.traffic})" for each in connections))


def _met_pauses(connection: ConnectionStats, link: LinkStats) -> bool:
    """Returns whether the link was paused during the connection's life. Without its hops, that is assumed."""
    return all(hop.paused for hop in connection.hops if hop.link is link)
