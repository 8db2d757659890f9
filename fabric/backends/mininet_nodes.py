"""Our Mininet classes: every node in a namespace of its own, and bare veths between them.

With nothing in the machine's own namespace, the kernel removes everything when the nodes' shells end,
and they end with this process, however it dies. Mininet's clean-up, which kills by name, is never used.
"""

import resource
from contextlib import suppress
from pathlib import Path
from subprocess import Popen, run
from typing import Any

import setuptools  # noqa: F401 (provides the distutils that Mininet imports)
from mininet.link import Intf
from mininet.net import Mininet
from mininet.node import Host, Node, Switch

from fabric.backends.namespaces import inside
from topologies.cabling import Cabling
from topologies.graphs import as_graph
from topologies.mininet_topo import GraphTopo

VETH_MTU = 9500


class FabricNode(Node):  # type: ignore[misc]
    @classmethod
    def setup(cls) -> None:
        """Skips Mininet's check for its programs, which the back end has made with a better message."""

    def startShell(self, mnopts: str | None = None) -> None:  # noqa: N802
        super().startShell("-c")
        # Otherwise the kernel sends IPv6 solicitations on every link, on the wall clock.
        with inside(self.pid), suppress(FileNotFoundError):
            Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")

    def _popen(self, cmd: list[str], **params: Any) -> Popen[bytes]:
        # mnexec -d leaves our session too late: a Ctrl-C before that would leave Mininet waiting forever.
        is_shell = self.shell is None
        process: Popen[bytes] = super()._popen(cmd, start_new_session=is_shell, **params)
        return process


class FabricHost(FabricNode, Host):  # type: ignore[misc]
    def configDefault(self, **params: Any) -> None:  # noqa: N802
        """Assigns no IP address, or the kernel would answer RoCE with ARP and ICMP."""


class FabricSwitch(FabricNode, Switch):  # type: ignore[misc]
    """Holds a switch's interfaces. The model does the forwarding."""

    portBase = 0  # noqa: N815

    def __init__(self, name: str, **params: Any) -> None:
        super().__init__(name, **params | {"inNamespace": True})

    def start(self, controllers: list[Any]) -> None:
        pass


class BareIntf(Intf):  # type: ignore[misc]
    def config(self, **params: Any) -> dict[str, Any]:
        """Does nothing: `bring_up` sets up all of a node's interfaces with one command."""
        return {}

    def updateIP(self) -> str | None:  # noqa: N802
        """Returns the stored address. In live mode it is that of the port's tap device, since the veth has none."""
        address: str | None = self.ip
        return address


class FabricNet(Mininet):  # type: ignore[misc]
    """A Mininet network of our node classes. The caller builds it."""

    def __init__(self, cabling: Cabling, switch: type[FabricSwitch] = FabricSwitch) -> None:
        # Mininet's own start-up would change the whole machine's sysctls. We need only more open files.
        Mininet.inited = True
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, min(hard_limit, 16_384)), hard_limit))
        super().__init__(
            GraphTopo(as_graph(cabling)), switch=switch, host=FabricHost, intf=BareIntf, controller=None, build=False
        )


def bring_up(node: Node, macs: dict[int, bytes]) -> None:
    commands = ["link set lo up"]
    for port, mac in macs.items():
        interface = node.intfs[port]
        interface.mac = mac.hex(":")
        commands.append(f"link set {interface.name} address {interface.mac} mtu {VETH_MTU} up")
    run_ip(node, commands)


def run_ip(node: Node, commands: list[str]) -> None:
    batch = "\n".join(commands)
    with inside(node.pid):
        done = run(["ip", "-batch", "-"], input=batch, text=True, capture_output=True, start_new_session=True)
    if done.returncode:
        raise OSError(f"could not set up {node.name}'s interfaces: {done.stderr.strip()}")
