"""Writes the manual's tables of keys from the schema: python -m experiments.scenario.manual docs/*.md

A table follows a comment that names its class. A field's docstring is its meaning, and a field without one shares
the row above. Where the comment names a registry, each of its classes that has a docstring is a row.
"""

import ast
import inspect
import json
import re
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

from experiments.scenario.registry import Registry
from fabric.settings.fields import Table

_MARKED_TABLE = re.compile(r"^(<!-- from ([\w.: ]+) -->\n)(?:\|.*\n)+", re.MULTILINE)
_OF_EVERY_KIND = ("kind", "enabled", "rate", "uplink_rate", "delay")


def regenerate(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        found = resolve_name(match[2])
        classes = (
            [cls for cls in dict.fromkeys(found.values()) if cls.__doc__] if isinstance(found, Registry) else [found]
        )
        heading, *rows = _kinds(classes) if classes[1:] else _keys(classes[0])
        lines = [f"| {' | '.join(row)} |".replace("|  |", "| |") for row in (heading, *rows)]
        return match[1] + "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:], ""])

    return _MARKED_TABLE.sub(table, page)


def _default(cls: type[Table], key: str) -> str:
    field = cls.model_fields[key]
    if field.is_required():
        return "required"
    return "" if field.default in (None, "", {}) else f"`{json.dumps(field.default)}`"


def _keys(cls: type[Table]) -> list[list[str]]:
    (definition,) = ast.parse(inspect.getsource(cls)).body
    assert isinstance(definition, ast.ClassDef)
    groups: list[tuple[list[str], str]] = []
    for node, following in zip(definition.body, [*definition.body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) in cls.model_fields:
            key = ast.unparse(node.target)
            if isinstance(following, ast.Expr):
                groups.append(([key], " ".join(ast.literal_eval(following.value).split())))
            elif groups and not _is_table(cls, key):
                groups[-1][0].append(key)
    rows = [
        [", ".join(f"`{key}`" for key in keys), ", ".join(dict.fromkeys(_default(cls, key) for key in keys)), meaning]
        for keys, meaning in groups
    ]
    return [["Key", "Default", "Meaning"], *rows]


def _is_table(cls: type[Table], key: str) -> bool:
    """Returns whether a key holds a table or a list of tables, which have sections of their own."""
    return cls.model_fields[key].default in ({}, []) or key == "topology"


def _kinds(classes: list[type[Table]]) -> list[list[str]]:
    shared = [key for key in _OF_EVERY_KIND if sum(key in cls.model_fields for cls in classes) >= len(classes) - 1]
    rows = [
        [
            ", ".join(f"`{kind}`" for kind in get_args(cls.model_fields["kind"].annotation)),
            ", ".join(_with_default(cls, key) for key in cls.model_fields if key not in shared),
            " ".join((cls.__doc__ or "").split()),
        ]
        for cls in classes
    ]
    return [["`kind`", "Its keys, with their defaults", "Meaning"], *rows]


def _with_default(cls: type[Table], key: str) -> str:
    default = _default(cls, key)
    return f"`{key}`" if default in ("", "required") else f"`{key} = {default[1:]}"


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.write_text(regenerate(path.read_text(encoding="utf-8")), encoding="utf-8")
