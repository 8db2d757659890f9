"""Files that a scenario names. A copy of each goes with the results.

A name in the scenario is found beside it. A name in an override is looked for in the current folder first.
"""

import os
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from experiments.scenario.kinds import TOPOLOGIES, WORKLOADS, declared
from experiments.support.errors import InputError
from experiments.support.user_code import split_reference

INPUTS_FOLDER = "inputs"


class InputFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.copies: dict[Path, str] = {}  # each file's place in a result folder
        self._rewritten: dict[str, str] = {}

    def find(self, key: str, name: str) -> Path:
        """Returns the file that a key names, and notes that a copy must go with the results."""
        path = (self.folder / name).resolve()
        if not path.is_file():
            raise InputError(f"{key}: there is no file {path}{_where_else(name)}")
        if path not in self.copies:
            taken = {copy.lower() for copy in self.copies.values()}  # some file systems ignore the letter case
            names = (f"{INPUTS_FOLDER}/{f'{number}-' if number else ''}{path.name}" for number in count())
            self.copies[path] = next(copy for copy in names if copy.lower() not in taken)
        self._rewritten[name] = self.copies[path]
        return path

    def include(self, other: "InputFiles") -> None:
        for name in other._rewritten:
            self.find(name, name)

    def pointing_at_copies(self, document: Any) -> Any:
        """Returns a scenario that names the copies in place of the files."""
        return with_file_names(document, lambda name: self._rewritten.get(name, name)) if self.copies else document


def _where_else(name: str) -> str:
    if Path(name).is_absolute():
        return ""
    if Path(name).is_file():
        return "; a name in a scenario is relative to the scenario's folder, and not to the current one"
    return f", and no {name} in the current folder"


def from_current_folder(value: Any, key: str = "") -> Any:
    """Returns overrides, or the value of one key, with the full path of each file that the current folder has."""

    def in_full(name: str) -> str:
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises an error for an unknown user)
        return str(path.absolute()) if path.is_file() and name.lower() not in declared("built_in_files") else name

    return with_file_names(value, in_full, key)


def with_file_names(value: Any, change: Callable[[str], str], key: str = "", kind: object = None) -> Any:
    """Returns a scenario, or the value of one of its keys, with each file name changed.

    `kind` is that of the table that holds the key, where it is known.
    """
    if isinstance(value, dict):
        return {name: with_file_names(item, change, f"{key}.{name}", value.get("kind")) for name, item in value.items()}
    if isinstance(value, list):
        return [item if isinstance(item, list) else with_file_names(item, change, key, kind) for item in value]
    if (reference := split_reference(value)) and not key.endswith(".description"):
        return f"{change(reference[0])}:{reference[1]}"
    if isinstance(value, str) and _names_a_file(key, kind):
        return change(value)
    return value


def _names_a_file(key: str, kind: object) -> bool:
    *tables, last = key.lower().split(".")
    if {"topology", "traffic"}.isdisjoint(tables):
        return False
    registry = TOPOLOGIES if "topology" in tables else WORKLOADS
    # Asking only the table's own kind saves importing all the others.
    return last in (registry[kind].file_keys if isinstance(kind, str) and kind in registry else declared("file_keys"))
