"""The `mininet` back end: every packet is a real frame on a veth between two namespaces."""

import os
import select
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any, Self

from fabric.backends.base import Backend, MissingRequirementError
from fabric.backends.frame_carrier import MAX_FRAME_BYTES, FrameCarrier, Veth
from fabric.backends.namespaces import inside, raw_socket
from fabric.backends.privileges import sudo_line
from topologies.layout import LinkEnd

MAX_NODES = 1000  # each holds a pseudo-terminal, and the kernel allows 4,096 by default


def missing_parts() -> list[str]:
    missing = [program for program in ("mnexec", "ip", "bash") if shutil.which(program) is None]
    return missing if find_spec("mininet") else [*missing, "the Python package mininet"]


class MininetBackend(Backend):
    net: Any  # the Mininet object

    @classmethod
    def check_requirements(cls, nodes: int, alternative: str = " Or use --backend sim.") -> None:
        if (problem := _missing_requirement(nodes)) is not None:
            raise MissingRequirementError(problem + alternative)

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.net = self._new_net()
            self._sockets: dict[LinkEnd, socket.socket] = {}
            cleanup.callback(self._tear_down)
            self.net.build()
            self.attach_carriers()
            self._attach_veths()
            self._add_to_nodes(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def _new_net(self) -> Any:
        from fabric.backends.mininet_nodes import FabricNet

        return FabricNet(self.network.layout.cabling)

    def _add_to_nodes(self, cleanup: ExitStack) -> None:
        """Lets live mode add its devices, once the wires are ready."""

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
        super().__exit__(*exception)

    def _interface(self, end: LinkEnd) -> str:
        return str(self.net[end.node].intfs[end.port].name)

    def _attach_veths(self) -> None:
        """Opens a raw socket on each interface, and gives each carrier the two of its link."""
        from fabric.backends.mininet_nodes import bring_up

        layout = self.network.layout
        for name, ends in layout.ends.items():
            bring_up(self.net[name], {end.port: self.macs[end] for end in ends})
        for name, ends in layout.ends.items():
            with inside(self.net[name].pid):
                for end in ends:
                    self._sockets[end] = raw_socket(self._interface(end))
        self.carrier_of_socket: dict[int, FrameCarrier] = {}
        buffer = bytearray(MAX_FRAME_BYTES)
        for end, sender in self._sockets.items():
            reader = self._sockets[layout.far_end(end)]
            self.carriers[end].veth = Veth(self._interface(end), sender, reader, buffer)
            self.carrier_of_socket[reader.fileno()] = self.carriers[end]

    def between_windows(self) -> None:
        """Delivers the frames that other programs sent into the links."""
        poller = select.poll()
        for descriptor in self.carrier_of_socket:
            poller.register(descriptor, select.POLLIN)
        for descriptor, _ in poller.poll(0):
            self.carrier_of_socket[descriptor].take_outside_frames(self.network.clock.now)
        super().between_windows()

    def _tear_down(self) -> None:
        # The kernel takes some milliseconds to close a raw socket, but can wait for many at once.
        with ThreadPoolExecutor(max_workers=64) as pool:
            list(pool.map(socket.socket.close, self._sockets.values()))
        for node in self.net.values():
            node.terminate()


def _missing_requirement(nodes: int) -> str | None:
    if sys.platform != "linux":
        return "Mininet needs Linux. Use the Vagrant machine."
    if missing := missing_parts():
        return (
            f"Mininet is not installed: {' and '.join(missing)} not found. Install it with "
            "`sudo apt-get install --no-install-recommends mininet iproute2`."
        )
    if os.geteuid() != 0:
        return f"Mininet needs root. Run `{sudo_line()}`."
    if nodes > MAX_NODES:
        return f"Mininet carries at most {MAX_NODES} nodes, and this fabric has {nodes}. Make it smaller."
    # Mininet would wait forever for a shell that cannot start, as in a container without privileges.
    trial = subprocess.run(["mnexec", "-n", "true"], capture_output=True, text=True, start_new_session=True)
    if trial.returncode:
        return f"Mininet cannot make network namespaces here ({trial.stderr.strip()}). A container needs --privileged."
    return None
