"""Parses Graphviz's DOT language into statements.

Beyond what Graphviz takes, a bare name may hold dots or begin with a digit, and a node may be called `edge` or `node`.
"""

from functools import cache, reduce
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer

Attributes = dict[str, str]  # as they are written, with their quotes

_GAP = r"(?:\s+|(?:#|\/\/)[^\n]*|\/\*.*?\*\/)"
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_HTML = reduce(lambda inner, _: f"<(?:[^<>]|{inner})*+>", range(12), "<[^<>]*+>")  # a regular expression cannot count
_BARE = rf"[\w.]++|{_HTML}"

_GRAMMAR = rf"""
    start: graph+
    graph: [STRICT] ("graph"i | "digraph"i) [name] "{{" body "}}" ";"?
    body: (assignment | node | edges | subgraph | ";")*
    subgraph: (_SUBGRAPH [name])? "{{" body "}}" ";"?
    assignment: name "=" (NUMBER | name)
    node: point attributes
    edges: (point | subgraph) (EDGE (point | subgraph))+ attributes
    point: name (":" name)~0..2
    attributes: ("[" (name ["=" (NUMBER | name)] ("," | ";")?)* "]")*
    ?name: BARE | QUOTED | QUOTED ("+" QUOTED)+ -> joined

    STRICT: "strict"i
    _SUBGRAPH.2: /subgraph(?={_GAP}*+(?:{_BARE}|(?:{_QUOTED}|\+|{_GAP})++)?{_GAP}*+\{{)/is
    EDGE: "--" | "->"
    NUMBER.2: /-?[0-9.]+/
    BARE: /{_BARE}/
    QUOTED: /{_QUOTED}/s
    %ignore /{_GAP}/s
"""


class Point(NamedTuple):
    """A node and its port, as they are written."""

    name: str
    port: str = ""
    compass_point: str = ""


class Assignment(NamedTuple):
    key: str


class NodeStatement(NamedTuple):
    """A node's attributes, or the defaults that follow one of the words `node`, `edge` and `graph`."""

    point: Point
    attributes: Attributes


class EdgeStatement(NamedTuple):
    """A chain of edges, with the line of each."""

    points: "list[Point | Body]"
    lines: list[int]
    attributes: Attributes


Body = list["Assignment | NodeStatement | EdgeStatement | Body"]


class Graph(NamedTuple):
    is_strict: bool
    body: Body


class _Statements(Transformer[Token, list[Graph]]):
    """Has a method for each rule of the grammar."""

    def start(self, graphs: list[Graph]) -> list[Graph]:
        return graphs

    def body(self, statements: Body) -> Body:
        return statements

    def graph(self, parts: list[Any]) -> Graph:
        return Graph(parts[0] is not None, parts[-1])

    def subgraph(self, parts: list[Body]) -> Body:
        return parts[-1]

    def assignment(self, parts: list[str]) -> Assignment:
        return Assignment(str(parts[0]))

    def node(self, parts: list[Any]) -> NodeStatement:
        return NodeStatement(*parts)

    def edges(self, parts: list[Any]) -> EdgeStatement:
        return EdgeStatement(parts[:-1:2], [edge.line for edge in parts[1:-1:2]], parts[-1])

    def point(self, parts: list[str]) -> Point:
        return Point(*parts)

    def attributes(self, parts: list[str | None]) -> Attributes:
        return {key or "": value or "" for key, value in zip(parts[::2], parts[1::2], strict=True)}

    def joined(self, parts: list[str]) -> str:
        return f'"{"".join(part[1:-1] for part in parts)}"'


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Statements())


def parse(text: str) -> list[Graph]:
    """Returns the graphs of a text, or raises `lark.UnexpectedInput`."""
    graphs: Any = _parser().parse(text)
    return list(graphs)


def unquoted(word: str) -> str:
    """Returns a name without its quotes, and without the line breaks that a backslash continues."""
    if word.startswith('"'):
        word = word[1:-1].replace("\\\r\n", "").replace("\\\n", "").replace('\\"', '"')
    return word.strip()
