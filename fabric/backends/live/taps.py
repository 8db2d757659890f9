"""Tap devices, and the addresses and routes of the IP stacks on them. Call these inside a node's namespace."""

import fcntl
import os
import socket
import struct
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from fabric.backends.base import MissingRequirementError
from fabric.backends.namespaces import raw_socket
from topologies import addresses
from topologies.layout import Layout, LinkEnd

TUN_DEVICE = "/dev/net/tun"

_TUNSETIFF = 0x400454CA
_TUNSETCARRIER = 0x400454E2
_TAP_WITHOUT_PACKET_INFO = 0x0002 | 0x1000
_SO_RCVBUFFORCE = 33
_GUEST_BUFFER_BYTES = 8 * 2**20
_SWITCH_PREFIX_BITS = 22

_SYSCTLS = {
    "tcp_ecn": "1",  # ask for ECN; Linux only accepts it by default
    "conf/all/forwarding": "0",
    "conf/all/rp_filter": "0",
    "conf/default/rp_filter": "0",
    "conf/all/ignore_routes_with_linkdown": "1",
}


def check_taps_are_allowed() -> None:
    try:
        os.close(os.open(TUN_DEVICE, os.O_RDWR))
    except OSError as error:
        raise MissingRequirementError(
            f"live mode needs tap devices, and {TUN_DEVICE} cannot be opened ({error.strerror}). "
            "Use sudo; a container needs --privileged."
        ) from None


def open_tap(name: str) -> int:
    """Creates a tap device, and returns its descriptor. Closing that removes the device."""
    descriptor = os.open(TUN_DEVICE, os.O_RDWR | os.O_NONBLOCK)
    try:
        fcntl.ioctl(descriptor, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TAP_WITHOUT_PACKET_INFO))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def set_carrier(descriptor: int, up: bool) -> None:
    with suppress(OSError):  # the user may have deleted the device
        fcntl.ioctl(descriptor, _TUNSETCARRIER, struct.pack("i", up))


def open_guest_side(name: str) -> socket.socket:
    """Returns a raw socket on a tap whose descriptor a guest holds, with a buffer for the guest's bursts."""
    raw = raw_socket(name, wait=False)
    raw.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _GUEST_BUFFER_BYTES)
    return raw


def tune_ip_stack(send_buffer: int) -> None:
    """Sets the sysctls of the current namespace, and of no other."""
    folder = Path("/proc/sys/net/ipv4")
    for name, value in _SYSCTLS.items():
        (folder / name).write_text(value)
    # A tap cannot push back on TCP as a driver does, so a window must fit into the NIC's ring.
    (folder / "tcp_wmem").write_text(f"4096 16384 {send_buffer}")
    # The machine's default may be BBR, which ignores ECN. A namespace may always choose Reno.
    if (folder / "tcp_congestion_control").read_text().strip() != "cubic":
        (folder / "tcp_congestion_control").write_text("reno")


def address_commands(layout: Layout, end: LinkEnd, device: str) -> list[str]:
    """Returns `ip -batch` commands that set a port's address, and routes to all hosts in its plane."""
    plane = layout.plane_at(end)
    router = IPv4Address(addresses.address(layout.prefix_at(end), addresses.SWITCH_ITSELF))
    prefixes = {
        IPv4Network((addresses.address(layout.prefix_at(each), 0), _SWITCH_PREFIX_BITS), strict=False)
        for host in layout.hosts
        for each in layout.ends[host]
        if layout.plane_at(each) == plane
    }
    own = IPv4Address(layout.address(end))
    # The kernel needs no `src`, but Scapy takes its source address from it.
    way = f"via {router} dev {device} onlink src {own} metric {end.port}"
    return [f"address add {own}/32 dev {device}", *(f"route add {prefix} {way}" for prefix in sorted(prefixes))]
