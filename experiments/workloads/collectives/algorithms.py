"""The built-in collective algorithms."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import ClassVar

from experiments.workloads.collectives.algorithm import PATTERNS, Algorithm, Team, Trees
from experiments.workloads.collectives.trees import Binary, Binomial, Chain, Chunk, FlatTree, Group, Nested, Tree
from protocols.wire.message import split

_UNROOTED = ("allreduce", "barrier", "reduce-scatter", "all-gather")
_ROOTED = ("broadcast", "reduce")


class _Textbook(Algorithm):
    required_hooks: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def peers(cls, ranks: int) -> int:
        return 2


class _Symmetric(_Textbook):
    """An algorithm whose tree can have its root at any member."""

    keeps_within_servers = True

    @staticmethod
    def rooted_at(members: list[int], team: Team) -> Callable[[int], Trees]:
        """Returns a function that gives the trees for a root."""
        raise NotImplementedError

    def order(self, channel: int) -> list[int]:
        return list(range(self.ranks))

    def trees(self, channel: int) -> list[Trees]:
        roots = [self.root] if PATTERNS[self.collective].is_rooted else range(self.ranks)
        return list(map(self.rooted_at(self.order(channel), self.team), roots))


class Ring(_Symmetric):
    collectives = _UNROOTED + _ROOTED

    @staticmethod
    def rooted_at(members: list[int], team: Team) -> Callable[[int], Trees]:
        group = Group(members)
        return lambda root: (Chain(group, root, -1), Chain(group, root, 1))

    @classmethod
    def peers(cls, ranks: int) -> int:
        return 1

    @classmethod
    def messages(cls, ranks: int, size: float) -> int:
        return 2 * ranks if size > 4 * ranks else 2

    def default_channels(self) -> int:
        """Returns one channel for each GPU of a server, since a ring leaves each server by only one NIC."""
        return min(map(len, self.servers)) if len(self.servers) > 1 else 1

    def order(self, channel: int) -> list[int]:
        """Enters each server at the channel's own GPU. Every other server is crossed backward, to stay on one rail."""
        runs = [list(run) for _, run in groupby(range(self.ranks), lambda rank: self.team.nvswitch_of.get(rank, rank))]
        order = []
        for number, run in enumerate(runs):
            turned = run[channel % len(run) :] + run[: channel % len(run)]
            order += turned[::-1] if number % 2 else turned
        return order


class HalvingDoubling(_Symmetric):
    collectives = _UNROOTED

    @staticmethod
    def rooted_at(members: list[int], team: Team) -> Callable[[int], Trees]:
        group = Group(members)
        return lambda root: (Binomial(group, root),) * 2

    @classmethod
    def peers(cls, ranks: int) -> int:
        return ranks.bit_length()


class Nvls(_Symmetric):
    """Reduces and multicasts in the NVSwitch of one server."""

    collectives = _UNROOTED + _ROOTED

    @staticmethod
    def rooted_at(members: list[int], team: Team) -> Callable[[int], Trees]:
        return lambda root: (FlatTree(members, root, team.nvswitch_of.get(root, root)),) * 2

    def check_servers(self, reduce: bool, domains: list[set[str]], ranks: set[str]) -> None:
        _require_servers("nvls", domains, reduce)
        if not any(ranks <= gpus for gpus in domains):
            raise ValueError('"nvls" works within one server; use "hierarchical" for several')


class DoubleBinaryTree(_Textbook):
    collectives = ("allreduce", "barrier", *_ROOTED)
    keeps_within_servers = True

    def trees(self, channel: int) -> list[Trees]:
        members = [*range(self.root, self.ranks), *range(self.root)]
        return two_binary_trees(members, keep_root=PATTERNS[self.collective].is_rooted)


class ParameterServer(_Textbook):
    collectives = ("allreduce", "barrier")

    def trees(self, channel: int) -> list[Trees]:
        return [(FlatTree(list(range(self.ranks)), server),) * 2 for server in self.team.parameter_servers]


class Sharp(_Textbook):
    """Reduces in the network's switches, along aggregation trees that the fabric builds."""

    collectives = ("allreduce", "barrier")
    runs_in_switches = True


class Hierarchical(_Textbook):
    """Each GPU gathers one part from its own server, and exchanges it with the GPUs in its place in the others."""

    collectives = _UNROOTED
    keeps_within_servers = True

    def check_servers(self, reduce: bool, domains: list[set[str]], ranks: set[str]) -> None:
        _require_servers("hierarchical", domains, reduce or self.settings.local_algorithm != "nvls")

    def trees(self, channel: int) -> list[Trees]:
        by_root: dict[int, Trees] = {}
        parts: list[Trees] = []
        team, network = self.team, self.settings.network_algorithm
        local = [_SYMMETRIC[self.settings.local_algorithm].rooted_at(server, team) for server in self.servers]
        for place in range(max(map(len, self.servers))):
            leaders = [server[place % len(server)] for server in self.servers]
            inner: tuple[dict[int, Tree], dict[int, Tree]] = ({}, {})
            for server, leader, trees_at in zip(self.servers, leaders, local, strict=True):
                nodes = [*server, team.nvswitch_of.get(leader, leader)]
                for by_node, tree in zip(inner, trees_at(leader), strict=True):
                    by_node |= dict.fromkeys(nodes, tree)
            if network == "tree":
                outer = two_binary_trees(leaders, keep_root=False)
            else:
                outer = list(map(_SYMMETRIC[network].rooted_at(leaders, team), leaders))
            for up, down in outer:
                parts.append((Nested(up, inner[0]), Nested(down, inner[1])))
                by_root.setdefault(up.root, parts[-1])
        return [by_root[rank] for rank in range(self.ranks)] if PATTERNS[self.collective].is_scattered else parts


class Direct(_Textbook):
    """Sends each block of an all-to-all straight to its rank."""

    collectives = ("all-to-all",)

    @classmethod
    def peers(cls, ranks: int) -> int:
        return ranks - 1

    def chunks(self, size: int, element_bytes: int, channels: int | None = None) -> list[Chunk]:
        blocks, chunks = split(0, size, self.ranks, element_bytes), []
        # Each rank begins with the next one, so that no rank is everyone's first.
        for distance in range(self.ranks):
            for src in range(self.ranks):
                dst = (src + distance) % self.ranks
                for channel, (begin, end) in enumerate(split(*blocks[dst], channels or 1, element_bytes)):
                    if end > begin:
                        chunks.append(Chunk(begin, end, channel, None, FlatTree([dst], src)))
                        chunks[-1].lands_at, chunks[-1].root_keeps = src * size + begin, src == dst
        return chunks


class AsNccl(_Textbook):
    """Stands for whatever NCCL would choose for a collective's size. The package `nccl` lays that out."""

    collectives = tuple(PATTERNS)
    keeps_within_servers = True

    @classmethod
    def peers(cls, ranks: int) -> int:
        return 16  # one for each of its usual channels


_SYMMETRIC: dict[str, type[_Symmetric]] = {"ring": Ring, "halving-doubling": HalvingDoubling, "nvls": Nvls}


def point_to_point(size: int) -> list[Chunk]:
    """Returns the schedule of a transfer from rank 0 to rank 1."""
    chunk = Chunk(0, size, 0, None, FlatTree([1], 0))
    chunk.root_keeps = False
    return [chunk]


def blocks_to_ranks(sizes: Sequence[Sequence[int]]) -> list[Chunk]:
    """Returns the schedule of an all-to-all without data, in which rank s sends `sizes[s][d]` bytes to rank d."""
    ranks = len(sizes)
    pairs = [(src, (src + distance) % ranks) for distance in range(1, ranks) for src in range(ranks)]
    chunks = [Chunk(0, sizes[src][dst], 0, None, FlatTree([dst], src)) for src, dst in pairs if sizes[src][dst]]
    for chunk in chunks:
        chunk.root_keeps = False
    return chunks


def _require_servers(name: str, domains: list[set[str]], has_needed_reduction: bool) -> None:
    if not domains:
        raise ValueError(f'"{name}" needs servers of several GPUs; set server.gpus')
    if not has_needed_reduction:
        raise ValueError('"nvls" needs an NVSwitch that reduces, and server.reduction is false')


def two_binary_trees(members: list[int], keep_root: bool) -> list[Trees]:
    """Returns two binary trees. The second is mirrored or shifted by one, so its leaves are the first's inner nodes."""
    fixed, rest = (members[:1], members[1:]) if keep_root else ([], members)
    second = fixed + (rest[-1:] + rest[:-1] if len(rest) % 2 else rest[::-1])
    return [(Binary(Group(order)),) * 2 for order in (members, second)]
