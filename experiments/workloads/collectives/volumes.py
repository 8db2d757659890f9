"""The bytes that a collective's chunks put on each edge between two nodes.

A ring of n ranks has n chunks, and each crosses n - 1 edges. Trees that differ only in their root are therefore summed
in closed form, which keeps the work near n.
"""

from itertools import accumulate
from typing import Final, final

from experiments.support.interrupts import notice_signals
from experiments.workloads.collectives.trees import Binomial, Chain, Chunk, Group, Nested, Tree

UP: Final = 0
DOWN: Final = 1

Edge = tuple[int, int, int]  # from, to, and channel


@final
class Pair:
    """What one node sends to another."""

    def __init__(self) -> None:
        self.size = 0  # over all channels
        self.channels: list[int] = []
        self.busiest = 0  # the bytes of the channel that carries the most, and its slices
        self.slices = 0


@final
class Volumes:
    def __init__(self, chunks: list[Chunk], nodes: int, slice_bytes: int) -> None:
        self.chunks = chunks
        self.slice_bytes = slice_bytes
        self.edges: dict[Edge, int] = {}
        self._pairs: dict[tuple[int, int], Pair] = {}
        # The bytes by the root's place, for each group, channel, direction and step. A binomial tree's step is 0.
        self._by_root: dict[tuple[Group, int, int, int], list[int]] = {}
        self._in_servers: dict[tuple[int, int, int], tuple[dict[int, Tree], int]] = {}
        for chunk in chunks:
            notice_signals()
            if chunk.up is not None:
                self._add_tree(chunk.up, chunk.channel, UP, chunk.end - chunk.begin)
            if chunk.down is not None:
                self._add_tree(chunk.down, chunk.channel, DOWN, chunk.end - chunk.begin)
        for (_, channel, direction), (inner, size) in self._in_servers.items():
            notice_signals()
            for tree in dict.fromkeys(inner.values()):
                self._walk(tree, channel, direction, size)
        for (group, channel, direction, step), sizes in self._by_root.items():
            notice_signals()
            if step:
                self._add_chains(group.members, sizes, step, channel, direction)
            else:
                self._add_binomials(group.members, sizes, channel, direction)
        self._by_root.clear()
        self._in_servers.clear()
        self.sent_bytes = [0] * nodes
        for edge, size in self.edges.items():
            self.sent_bytes[edge[0]] += size

    def pairs(self) -> dict[tuple[int, int], Pair]:
        if not self._pairs:
            # Chunks differ by an element at most, unless each has an edge of its own, as in an all-to-all.
            longest = max([chunk.end - chunk.begin for chunk in self.chunks])
            for (src, dst, channel), size in self.edges.items():
                pair = self._pairs.get((src, dst)) or self._pairs.setdefault((src, dst), Pair())
                pair.size += size
                pair.channels.append(channel)
                if size > pair.busiest:
                    each = min(size, longest)
                    pair.busiest, pair.slices = size, -(-size // each) * -(-each // self.slice_bytes)
        return self._pairs

    def _add(self, parent: int, child: int, channel: int, direction: int, size: int) -> None:
        if size:
            edge = (child, parent, channel) if direction == UP else (parent, child, channel)
            self.edges[edge] = self.edges.get(edge, 0) + size

    def _add_tree(self, tree: Tree, channel: int, direction: int, size: int) -> None:
        if isinstance(tree, Nested):
            key = id(tree.inner), channel, direction
            self._in_servers[key] = tree.inner, size + (self._in_servers[key][1] if key in self._in_servers else 0)
            self._add_tree(tree.outer, channel, direction, size)
        elif isinstance(tree, Chain):
            self._add_root(tree.group, tree.root, (tree.group, channel, direction, tree.step), size)
        elif isinstance(tree, Binomial):
            self._add_root(tree.group, tree.root, (tree.group, channel, direction, 0), size)
        else:
            self._walk(tree, channel, direction, size)

    def _add_root(self, group: Group, root: int, key: tuple[Group, int, int, int], size: int) -> None:
        if key not in self._by_root:
            self._by_root[key] = [0] * len(group.members)
        self._by_root[key][group.place[root]] += size

    def _walk(self, tree: Tree, channel: int, direction: int, size: int) -> None:
        waiting = [tree.root]
        while waiting:
            node = waiting.pop()
            for child in tree.children(node):
                self._add(node, child, channel, direction, size)
                waiting.append(child)

    def _add_chains(self, members: list[int], sizes: list[int], step: int, channel: int, direction: int) -> None:
        """A member has the same parent in every chain but the one of which it is the root."""
        total = sum(sizes)
        for place, member in enumerate(members):
            self._add(members[(place - step) % len(members)], member, channel, direction, total - sizes[place])

    def _add_binomials(self, members: list[int], sizes: list[int], channel: int, direction: int) -> None:
        """A member's parent is `distance` away in the trees whose root is an odd multiple of that away from it."""
        count, distance = len(members), 1
        while distance < count:
            period = 2 * distance
            if count & (count - 1) == 0:
                totals = [sum(sizes[first::period]) for first in range(period)]
                for place, member in enumerate(members):
                    self._add(
                        members[place ^ distance], member, channel, direction, totals[(place ^ distance) % period]
                    )
            else:
                twice, roots = sizes + sizes, (count + distance - 1) // period
                running = [list(accumulate(twice[first::period], initial=0)) for first in range(period)]
                for place, member in enumerate(members):
                    nearest = place + count - distance
                    own, end = running[nearest % period], nearest // period + 1
                    self._add(members[nearest % count], member, channel, direction, own[end] - own[end - roots])
            distance = period
