"""Looks up the path between two ports, and how long a frame takes on it. Every connection needs both."""

from typing import final

from mypy_extensions import i64

from fabric.cluster.base_network import NoRouteError
from fabric.switch.forwarding import key_of
from fabric.switch.switch import Switch
from protocols.wire.framing import Framing
from protocols.wire.packet import Packet
from topologies.layout import LinkEnd


@final
class Tracer:
    def __init__(
        self,
        ends: dict[str, list[LinkEnd]],
        switches: dict[str, Switch],
        framing: Framing,
        switch_latency: i64,
        nic_latency: i64,
    ) -> None:
        self._ends = ends
        self._switches = switches
        self._framing = framing
        self._switch_latency = switch_latency
        self._nic_latency = nic_latency
        self._ports = sum([len(own) for own in ends.values()])

    def trace(self, near: LinkEnd, destination: str, probe: Packet) -> list[LinkEnd]:
        """Returns the probe's path from a port to a node, without asking a balancer or changing anything.

        At each switch it takes the port that the flow's packets took last, and otherwise the one that ECMP would.
        """
        path, last = [near], near
        while (node := last.peer) != destination:
            switch = self._switches[node]
            # A path with more links than the fabric has ports runs in a loop.
            if not (ports := switch.candidates(probe, last.peer_port)) or len(path) > self._ports:
                raise NoRouteError(f"{node} has no route to {destination}")
            egress = switch.latest_choices.get(key_of(probe.dst, probe.dest_qp)) if switch.latest_choices else None
            if egress is None or any(link.node == node for link in path):  # two packets' choices can form a loop
                egress = ports[switch.balancer.flow_hash.of(probe) % len(ports)]
            last = self._ends[node][egress.number]
            path.append(last)
        return path

    def crossing_time(self, path: list[LinkEnd], frame_bytes: i64) -> int:
        """Returns the time that one frame takes on an idle path."""
        total = 0
        for link in path:
            latency = self._switch_latency if link.peer in self._switches else self._nic_latency
            total += link.delay + int(latency) + int(self._framing.time(frame_bytes, link.rate))
        return total
