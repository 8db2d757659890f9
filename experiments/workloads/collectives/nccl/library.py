"""Turns a collective or a send into the call that NCCL would make of it."""

import math
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple
from weakref import WeakKeyDictionary

from experiments.workloads.collectives.call import Call, ScheduledCall
from experiments.workloads.collectives.communicator import Communicator
from experiments.workloads.collectives.nccl.collnet import CollNetCall
from experiments.workloads.collectives.nccl.constants import KIB, NVLS_LATENCY, PROTOCOLS
from experiments.workloads.collectives.nccl.placement import Placement
from experiments.workloads.collectives.nccl.schedules import Chosen, Span, blocks
from experiments.workloads.collectives.nccl.tuner import Selection, Tuner
from experiments.workloads.collectives.software import Hop, Software
from experiments.workloads.collectives.volumes import Volumes
from fabric.cluster.cluster import Cluster
from fabric.settings.tables import ServerTable
from protocols.units import SECOND, US
from protocols.wire.message import split

_P2P_LL_BYTES = 16 * KIB  # a send uses LL up to this many bytes for each channel
_P2P_NVLINK_CHUNK = 512 * KIB
_SENDS_PER_CHANNEL = 8  # that one thread block works on at a time


class Overrides(NamedTuple):
    """The keys of a collective's own table that take the place of the tuner's choice."""

    channels: int | None = None
    slice_bytes: int | None = None


class _Layout(NamedTuple):
    volumes: Volumes
    software: Software
    name: str


class Nccl:
    """Lays out calls for all communicators whose ranks lie alike. A large job has thousands of those."""

    def __init__(self, communicator: Communicator, nic_rate: int) -> None:
        settings = communicator.cluster.settings
        self.table = settings.nccl
        self.placement = Placement(communicator.team)
        self.tuner = Tuner(self.placement, settings.nccl, settings.server, nic_rate)
        # A preset's own launch latency stands for all of NCCL's latencies, for the sake of the textbook algorithms.
        is_given = settings.server.launch_latency != ServerTable(preset=settings.server.preset).launch_latency
        fitted = round(self.tuner.generation.launch_time * US)
        self.launch_latency = settings.server.launch_latency if is_given else fitted
        self._reduction_rate = settings.server.nvlink_rate * settings.server.reduction_efficiency
        self._layouts: dict[tuple[object, ...], _Layout] = {}

    def collective(
        self, communicator: Communicator, kind: str, size: int, element_bytes: int, root: int, own: Overrides
    ) -> Call:
        key = kind, size, element_bytes, root, own
        if key not in self._layouts and kind == "all-to-all":
            spans = split(0, size, self.placement.ranks, element_bytes)
            self._layouts[key] = self._sends(communicator, lambda src, dst: spans[dst], size, element_bytes, own)
        elif key not in self._layouts:
            chosen = self.tuner.choose(kind, size)
            channels, slice_bytes = own.channels or chosen.channels, own.slice_bytes or chosen.slice_bytes
            software = self._software(chosen, size)
            if chosen.algo == "collnet":
                sizes = size, element_bytes, channels, slice_bytes
                return CollNetCall(
                    communicator, self.placement, self.tuner.has_nvls, sizes, software, self.launch_latency
                )
            chunks = Chosen(self.placement, chosen.algo, kind, root).chunks(size, element_bytes, channels)
            volumes = communicator.volumes(chunks, slice_bytes, element_bytes)
            self._layouts[key] = _Layout(volumes, software, f"nccl {chosen.algo}/{chosen.proto}")
        return self._call(communicator, self._layouts[key])

    def sends(self, communicator: Communicator, sizes: Sequence[Sequence[int]]) -> Call:
        """Returns grouped sends without data, in which rank s sends `sizes[s][d]` bytes to rank d."""
        key = tuple(map(tuple, sizes))
        if key not in self._layouts:
            self._layouts[key] = self._sends(
                communicator, lambda src, dst: (0, 0 if src == dst else sizes[src][dst]), 0, 1, Overrides()
            )
        return self._call(communicator, self._layouts[key])

    def _call(self, communicator: Communicator, layout: _Layout) -> Call:
        return ScheduledCall(communicator, layout.volumes, layout.name, layout.software, self.launch_latency)

    def _sends(self, communicator: Communicator, span: Span, stride: int, element: int, own: Overrides) -> _Layout:
        ranks, in_one_server = self.placement.ranks, len(self.placement.servers) == 1
        channels = 1 << (self.tuner.channels - 1).bit_length()
        if in_one_server:
            chunk, least, most = _P2P_NVLINK_CHUNK, _P2P_NVLINK_CHUNK // 8, -(-channels // (ranks - 1))
        else:
            chunk, least = self.table.p2p_net_chunksize, self.table.p2p_net_chunksize // 2
            most = self.table.nchannels_per_net_peer or (2 if 2 * ranks <= 4 * channels else 1)
        chunks = blocks(
            self.placement, span, stride, element, lambda size: own.channels or min(most, -(-size // least) or 1)
        )
        proto = "ll" if max(each.end - each.begin for each in chunks) <= _P2P_LL_BYTES else "simple"
        software = self._software(Selection("p2p", proto, channels, chunk), stride, _SENDS_PER_CHANNEL * channels)
        return _Layout(communicator.volumes(chunks, own.slice_bytes or chunk, element), software, f"nccl p2p/{proto}")

    def _software(self, chosen: Selection, size: int, peers_at_once: int = 0) -> Software:
        protocol = PROTOCOLS[chosen.proto]
        # A tree's thread block gives half its threads to each direction.
        threads = 0.5 if chosen.algo == "tree" else 1.0
        rate = threads * self.tuner.generation.block_rate(chosen.proto)
        local = Hop(protocol.step_time * US, 1000 / rate, slots=chosen.slices_in_flight)
        return Software(
            between_gpus=local._replace(streams_after=threads * protocol.pass_bytes),
            into_nvswitch=self._into_nvswitch(chosen, size),
            over_network=local._replace(proxy_time=protocol.proxy_time * US, latency=protocol.proxy_latency * US),
            lines=protocol.lines,
            uses_pxn=not self.table.pxn_disable,
            queue_pairs=self.table.ib_qps_per_connection,
            peers_at_once=peers_at_once,
        )

    def _into_nvswitch(self, chosen: Selection, size: int) -> Hop:
        """All thread blocks share the link, so a slice has crossed only when one of each part and channel has."""
        parts = self.placement.nics if len(self.placement.servers) > 1 else self.placement.ranks
        byte_time, of_each_channel = 8 * SECOND / self._reduction_rate, chosen.channels * chosen.slice_bytes
        latency = NVLS_LATENCY * US + min(size, parts * of_each_channel) * byte_time
        # The link serves its queue in order. With no more in flight than hides the latency, results do not wait.
        return Hop(latency=latency, slots=max(4, math.ceil(latency / (of_each_channel * byte_time))))


_BY_CLUSTER: WeakKeyDictionary[Cluster, dict[object, Nccl]] = WeakKeyDictionary()


def nccl_for(communicator: Communicator) -> Nccl:
    cluster, team = communicator.cluster, communicator.team
    nic_rate = median_high(cluster.layout.rate_of(cluster.nic_of(host)) for host in communicator.hosts[:64])
    alike = tuple(team.nvswitch_of.items()), team.rails, len(communicator.nodes), nic_rate
    known = _BY_CLUSTER.setdefault(cluster, {})
    if alike not in known:
        known[alike] = Nccl(communicator, nic_rate)
    return known[alike]
