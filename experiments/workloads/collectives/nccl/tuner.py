"""NCCL's tuner, which picks the algorithm and protocol for which latency + size / bandwidth is least.

Its figures are those of NCCL 2.27's graph/tuning.cc, in microseconds and GB/s. They only choose: the time of what they
chose comes from its transfers on the fabric.
"""

from collections.abc import Iterator
from typing import NamedTuple

from experiments.workloads.collectives.nccl.constants import KIB, PROTOCOLS, SLOTS, generation_of
from experiments.workloads.collectives.nccl.placement import Placement
from fabric.settings.nccl import ALGOS, MAX_CHANNELS, PROTOS, NcclTable, allowed
from fabric.settings.tables import ServerTable

_SCATTERED = ("reduce-scatter", "all-gather")
_ROOTED = ("broadcast", "reduce")
# By protocol: the latency at the start, of a hop over NVLink, and of one over the network.
_RING_LATENCIES = {"ll": (6.6, 0.6, 2.7), "ll128": (14.0, 1.9, 4.0), "simple": (8.4, 3.4, 14.0)}
_TREE_LATENCIES = {"ll": (6.8, 0.6, 5.0), "ll128": (14.0, 1.25, 8.5), "simple": (8.4, 4.0, 14.0)}
# The tenths of its bandwidth that a tree is granted, for each power of two from 64 B to 256 MiB. "A" is ten.
_TREE_TENTHS = {
    "ll": "AAAA987777654456789AAAA",
    "ll128": "AAAAA9888766666689999AA",
    "simple": "99999998766555567877899",
}
_NVLINK_SHARE, _NIC_SHARE = 0.8, 0.96  # of a link's rate, at which NCCL's search counts it


class Selection(NamedTuple):
    algo: str
    proto: str
    channels: int
    slice_bytes: int
    slices_in_flight: int = SLOTS


class Tuner:
    def __init__(self, placement: Placement, table: NcclTable, server: ServerTable, nic_rate: int) -> None:
        self.table, self.generation = table, generation_of(server.preset)
        self.ranks, self.servers, self.nics = placement.ranks, len(placement.servers), placement.nics
        self.per_server, self._is_even = self.ranks / self.servers, placement.is_even
        self._tier = min(self.servers, 3) - 1
        self._nvlink = _NVLINK_SHARE * server.nvlink_rate / 8e9
        self._nic = _NIC_SHARE * nic_rate / 8e9
        self._search()
        self.has_nvls = self.table.nvls_enable and server.reduction and min(map(len, placement.servers)) > 2
        wanted = max(self.generation.nvls_channels[self.servers > 1] or 16, self.table.min_nchannels)
        self.nvls_channels = wanted if self.has_nvls else 0
        channels = max(min(2 * self._found, self.table.max_nchannels), self.table.min_nchannels)
        self.channels = channels if self.table.max_nchannels < MAX_CHANNELS else max(channels, self.nvls_channels)

    def _search(self) -> None:
        """Finds how many rings and trees the hardware can carry, and the bandwidth of all of them together."""
        if self.servers == 1:
            self._found, self._ring_total, self._tree_total = self.generation.local_channels, self._nvlink, self._nvlink
            return
        local = self._nvlink * self.per_server / (self.per_server - 1) if self.per_server > 1 else self._nic
        self._found, self._ring_total = self.nics, min(self.nics * self._nic, local)
        # Between two servers, a tree's data crosses the network only once each way. The search stops at 48 GB/s.
        self._tree_total = (
            min(2 * self._ring_total, local, self.nics * max(self._nic, 48)) if self.servers == 2 else self._ring_total
        )
        each = self._ring_total / self.nics
        if each >= 25 and (self.generation.splits_fast_channels or each >= 50 or self.nics <= 4):
            self._found *= 2

    def can_run(self, kind: str, algo: str) -> bool:
        if algo == "ring" or kind in _ROOTED:
            return algo == "ring"
        if algo == "nvls":
            return self.has_nvls and self.servers == 1
        if kind in _SCATTERED:
            return algo == "pat" and self.per_server == 1
        if algo == "collnet":
            return self.table.may_use_collnet and self.servers > 1 and self._is_even
        return algo == "tree" or (algo == "nvlstree" and self.has_nvls and self.servers > 1)

    def candidates(self, kind: str) -> Iterator[tuple[str, str]]:
        """Yields the algorithms and protocols that the `[nccl]` table allows, and that can run a collective here."""
        for algo in allowed(self.table.algo, ALGOS):
            for proto in allowed(self.table.proto, PROTOS):
                if self.can_run(kind, algo) and (proto == "simple" or algo in ("ring", "tree")):
                    yield algo, proto

    def choose(self, kind: str, size: int) -> Selection:
        """Returns the fastest of the candidates. If there is none, it falls back on the ring."""
        candidates = list(self.candidates(kind)) or [("ring", proto) for proto in allowed(self.table.proto, PROTOS)]
        algo, proto = min(candidates, key=lambda each: self.estimate(kind, size, *each))
        if algo in ("ring", "tree", "pat"):
            earned = size // (PROTOCOLS[proto].channel_bytes * (self.ranks if (algo, proto) == ("ring", "ll") else 1))
            channels = max(1, min(self.channels, earned))
        else:
            channels = self.nvls_channels or self.channels
        return Selection(algo, proto, channels, *self._slices(kind, size, algo, proto, channels))

    def estimate(self, kind: str, size: int, algo: str, proto: str) -> float:
        """Returns the time that NCCL expects."""
        if algo == "ring":
            latency, bandwidth = self._ring(kind, size, proto)
        elif algo == "tree":
            latency, bandwidth = self._tree(size, proto)
        else:
            latency, bandwidth = self._other(kind, algo)
        return latency + size / (1000 * bandwidth)

    @property
    def _ll_cap(self) -> float:
        return (self.generation.ll_cap, 39.0, 20.4)[self._tier]

    @property
    def _depth(self) -> int:
        return self.servers.bit_length() - 1

    def _ring(self, kind: str, size: int, proto: str) -> tuple[float, float]:
        base, local, network = _RING_LATENCIES[proto]
        bandwidth = {
            "ll": min(self._ll_cap, self._ring_total / 2),
            "ll128": min(0.92 * self._ring_total, self._found * self.generation.ring_ll128_cap),
            "simple": self._ring_total,
        }[proto]
        if kind in _ROOTED:
            return base + self.ranks * (network if self.servers > 1 else local), bandwidth
        rounds = 1 if kind in _SCATTERED else 2
        if self.per_server == 1:
            network = _TREE_LATENCIES[proto][2]
        if self.servers > 1:
            local = max(local, 3.0 if proto == "simple" else 1.0)
        latency = base + rounds * ((self.ranks - self.servers) * local + (self.servers - 1) * network)
        if rounds == 2 and proto == "simple" and self.servers > 1 and size >= 64 * self.channels * self.ranks:
            latency *= 1.4
        return latency, bandwidth * self.ranks / (rounds * (self.ranks - 1))

    def _tree(self, size: int, proto: str) -> tuple[float, float]:
        base, local, network = _TREE_LATENCIES[proto]
        bandwidth = min(0.92 * self._tree_total, self._found * self.generation.tree_caps[self._tier])
        if proto == "ll":
            bandwidth = min(bandwidth / 3.8, self._ll_cap)
        elif proto == "ll128":
            cap = self._found * self.generation.tree_ll128_caps[self._tier]
            bandwidth = min(bandwidth * (7 / 9 if self.servers == 1 else 120 / 128), cap)
        power = max(0, (size >> 6).bit_length() - 1)
        tenths = int(_TREE_TENTHS[proto][power : power + 1] or "A", 16)
        return base + 2 * ((self.ranks // self.servers - 1) * local + self._depth * network), bandwidth * tenths / 20

    def _other(self, kind: str, algo: str) -> tuple[float, float]:
        if algo == "pat":
            return 8 + self._depth * 14 / 3.5 + 2.8 * self.ranks, 0.75 * self._ring_total
        through_nvswitch = self._nvlink * self.per_server / (self.per_server + 1)
        if algo == "nvls":
            return 25, through_nvswitch * (1 - 1 / self.per_server if kind in _SCATTERED else 5 / 6)
        on_rails = self.nics * self._nic
        if algo == "nvlstree":
            return 25 + 28 * self._depth, 5 / 6 * min(through_nvswitch, on_rails / (1 if self.servers == 2 else 2))
        if self.has_nvls:
            return 25 + 18, 5 / 6 * min(through_nvswitch, on_rails)
        return 2 * (3.7 * (self.per_server > 1) + 0.4 * (self.per_server - 1)) + 31, self._ring_total / 2

    def _slices(self, kind: str, size: int, algo: str, proto: str, channels: int) -> tuple[int, int]:
        """Returns the most that one message carries, and how many messages fit into a connection's slots."""
        chunk = slot = PROTOCOLS[proto].slot_bytes or self.table.buffsize // SLOTS
        if (algo, proto) == ("ring", "simple") and kind not in _ROOTED:
            # A step moves four slots as two messages. A message takes its two slots however short it is.
            half = -(-size // (32 * channels * self.ranks)) * 16
            return min(2 * slot, max(half, slot // 16)), SLOTS // 2
        if (algo, proto) == ("tree", "ll128"):
            steps = (1 + self._depth + 0.1 * self.per_server) / self.per_server
            for wanted, least in ((64 * steps, 128 * KIB), (16 * steps, 32 * KIB)):
                while size // (channels * chunk) < wanted and chunk > least:
                    chunk //= 2
        elif algo == "pat":
            while chunk * channels * (32 if kind == "all-gather" else 16) > size and chunk > 64 * KIB:
                chunk //= 2
        elif algo in ("nvls", "nvlstree", "collnet"):
            chunk = min(slot, (64 if algo == "nvlstree" and self.servers >= 4 else 128) * KIB)
            at_once = channels * (self.nics if self.servers > 1 else self.ranks)
            for waves, smaller in ((4, 64), (1, 32)) if algo == "nvlstree" else ((64, 64), (8, 32), (2, 16)):
                if size < waves * at_once * chunk:
                    chunk = min(chunk, smaller * KIB)
        return chunk, SLOTS
