"""Loads a class or function that a scenario names as `file.py:Name`, and traces errors back to that file."""

import sys
from collections.abc import Collection
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from experiments.support.errors import InputError, suggest

PLUGIN_PREFIX = "_fabriclab_plugin_"  # of the name of a user's module


class BadResultError(Exception):
    """A user's function has returned something unusable. The message already has its file and line."""


def split_reference(text: object) -> tuple[str, str] | None:
    """Returns the file and the name in `file.py:Name`, or None for any other value."""
    if not isinstance(text, str) or ".py:" not in text:
        return None
    file, _, name = text.rpartition(".py:")
    return f"{file}.py", name


def short_name(text: str) -> str:
    """Returns `Name` for `file.py:Name`, and any other text as it is."""
    return text.rpartition(".py:")[2]


def run_file(key: str, path: Path) -> dict[str, Any]:
    """Runs a file afresh, so that no run of a study sees another's variables, and returns its global names."""
    module = ModuleType(f"{PLUGIN_PREFIX}{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{key}: {describe(error, [path])}") from None
    return vars(module)


def load_name(key: str, path: Path, name: str, noun: str) -> Any:
    """Returns the class or function of that name in a file. `noun` says which of the two is wanted."""
    names = run_file(key, path)
    if not callable(names.get(name)):
        own = [each for each, value in names.items() if getattr(value, "__module__", "") == names["__name__"]]
        raise InputError(f'{key}: {path} has no {noun} "{name}"; {suggest(name, own)}')
    return names[name]


def last_place(error: BaseException, paths: Collection[Path]) -> str:
    """Returns the last file and line of the user's files that an error passed through, or ""."""
    names = [str(path) for path in paths]
    frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename in names]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else ""


def describe(error: BaseException, paths: Collection[Path]) -> str:
    """Returns an error's message, after the last line of the user's files that it passed through."""
    if isinstance(error, BadResultError):
        return str(error)
    names, text, place = [str(path) for path in paths], str(error), last_place(error, paths)
    if isinstance(error, SyntaxError) and error.filename in names:
        place, text = f"{error.filename}, line {error.lineno}", error.msg
    elif isinstance(error, AttributeError) and not place:
        text += "; does start() call super().start(now)?"
    return f"{place or ' or '.join(names)}: {type(error).__name__}: {text}"
