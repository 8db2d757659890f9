"""A fabric's nodes and links as plain lists. Importing networkx takes longer than many runs, so they do without it."""

from typing import Any, NamedTuple


class Link(NamedTuple):
    a: str
    a_port: int
    b: str
    b_port: int
    rate: int  # in bits per second
    delay: int  # in picoseconds


class Cabling:
    def __init__(self) -> None:
        self.nodes: dict[str, dict[str, Any]] = {}  # each one's attributes, as `topologies.graphs` lists them
        self.links: list[Link] = []
        self.rails: int | None = None  # of a rail-optimised fabric

    def add_node(self, name: str, role: str, **attributes: object) -> None:
        self.nodes[name] = {"role": role, "port_count": 0, **attributes}

    def add_nodes(self, role: str, prefix: str, count: int, first: int = 0, **attributes: object) -> list[str]:
        names = [f"{prefix}{number}" for number in range(first, first + count)]
        for name in names:
            self.add_node(name, role, **attributes)
        return names

    def take_port(self, name: str) -> int:
        """Returns a node's next free port, which is then taken."""
        port: int = self.nodes[name]["port_count"]
        self.nodes[name]["port_count"] = port + 1
        return port

    def add_link(self, a: str, b: str, rate: int, delay: int) -> None:
        """Adds a link between the next free ports of two nodes."""
        self.links.append(Link(a, self.take_port(a), b, self.take_port(b), rate, delay))

    def join_all(self, lower: list[str], upper: list[str], rate: int, delay: int, parallel: int = 1) -> None:
        for a in lower:
            for b in upper:
                for _ in range(parallel):
                    self.add_link(a, b, rate, delay)

    def with_role(self, role: str) -> list[str]:
        return [name for name, attributes in self.nodes.items() if attributes["role"] == role]
