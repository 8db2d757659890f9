"""A fabric that is given as a list of links."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from experiments.scenario.inputs import InputFiles
from experiments.scenario.rows import quantity, read_rows, two_names
from experiments.scenario.topologies.base import Extent, Shape, Topology
from experiments.support.errors import InputError
from experiments.support.text_tables import Record
from fabric.settings.fields import FileOrRows, written
from protocols.units import RATE, SECOND, TIME
from topologies import built_in
from topologies.cabling import Cabling

# Names reach Mininet's shell commands and file names.
MAX_NAME = 63
NODE_NAME = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9_.-]{{0,{MAX_NAME - 1}}}")
LINK_COLUMNS = ("a", "b", "rate", "delay")


@dataclass(frozen=True)
class LinkList:
    hosts: tuple[str, ...]
    links: tuple[tuple[str, str, int, int], ...]

    def extent(self) -> Extent:
        nodes = {name for link in self.links for name in link[:2]}
        return Extent(len(self.hosts), len(nodes) - len(self.hosts), len(self.links))

    def cabling(self) -> Cabling:
        return built_in.from_links(self.hosts, self.links)


class Links(Topology):
    kind: Literal["links"]
    links: FileOrRows
    hosts: list[str] = written([])  # without any, those that are named h0, h1, ...

    file_keys: ClassVar[tuple[str, ...]] = ("links",)

    def resolve(self, files: InputFiles, seed: int) -> tuple[Self, Shape]:
        return self, link_list(self, read_rows("topology.links", self.links, LINK_COLUMNS, 2, files), self.hosts)


def link_list(
    topology: Topology, records: list[Record], named_hosts: Sequence[str], nodes: Iterable[str] = ()
) -> LinkList:
    """Checks rows of links. The topology's rate and delay apply where a row has none."""
    spellings = {name.lower(): name for name in (*nodes, *named_hosts)}

    def spell(name: str) -> str:
        """Returns a name as `hosts` spells it, or else as it was first spelled."""
        return spellings.setdefault(name.lower(), name.lower() if re.fullmatch(r"H\d+", name) else name)

    links = []
    for record in records:
        ends = two_names(record, "a", "b", spell)
        for name in ends:
            if not NODE_NAME.fullmatch(name):
                raise InputError(f"{record.place}: {name!r} is no node name; use up to 63 letters, digits, _, . and -")
        delay = quantity(record, "delay", TIME, topology.delay)
        if delay > SECOND:
            raise InputError(f"{record.place}: delay: the most is 1s")
        links.append((*ends, quantity(record, "rate", RATE, topology.rate, least=1000), delay))
    names = {name for link in links for name in link[:2]}
    numbered = sorted((name for name in names if re.fullmatch(r"h\d+", name)), key=lambda name: (int(name[1:]), name))
    hosts = dict.fromkeys(map(spell, named_hosts or numbered))
    if not hosts:
        raise InputError("topology.hosts: no node is named like h0; list the hosts here")
    for host in hosts:
        if host not in names:
            raise InputError(f"topology.hosts: {host!r} is on no link")
    return LinkList(tuple(hosts), tuple(links))
