"""What every kind of topology provides."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple, Protocol, Self

from experiments.scenario.inputs import InputFiles
from fabric.settings.fields import Delay, Rate, TableWithPlugins, written
from topologies.cabling import Cabling


class Extent(NamedTuple):
    hosts: int
    switches: int
    links: int
    largest_switch: int = 0  # in ports, where that is known


class Shape(Protocol):
    """A fabric whose size is known before it is built. Equal shapes give equal cablings."""

    def extent(self) -> Extent: ...

    def cabling(self) -> Cabling: ...

    def __hash__(self) -> int: ...


class Topology(TableWithPlugins):
    kind: str
    rate: Rate = written("100Gbps")
    delay: Delay = written("1us")

    file_keys: ClassVar[tuple[str, ...]] = ()  # the keys that may name a file

    @abstractmethod
    def resolve(self, files: InputFiles, seed: int) -> tuple[Self, Shape]:
        """Reads what the table names. Returns the table with its defaults filled in, and the fabric's shape."""

    def ports_per_host(self) -> int:
        return 1

    def gpus_per_server(self) -> int:
        return 1
