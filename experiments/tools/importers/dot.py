"""Reads a Graphviz cabling plan, as Cumulus's PTM and topology converter and NVIDIA Air take them."""

import re
from itertools import pairwise, product
from pathlib import Path

from lark import UnexpectedInput

from experiments.support.errors import InputError
from experiments.support.text_tables import MIB, check_nesting, line_at, read_text
from experiments.tools.importers.base import some
from experiments.tools.importers.cabling import Cable, Cabling, Node, natural_order
from experiments.tools.importers.dot_roles import HOST, OUTSIDE, End, Ports, find_roles, is_management_port
from experiments.tools.importers.dot_syntax import (
    Assignment,
    Body,
    EdgeStatement,
    Graph,
    NodeStatement,
    Point,
    parse,
    unquoted,
)
from protocols.units import RATE, TIME

MAX_FILE = MIB
MAX_DEPTH = 5
MAX_LINKS = 50_000

_BEGINNING = re.compile(r'^[ \t]*(strict\s+)?(di)?graph\b\s*("[^"\n]*"|[\w.]+)?\s*\{', re.IGNORECASE | re.MULTILINE)
_COMPASS_POINTS = ("n", "ne", "e", "se", "s", "sw", "w", "nw", "c", "_")  # where an edge is drawn, and no ports
_RATE_KEYS = ("speed", "rate", "bandwidth")
_DELAY_KEYS = ("delay", "latency")
# Attributes that sound as if they would change a result. All others are for drawing or for virtual machines.
_OF_THE_NETWORK = re.compile(
    r"(.*_)?(speed|rate|bandwidth|bw|capacity|[gm]bps|delay|latency|length|loss|ber|mtu|buffer|count|links|lanes)(_.*)?"
)
_NAME_WITH_PORT = re.compile(r".+:(swp|eth|en)\w*\d", re.IGNORECASE)
_RATE_IN_TEXT = re.compile(r"\d ?[GM](b|\b)")

_Attributes = dict[str, str]


def read(path: Path) -> Cabling:
    cabling, text = Cabling(path), read_text(path, MAX_FILE).replace("\N{NO-BREAK SPACE}", " ")
    dot, graph = _DotGraph(path), _parse(cabling, text)
    dot.walk(graph.body, {}, {})
    repeated = dot.merge_repeats(graph.is_strict)
    ports: dict[str, Ports] = {name: [] for name in dot.nodes}
    for (a, b), _ in dot.edges:
        ports[a[0]].append((a[1], b))
        ports[b[0]].append((b[1], a))
    roles = find_roles(dot.nodes, ports, cabling)
    for name in sorted(dot.nodes, key=natural_order):
        if roles[name] != OUTSIDE:
            cabling.nodes[name] = Node(name, roles[name] == HOST)
    plugged: dict[End, End] = {}
    outside = []
    for (a, b), attributes in dot.edges:
        if any(roles[name] == OUTSIDE or is_management_port(port, ports[name]) for name, port in (a, b)):
            outside.append(_edge_text(a, b))
        else:
            for end, other in ((a, b), (b, a)):
                if end[1] and end in plugged:
                    raise dot.error(a, b, f"{':'.join(end)} already has a cable, to {':'.join(plugged[end])}")
                plugged[end] = other
            rate, delay = dot.rate_and_delay(a, b, attributes)
            cabling.cables.append(Cable(a[0], b[0], rate, delay, place=dot.place(a, b)))
    if outside:
        cabling.ignored.append(f"{len(outside)} links for management or to the outside: {some(outside, 2)}")
    if repeated:
        cabling.ignored.append(f"{len(repeated)} links that are listed a second time: {some(repeated, 2)}")
    given = {key for attributes in (*dot.nodes.values(), *(each for _, each in dot.edges)) for key in attributes}
    if unused := sorted((given | dot.graph_keys) - {"function", *dot.used_keys}):
        cabling.ignored.append(f"the attributes {some(unused, 30)}")
    _warn_of_unapplied(cabling, dot, [name for name in dot.nodes if roles[name] != OUTSIDE])
    cabling.ignored.append("the ports' names; a node's ports are numbered in the order of its links")
    if dot.bare_speeds:
        cabling.assumed.append("a speed without a unit is in Mb/s, as ethtool has it")
    return cabling


def _warn_of_unapplied(cabling: Cabling, dot: "_DotGraph", nodes: list[str]) -> None:
    of_nodes = (f"{key} of {name}" for name in nodes for key in dot.nodes[name] if _OF_THE_NETWORK.fullmatch(key))
    of_graph = (f"{key} of the graph" for key in sorted(dot.graph_keys) if _OF_THE_NETWORK.fullmatch(key.lower()))
    if unapplied := [*(f"{key} ({place})" for key, place in dot.unapplied.items()), *of_nodes, *of_graph]:
        cabling.warnings.append(
            f"{cabling.path}: these attributes are not applied: {some(unapplied, 8)}; a link takes one of speed, rate "
            "and bandwidth, and one of delay and latency"
        )
    if joined := [name for name in nodes if _NAME_WITH_PORT.fullmatch(name)]:
        cabling.warnings.append(
            f"{cabling.path}: {some(joined)} are read as nodes, each with its port in its name; "
            'quote a node and its port apart, as in "leaf01":"swp1"'
        )
    portless = {(a[0], b[0]): (a, b) for (a, b), _ in dot.edges if not (a[1] or b[1])}
    if both_ways := [ends for (a, b), ends in portless.items() if a < b and (b, a) in portless]:
        cabling.warnings.append(
            f"{dot.place(*both_ways[0])}: {len(both_ways)} pairs of nodes are joined once in each direction, which "
            "makes two cables each; an edge is a cable that works both ways"
        )


def _parse(cabling: Cabling, text: str) -> Graph:
    path = cabling.path
    without_comments = re.sub(r"/\*.*?(\*/|\Z)", lambda m: re.sub(".", " ", m[0]), text, flags=re.DOTALL)
    if not (beginning := _BEGINNING.search(without_comments)):
        raise InputError(f'{path}, line 1: is no Graphviz file, which begins as in: graph "name" {{')
    if re.sub(r"/\*.*?\*/|(#|//)[^\n]*", "", text[: beginning.start()], flags=re.DOTALL).strip():
        cabling.ignored.append(f"what is above line {line_at(text, beginning.start())}, as a title")
    text = "\n" * text.count("\n", 0, beginning.start()) + text[beginning.start() :]
    check_nesting(path, text, MAX_DEPTH)
    try:
        graphs = parse(text)
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", "") == "$END":
            raise InputError(f"{path}, line {error.line}: is not valid DOT: it ends before its closing }}") from None
        rest = text[error.pos_in_stream :].partition("\n")[0].strip()
        raise InputError(
            f"{path}, line {error.line}: is not valid DOT at {rest[:80]!r}; "
            'a name with a hyphen needs quotes, as in "leaf-1":"swp1" -- "gpu-1":"eth1"'
        ) from None
    if len(graphs) > 1:
        raise InputError(f"{path}: has {len(graphs)} graphs; give each a file of its own")
    return graphs[0]


def _plain(attributes: _Attributes) -> _Attributes:
    return {unquoted(key).lower(): unquoted(value) for key, value in attributes.items()}


def _edge_text(a: End, b: End) -> str:
    return " -- ".join(":".join(filter(None, end)) for end in (a, b))


class _DotGraph:
    """The nodes and edges of a graph and its subgraphs, with the default attributes applied."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.nodes: dict[str, _Attributes] = {}
        self.edges: list[tuple[tuple[End, End], _Attributes]] = []
        self.graph_keys: set[str] = set()
        self.used_keys: set[str] = set()
        self.unapplied: dict[str, str] = {}  # attributes of links that may matter, each with its first place
        self.bare_speeds = False
        self._spelling: dict[str, str] = {}
        self._lines: dict[tuple[End, End], int] = {}  # where each edge is first listed

    def walk(self, body: Body, node_defaults: _Attributes, edge_defaults: _Attributes) -> list[End]:
        """Collects a graph's nodes and edges, and returns its nodes."""
        visited: list[End] = []
        for statement in body:
            match statement:
                case Assignment(key):
                    self.graph_keys.add(key)
                case EdgeStatement(points, lines, attributes):
                    own = edge_defaults | _plain(attributes)
                    ends = (self._ends(point, node_defaults, edge_defaults) for point in points)
                    for (near, far), line in zip(pairwise(ends), lines, strict=True):
                        self._join(near, far, own, line)
                        visited += near + far
                case NodeStatement(point, attributes) if point.name.lower() == "node":
                    node_defaults = node_defaults | _plain(attributes)
                case NodeStatement(point, attributes) if point.name.lower() == "edge":
                    edge_defaults = edge_defaults | _plain(attributes)
                case NodeStatement(point, attributes) if point.name.lower() == "graph":
                    self.graph_keys.update(_plain(attributes))
                case NodeStatement(point, attributes):
                    visited += self._ends(point, node_defaults, edge_defaults)
                    self.nodes[visited[-1][0]] |= _plain(attributes)
                case _:
                    visited += self.walk(statement, node_defaults, edge_defaults)
        return [(name, "") for name in dict.fromkeys(name for name, _ in visited)]

    def _ends(self, point: Point | Body, node_defaults: _Attributes, edge_defaults: _Attributes) -> list[End]:
        if not isinstance(point, Point):
            return self.walk(point, node_defaults, edge_defaults)
        spelled, port = unquoted(point.name), unquoted(point.port).lower()
        name = self._spelling.setdefault(spelled.lower(), spelled)
        self.nodes.setdefault(name, dict(node_defaults))
        return [(name, "" if port in _COMPASS_POINTS else port)]

    def _join(self, near: list[End], far: list[End], attributes: _Attributes, line: int) -> None:
        if len(self.edges) + len(near) * len(far) > MAX_LINKS:
            raise InputError(f"{self.path}, line {line}: has more than {MAX_LINKS:,} links, the most for a DOT file")
        for ends in product(near, far):
            self.edges.append((ends, attributes))
            self._lines.setdefault(ends, line)

    def merge_repeats(self, is_strict: bool) -> list[str]:
        """Keeps one edge for each cable, with the attributes of all, and returns the repeats.

        An edge repeats another if it names the same two ports. In a strict graph, it need name no ports.
        """
        kept: dict[object, tuple[tuple[End, End], _Attributes]] = {}
        repeated = []
        for number, ((a, b), attributes) in enumerate(self.edges):
            key = frozenset((a, b)) if is_strict or (a[1] and b[1]) else number
            if key not in kept:
                kept[key] = (a, b), attributes
                continue
            ends, earlier = kept[key]
            before, now = self.rate_and_delay(*ends, earlier), self.rate_and_delay(a, b, attributes)
            if any(None not in pair and pair[0] != pair[1] for pair in zip(before, now, strict=True)):
                raise self.error(a, b, "is listed twice, with two rates or delays; a cable has the same both ways")
            kept[key] = ends, earlier | attributes
            repeated.append(_edge_text(a, b))
        self.edges = list(kept.values())
        return repeated

    def rate_and_delay(self, a: End, b: End, attributes: _Attributes) -> tuple[int | None, int | None]:
        rate_key, delay_key = (next(filter(attributes.get, keys), "") for keys in (_RATE_KEYS, _DELAY_KEYS))
        self.used_keys |= {rate_key, delay_key}
        for key, value in attributes.items():
            has_rate = key.endswith("label") and not rate_key and _RATE_IN_TEXT.search(value)
            if value and key not in (rate_key, delay_key) and (has_rate or _OF_THE_NETWORK.fullmatch(key)):
                self.unapplied.setdefault(key, self.place(a, b).removeprefix(f"{self.path}, "))
        rate = attributes.get(rate_key, "") if rate_key else ""
        if rate_key == "speed" and re.fullmatch(r"[0-9]{4,7}", rate):
            rate, self.bare_speeds = f"{rate}Mbps", True
        try:
            return RATE.parse(rate) if rate else None, TIME.parse(attributes[delay_key]) if delay_key else None
        except ValueError as error:
            raise self.error(a, b, str(error)) from None

    def error(self, a: End, b: End, problem: str) -> InputError:
        return InputError(f"{self.place(a, b)}: {problem}")

    def place(self, a: End, b: End) -> str:
        """Returns an edge's file, line and text."""
        return f"{self.path}, line {self._lines[a, b]}: {_edge_text(a, b)}"
