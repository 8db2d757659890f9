"""Executes a schedule over channels.

A chunk is cut into slices, and each slice travels on its own, so no step waits for a whole chunk. A slice is a WRITE
whose address is its operation and offset, and whose immediate data is its chunk and direction. A node passes on what
it receives at once, and feeds in its own data only as fast as the channel takes it. That keeps the steps overlapped.
In an all-reduce it also stays within a window of its results, or the data going up would crowd out the results.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from experiments.workloads.collectives.trees import Chunk, Tree
from experiments.workloads.collectives.volumes import DOWN, UP, Edge
from fabric.server.channel import Channel
from protocols.wire.message import Message
from protocols.wire.opcodes import WRITE

OFFSET_BITS: Final = 40

Combine = Callable[[list[bytes], bool], bytes]


@final
class Schedule:
    """The chunks of a collective, with the slices that each node has to send and receive."""

    def __init__(self, chunks: list[Chunk], nodes: int, slice_bytes: int, feeds_at_once: int = 0) -> None:
        self.chunks = chunks
        self.feeds_at_once = feeds_at_once  # if not zero: a rank's further edges wait until earlier ones are done
        self.slice_bytes = slice_bytes
        self.pending_slices = [0] * nodes  # slices to feed in or to receive
        self.feeds: list[dict[Edge, list[int]]] = [{} for _ in range(nodes)]  # the chunks that start there
        self.kept_from_start: list[list[int]] = [[] for _ in range(nodes)]
        self.heights = [0] * len(chunks)
        self.reduces = any(chunk.up is not None for chunk in chunks)  # if not, data that has been sent is not kept
        for number, chunk in enumerate(chunks):
            if chunk.up is not None:
                self._walk(number, chunk.up, UP)
            if chunk.down is not None:
                self._walk(number, chunk.down, DOWN)
                if chunk.up is None and chunk.root_keeps:
                    self.kept_from_start[chunk.down.root].append(number)

    def _walk(self, number: int, tree: Tree, direction: int) -> None:
        chunk = self.chunks[number]
        slices = -(-(chunk.end - chunk.begin) // self.slice_bytes)
        waiting = [(tree.root, 0)]
        while waiting:
            node, depth = waiting.pop()
            children = tree.children(node)
            waiting += [(child, depth + 1) for child in children]
            self.heights[number] = max(self.heights[number], depth)
            if direction == UP and not children:
                self._feed((node, tree.parent(node), chunk.channel), number, slices)
            for child in children:
                edge = (child, node, chunk.channel) if direction == UP else (node, child, chunk.channel)
                self.pending_slices[edge[1]] += slices
                if chunk.up is None and node == tree.root:
                    self._feed(edge, number, slices)

    def _feed(self, edge: Edge, number: int, slices: int) -> None:
        self.feeds[edge[0]].setdefault(edge, []).append(number)
        self.pending_slices[edge[0]] += slices

    def set_windows(self, channel_window: int) -> None:
        """Sizes each chunk's window. A channel's window covers two round trips, and so two links of the tree."""
        for chunk, height in zip(self.chunks, self.heights, strict=True):
            window = max(channel_window, 4 * self.slice_bytes) * ((height + 1) // 2)
            if chunk.up is not None and chunk.down is not None and window < chunk.end - chunk.begin:
                chunk.window = window


@final
class Execution:
    """One execution of a schedule. Without `combine`, messages have lengths but no data."""

    def __init__(
        self, number: i64, schedule: Schedule, ranks: int, channels: dict[Edge, Channel], combine: Combine | None
    ) -> None:
        self.base = number << OFFSET_BITS
        self.schedule = schedule
        self.ranks = ranks
        self.channels = channels
        self.combine = combine
        self.pending_slices = list(schedule.pending_slices)
        self.ranks_left = ranks
        self.start_times = [0] * ranks
        self._inputs = [b""] * ranks
        self._on_done: list[Callable[[int], None] | None] = [None] * ranks  # None until that rank has started
        self._early: dict[int, list[tuple[int, Message]]] = {}
        self._gathered: dict[tuple[int, int], dict[int, bytes]] = {}
        self._returned: dict[tuple[int, int], int] = {}  # by rank and chunk, for chunks with a window
        self._stalled: dict[tuple[int, int], tuple[Feeder, int]] = {}
        self._results: dict[int, list[tuple[int, bytes]]] = {}

    def start(self, rank: int, data: bytes, on_done: Callable[[int], None], now: i64) -> None:
        self.start_times[rank] = now
        self._inputs[rank] = data if self.schedule.reduces else b""
        self._on_done[rank] = on_done
        self.pending_slices[rank] += 1
        for number in self.schedule.kept_from_start[rank]:
            chunk = self.schedule.chunks[number]
            self._keep(rank, chunk, chunk.begin, data[chunk.begin : chunk.end])
        feeds = self.schedule.feeds[rank]
        later = deque([Feeder(self, rank, self.channels[edge], data, numbers) for edge, numbers in feeds.items()])
        for _ in range(min(len(later), self.schedule.feeds_at_once or len(later))):
            later.popleft().begin(later, now)
        for sender, message in self._early.pop(rank, []):
            self.receive(rank, sender, message, now)
        self.slice_done(rank, now)

    def receive(self, node: int, sender: int, message: Message, now: i64) -> None:
        if node < self.ranks and self._on_done[node] is None:
            self._early.setdefault(node, []).append((sender, message))
            return
        chunk = self.schedule.chunks[message.immediate >> 1]
        if message.immediate & 1 == DOWN:
            self._spread(node, chunk, message, message.data, now)
            if chunk.window:
                self._on_result(node, message.immediate >> 1, message.size, now)
        else:
            self._gather(node, sender, chunk, message, now)
        self.slice_done(node, now)

    def _on_result(self, rank: int, number: int, size: int, now: i64) -> None:
        self._returned[rank, number] = self._returned.get((rank, number), 0) + size
        if (rank, number) in self._stalled:
            feeder, offset = self._stalled.pop((rank, number))
            feeder.waiting.append((number, offset))
            feeder.fill(now)

    def stalls(self, feeder: Feeder, number: int, offset: int) -> bool:
        """Returns whether a chunk must wait for results. If so, the next result hands it back to the feeder."""
        chunk = self.schedule.chunks[number]
        if not chunk.window or offset - chunk.begin - self._returned.get((feeder.rank, number), 0) < chunk.window:
            return False
        self._stalled[feeder.rank, number] = (feeder, offset)
        return True

    def _gather(self, node: int, sender: int, chunk: Chunk, message: Message, now: i64) -> None:
        tree = chunk.up
        assert tree is not None
        offset, children = message.address - self.base, tree.children(node)
        parts = [message.data]
        if len(children) > 1:
            gathered = self._gathered.setdefault((node, offset), {})
            gathered[sender] = message.data
            if len(gathered) < len(children):
                return
            del self._gathered[node, offset]
            parts = [gathered[child] for child in children]
        data = b""
        if self.combine is not None:
            if node < self.ranks:
                parts.append(self._inputs[node][offset : offset + message.size])
            data = self.combine(parts, node == tree.root)
        if node == tree.root:
            self._spread(node, chunk, message, data, now)
        else:
            onward = Message(WRITE, message.size, data, message.address, message.immediate)
            self.channels[node, tree.parent(node), chunk.channel].post(onward, now)

    def _spread(self, node: int, chunk: Chunk, message: Message, data: bytes, now: i64) -> None:
        self._keep(node, chunk, message.address - self.base, data)
        if chunk.down is not None:
            for child in chunk.down.children(node):
                onward = Message(WRITE, message.size, data, message.address, message.immediate | DOWN)
                self.channels[node, child, chunk.channel].post(onward, now)

    def _keep(self, node: int, chunk: Chunk, offset: int, data: bytes) -> None:
        if data and node < self.ranks:
            self._results.setdefault(node, []).append((chunk.lands_at + offset - chunk.begin, data))

    def slice_done(self, node: int, now: i64) -> None:
        self.pending_slices[node] -= 1
        if not self.pending_slices[node] and node < self.ranks:
            on_done = self._on_done[node]
            assert on_done is not None
            self.ranks_left -= 1
            on_done(now)

    def result_of(self, rank: int) -> bytes:
        return b"".join([data for _, data in sorted(self._results.get(rank, []))])

    def progress(self) -> float:
        return 1 - sum(self.pending_slices) / sum(self.schedule.pending_slices)


@final
class Feeder:
    """Sends a rank's own data on one channel: a slice of each chunk in turn, within the channel's window."""

    def __init__(self, operation: Execution, rank: int, channel: Channel, data: bytes, chunks: list[int]) -> None:
        self.operation = operation
        self.rank = rank
        self.channel = channel
        self.data = data
        # Both stay short, and a deque would take 600 bytes on each edge of an all-to-all.
        self.waiting = [(number, operation.schedule.chunks[number].begin) for number in chunks]
        self.sizes: list[int] = []
        self.unacknowledged = 0
        self.later: deque[Feeder] | None = None  # the rank's feeders that have yet to begin

    def begin(self, later: deque[Feeder], now: i64) -> None:
        self.later = later
        self.fill(now)

    def fill(self, now: i64) -> None:
        operation = self.operation
        while self.waiting and (self.unacknowledged < self.channel.window or len(self.sizes) < 4):
            number, offset = self.waiting.pop(0)
            if operation.stalls(self, number, offset):
                continue
            chunk = operation.schedule.chunks[number]
            end = min(chunk.end, offset + operation.schedule.slice_bytes)
            if end < chunk.end:
                self.waiting.append((number, end))
            self.sizes.append(end - offset)
            self.unacknowledged += end - offset
            immediate = number << 1 | (DOWN if chunk.up is None else UP)
            message = Message(WRITE, end - offset, self.data[offset:end], operation.base + offset, immediate)
            message.on_acknowledged = self._on_acknowledged
            self.channel.post(message, now)
            operation.slice_done(self.rank, now)
        if not self.waiting and not operation.schedule.reduces:
            self.data = b""

    def _on_acknowledged(self, now: int) -> None:
        self.unacknowledged -= self.sizes.pop(0)
        self.fill(now)
        if self.later and not self.sizes:
            self.later.popleft().begin(self.later, now)


@final
class Inbox:
    """Hands the messages of one channel to the execution that they belong to."""

    def __init__(self, operations: dict[int, Execution], node: int, sender: int) -> None:
        self.operations = operations
        self.node = node
        self.sender = sender

    def on_message(self, message: Message, now: int) -> None:
        self.operations[message.address >> OFFSET_BITS].receive(self.node, self.sender, message, now)
