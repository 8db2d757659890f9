"""The Mininet back end with a tap device behind each host's port."""

import os
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from fabric.backends.frame_carrier import MAX_FRAME_BYTES
from fabric.backends.live import taps
from fabric.backends.live.host_port import HostPort
from fabric.backends.live.nodes import LiveNet
from fabric.backends.mac_counters import MacCounters
from fabric.backends.mininet import MininetBackend
from fabric.backends.mininet_nodes import VETH_MTU, run_ip
from fabric.backends.namespaces import inside, wait_until_running
from fabric.network.network import Network
from fabric.nic.host_queue import RING_FRAMES
from topologies.layout import LinkEnd
from topologies.mininet_topo import interface_name

_ETHERNET_AND_FCS_BYTES = 18
_MIN_MTU = 576


class LiveBackend(MininetBackend):
    def __init__(self, network: Network, pcap_folder: Path | None, guest_hosts: Collection[str]) -> None:
        super().__init__(network, "fast", pcap_folder)
        self.guest_hosts = guest_hosts
        self.host_ports: dict[LinkEnd, HostPort] = {}
        self.inputs: dict[int, Callable[[int], None]] = {}  # what to call, with the time, when a descriptor has frames
        self._tap_descriptors: dict[LinkEnd, int] = {}

    def _new_net(self) -> Any:
        return LiveNet(self.network.layout.cabling)

    def mac_counters_from(self, end: LinkEnd) -> MacCounters:
        mac_counters = self.carriers[end].mac_counters
        assert mac_counters is not None
        return mac_counters

    def _add_to_nodes(self, cleanup: ExitStack) -> None:
        network = self.network
        cleanup.callback(self.net.end_programs)
        for end in self.macs:
            self.carriers[end].mac_counters = MacCounters(end.rate, self.network.settings.dscp_map)
        self.inputs |= {descriptor: each.take_outside_frames for descriptor, each in self.carrier_of_socket.items()}
        for host in network.layout.hosts:
            ends = network.layout.ends[host]
            # With another address on the veth, the kernel ignores what the wire brings: that is the NIC's.
            idle_macs = {self._interface(end): "06:" + self.macs[end][1:].hex(":") for end in ends}
            run_ip(self.net[host], [f"link set {name} address {mac}" for name, mac in idle_macs.items()])
            with inside(self.net[host].pid):
                taps.tune_ip_stack(RING_FRAMES * self._mtu() // 2)
            for end in ends:
                self.net[host].intfs[end.port].ip = str(IPv4Address(network.layout.address(end)))
                (self._add_guest_tap if host in self.guest_hosts else self._add_host_tap)(end, cleanup)
            network.nics[host].host = partial(_offer, [self.host_ports[end] for end in ends])
        network.after_convergence.append(self._update_tap_carriers)

    def _mtu(self) -> int:
        """Returns the taps' MTU. PFC's headroom assumes that no frame is longer than the NIC's own."""
        return max(_MIN_MTU, self.network.settings.max_frame_bytes - _ETHERNET_AND_FCS_BYTES)

    @staticmethod
    def tap_name(end: LinkEnd) -> str:
        return interface_name(end.node, end.port, "tap")

    def _add_host_tap(self, end: LinkEnd, cleanup: ExitStack) -> None:
        node, name = self.net[end.node], self.tap_name(end)
        with inside(node.pid):
            descriptor = self._tap_descriptors[end] = taps.open_tap(name)
        cleanup.callback(os.close, descriptor)
        link = f"link set {name} address {self.macs[end].hex(':')} mtu {self._mtu()} up"
        run_ip(node, [link, *taps.address_commands(self.network.layout, end, name)])
        self._add_host_port(end, descriptor, is_guest=False)

    def _add_guest_tap(self, end: LinkEnd, cleanup: ExitStack) -> None:
        node, name = self.net[end.node], self.tap_name(end)
        run_ip(node, [f"tuntap add {name} mode tap", f"link set {name} mtu {VETH_MTU} up"])
        with inside(node.pid):
            raw = cleanup.enter_context(taps.open_guest_side(name))
        self.carriers[self.network.layout.far_end(end)].ends_at_guest = True
        self._add_host_port(end, raw.fileno(), is_guest=True)

    def _add_host_port(self, end: LinkEnd, descriptor: int, is_guest: bool) -> None:
        read, write = partial(os.read, descriptor, MAX_FRAME_BYTES), partial(os.write, descriptor)
        router_mac = self.macs[self.network.layout.far_end(end)]
        port = HostPort(self.network.nic_port(end), read, write, self.macs[end], router_mac, is_guest)
        self.host_ports[end] = port
        self.inputs[descriptor] = port.take_frames

    def _update_tap_carriers(self, now: int) -> None:
        for end, descriptor in self._tap_descriptors.items():
            taps.set_carrier(descriptor, end not in self.network.dead)

    def set_veth(self, link: LinkEnd, up: bool) -> None:
        ends = [link, self.network.layout.far_end(link)]
        for end in ends:
            run_ip(self.net[end.node], [f"link set {self._interface(end)} {'up' if up else 'down'}"])
        for end in ends if up else ():
            wait_until_running(self._sockets[end], self._interface(end))

    def between_windows(self) -> None:
        """Flushes the captures. The driver polls the sockets itself."""
        super(MininetBackend, self).between_windows()


def _offer(ports: list[HostPort], frame: bytes, port_number: int) -> bool:
    return ports[port_number].offer(frame)
