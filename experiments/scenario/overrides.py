"""Dotted keys, as in `--set traffic.noise.size=8MB`, applied to a parsed scenario."""

import re
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from experiments.scenario.letter_case import dotted_key, in_lower_case
from experiments.support.errors import InputError, suggest
from experiments.support.toml_files import MAX_DEPTH, check_depth

_LISTS_OF_TABLES = ("traffic", "fault", "port", "path", "qos")


def parse_value(text: str) -> Any:
    """Returns a TOML value if the text is one, and otherwise the text, so that `100kB` and `[h0,h1]` need no quotes."""
    text = text.strip()
    try:
        document = tomllib.loads(f"value = {text}")
    except RecursionError:
        raise InputError(f"{text[:20]}...: is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError:
        return parse_values(text[1:-1]) if re.fullmatch(r"\[[^\[\]]*\]", text) else text
    return document["value"] if len(document) == 1 and "#" not in text else text.strip("\"'")


def parse_values(text: str) -> list[Any]:
    """Splits at the commas that are outside brackets and quotes."""
    pieces = re.findall(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|[^,])+""", text)
    return [parse_value(piece) for piece in pieces]


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns nested tables into dotted keys, since TOML reads an unquoted `cc.name` as a nested table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[dotted_key(f"{prefix}{key}")] = value
    return flat


def apply(document: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    document = deepcopy(document)
    old, kind = document.get("topology"), overrides.get("topology.kind")
    if isinstance(old, dict) and kind is not None and "graph" in (old.get("kind"), kind):
        # A graph takes the place of the whole fabric, and another kind takes the place of the whole graph.
        document["topology"] = {key: old[key] for key in ("rate", "delay") if key in old}
    for key, value in overrides.items():
        check_depth(key[:80], value, key.count("."))
        table, rest = _starting_table(document, key)
        *path, last = rest.split(".")
        for step in path:
            table = table.setdefault(step, {})
            if not isinstance(table, dict):
                raise InputError(f"{key}: {step} is a value, not a table")
        table[last] = deepcopy(list(value) if isinstance(value, tuple) else value)
    return dict(in_lower_case(document)) if overrides else document


def _starting_table(document: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """Returns the table that a key starts in, and the rest of the key. Traffic goes by name, the others by number."""
    head, _, rest = key.partition(".")
    entries = document.get(head, [])
    if head not in _LISTS_OF_TABLES or not rest or not isinstance(entries, list):
        return document, key
    tables = {str(entry.get("name", n)): entry for n, entry in enumerate(entries) if isinstance(entry, dict)}
    name, _, last = rest.rpartition(".")
    if not name:
        raise InputError(f"{key}: name the entry and its key, as in {head}.{next(iter(tables), 'NAME')}.KEY")
    # An entry's name may hold dots, and the table of a plug-in may follow it.
    entry, _, plugin = name.rpartition(".")
    for wanted, rest in ((name, last), (entry, f"{plugin}.{last}")):
        for own in sorted(tables, key=lambda own: own != wanted):
            if own.lower() == wanted.lower():
                return tables[own], rest
    raise InputError(f'{key}: there is no {head} "{name}"; {suggest(name, tables)}')
