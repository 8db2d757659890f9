"""The `sim` back end, which is also the base class of the Mininet one."""

from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Self

from fabric.backends.frame_carrier import Codec, FrameCarrier
from fabric.backends.pcap import Capture, file_names
from fabric.network.network import Network
from topologies.layout import LinkEnd

CODECS = ("fast", "scapy")


class MissingRequirementError(Exception):
    """This machine lacks something that the back end needs."""


class Backend:
    """Passes packets as objects. For a capture or the Scapy codec, it encodes and decodes them in memory."""

    def __init__(self, network: Network, codec: str, pcap_folder: Path | None) -> None:
        self.network = network
        self.codec = codec
        self.pcap_folder = pcap_folder
        self.carriers: dict[LinkEnd, FrameCarrier] = {}  # by the sending end
        self.captures: list[Capture] = []

    @cached_property
    def macs(self) -> dict[LinkEnd, bytes]:
        """Each port's MAC address, which is 02 followed by the node's number and the port's."""
        nodes = enumerate(self.network.layout.ends.values())
        return {end: b"\x02" + number.to_bytes(3) + end.port.to_bytes(2) for number, ends in nodes for end in ends}

    @classmethod
    def check_requirements(cls, nodes: int) -> None:
        """Raises MissingRequirementError before anything is built."""

    @property
    def wire_frames(self) -> int:
        return sum(carrier.veth.frames_read for carrier in self.carriers.values() if carrier.veth is not None)

    def events_per_batch(self) -> int:
        """Returns how many events to run between checks for progress and Ctrl-C: 0.1 to 0.5 s of work.

        Each check brings all nodes to one time, so a large fabric needs enough events for several windows.
        """
        if self.carriers:
            return 100 if self.codec == "scapy" else 20_000
        return min(max(20_000, 100 * len(self.network.clock.devices)), 600_000)

    def __enter__(self) -> Self:
        if self.pcap_folder is not None or self.codec == "scapy":
            self.attach_carriers()
        return self

    def __exit__(self, *exception: object) -> None:
        for capture in self.captures:
            capture.flush()

    def attach_carriers(self) -> None:
        layout, macs = self.network.layout, self.macs
        module = import_module("protocols.scapy_codec" if self.codec == "scapy" else "protocols.wire.codec")
        encode = module.encode_v1 if self.network.settings.layer.is_bridged else module.encode
        at_nic = Codec(encode, module.decode)
        at_switch = at_nic if self.codec == "scapy" else Codec(encode, module.decode_in_switch)
        names = file_names(layout) if self.pcap_folder is not None else {}
        for link in layout.links:
            capture = None
            if self.pcap_folder is not None:
                capture = Capture(self.pcap_folder / names[link])
                self.captures.append(capture)
            for sender, wire in self.network.both_directions(link):
                codec = at_switch if sender.peer in self.network.switches else at_nic
                carrier = FrameCarrier(wire, codec, macs[layout.far_end(sender)] + macs[sender])
                carrier.record = None if capture is None else capture.add
                wire.carrier = self.carriers[sender] = carrier

    def between_windows(self) -> None:
        settings = self.network.settings
        for capture in self.captures:
            capture.flush(before=self.network.clock.now - max(settings.switch.latency, settings.nic.latency))
