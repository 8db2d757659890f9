"""The Mininet object of live mode, whose links and switches are the model's."""

import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

from fabric.backends.mininet_nodes import FabricNet, FabricSwitch
from topologies.cabling import Cabling

from mininet.log import output  # isort: skip (after our modules, which provide its distutils)


class LiveSwitch(FabricSwitch):
    on_power: Callable[[bool], None] | None = None

    def start(self, controllers: list[Any]) -> None:
        if self.on_power is not None:
            self.on_power(True)

    def stop(self, deleteIntfs: bool = False) -> None:  # noqa: N803
        if self.on_power is not None:
            self.on_power(False)

    def dpctl(self, *arguments: str) -> str:
        raise ValueError("these switches do not speak OpenFlow; `counters` shows their state")


class LiveNet(FabricNet):
    on_link: Callable[[str, str, bool], None]

    def __init__(self, cabling: Cabling) -> None:
        super().__init__(cabling, LiveSwitch)

    def build(self) -> None:
        super().build()
        # The back end's sockets keep these alive, and so unique, even if a node's shell ends.
        self._namespaces = {Path(f"/proc/{node.pid}/ns/net").readlink() for node in self.values()}

    def configLinkStatus(self, src: str, dst: str, status: str) -> None:  # noqa: N802
        if status not in ("up", "down"):
            raise ValueError(f'a link is "up" or "down", not {status!r}')
        self.on_link(src, dst, status == "up")

    def start(self) -> None:
        """Does nothing, since the network is already running."""

    def stop(self) -> None:
        """Does nothing, since the network stops with the session."""

    def iperf(
        self,
        hosts: list[Any] | None = None,
        l4Type: str = "TCP",  # noqa: N803
        udpBw: str = "10M",  # noqa: N803
        fmt: str | None = None,
        seconds: int = 5,
        port: int = 5001,
    ) -> list[str]:
        """Measures bandwidth with iperf3. Mininet's version would first kill every iperf process on the machine."""
        client, server = hosts or (self.hosts[0], self.hosts[-1])
        output(f"*** Iperf: testing {l4Type} bandwidth between {client} and {server}\n")
        listen = ["iperf3", "--server", "--one-off", "--forceflush", "--port", str(port)]
        send = ["iperf3", "--json", "--client", str(server.IP()), "--port", str(port), "--time", str(seconds)]
        send += ["--connect-timeout", "30000", *(["--udp", "--bitrate", udpBw] if l4Type == "UDP" else [])]
        with server.popen(listen, stdout=PIPE, stderr=STDOUT) as listener:
            try:
                if not (greeting := listener.stdout.readline()).startswith(b"---"):
                    raise OSError(f"iperf3 did not start on {server}: {greeting.decode().strip()}")
                report = json.loads(client.pexec(send)[0])
            finally:
                listener.kill()
        if "error" in report:
            raise OSError(f"iperf3: {report['error']}")
        totals = (report["end"][side] for side in ("sum_received", "sum_sent"))
        rates = [f"{total['bits_per_second'] / 1e6:.3g} Mbits/sec" for total in totals]
        output(f"*** Results: {rates}\n")
        return rates

    def end_programs(self) -> None:
        """Ends what users have left running in our namespaces, such as a daemon, which no hang-up would reach."""
        shells = {node.pid for node in self.values()}
        for process in Path("/proc").glob("[0-9]*"):
            if int(process.name) not in shells and _namespace(process) in self._namespaces:
                with suppress(ProcessLookupError):
                    os.kill(int(process.name), signal.SIGKILL)


def _namespace(process: Path) -> Path | None:
    try:
        return (process / "ns/net").readlink()
    except OSError:
        return None
