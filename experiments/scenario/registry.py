"""A registry holds the built-in kinds of one thing by name, and finds a user's own by `file.py:Name`."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from experiments.scenario.user_classes import adopt
from experiments.support.errors import InputError, suggest
from experiments.support.user_code import describe, load_name, split_reference
from fabric.settings.fields import Table
from fabric.settings.settings import Chosen
from protocols.cc import DCQCN, Controller
from protocols.units import RATE, SIZE, TIME

if TYPE_CHECKING:
    from experiments.scenario.inputs import InputFiles

T = TypeVar("T", bound=Table)

_LARGEST_NUMBER = 1e100  # so that the product of two parameters is still finite


@dataclass(frozen=True)
class Choice(Chosen[Any]):
    """A plug-in that a scenario has chosen."""

    section: str  # the table that names it, such as "switch"
    noun: str
    name: str  # a built-in's name, or `file.py:Name`
    table_name: str
    table: dict[str, Any]  # its own keys, with the defaults filled in
    file: Path | None  # of a user's own

    def own_table(self) -> dict[str, Any]:
        return {self.table_name: self.table} if self.table else {}

    def filled(self, section: T, key: str) -> T:
        """Returns the table that names this plug-in, with the plug-in's own table in place of any others."""
        filled = section.model_copy(update={key: self.name})
        assert filled.model_extra is not None
        filled.model_extra.clear()
        filled.model_extra.update(self.own_table())
        return filled


class Registry(Mapping[str, Any]):
    """Maps names to classes. A class given as "module:Class" is imported when a scenario first uses it."""

    def __init__(self, noun: str, kinds: Mapping[str, str | type]) -> None:
        self.noun = noun
        self._kinds = kinds

    def __getitem__(self, name: str) -> Any:
        kind = self._kinds[name]
        return resolve_name(kind) if isinstance(kind, str) else kind

    def __contains__(self, name: object) -> bool:
        return name in self._kinds

    def __iter__(self) -> Iterator[str]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)


class PluginRegistry(Registry):
    def __init__(self, noun: str, base: str, kinds: Mapping[str, str | type]) -> None:
        super().__init__(noun, kinds)
        self.base = base

    def choose(
        self, key: str, name: object, section: Table | dict[str, Any], files: "InputFiles", where: str = ""
    ) -> Choice:
        """Returns the plug-in that `key` names, with the parameters from its table in `section`.

        `where` names that section, if the key is in another.
        """
        where, file = where or key.rpartition(".")[0], None
        if reference := split_reference(name):
            file, table_name = files.find(key, reference[0]), reference[1]
            cls = self._load(key, file, table_name, section)
        elif isinstance(name, str) and name.lower() in self:
            name = table_name = name.lower()
            cls = self[name]
        else:
            raise InputError(
                f'{key}: unknown {self.noun} {name!r}; {suggest(str(name), self)} Name your own like "mine.py:Mine"'
            )
        tables = section if isinstance(section, dict) else section.model_extra or {}
        keys = ["name"] if isinstance(section, dict) else list(type(section).model_fields)
        for other in sorted(tables.keys() - {table_name, *keys}):
            self._check_unchosen(where, other, tables[other], [*keys, table_name], section)
        table, params = self._parse(f"{where}.{table_name}", cls, tables.get(table_name, {}), section, file)
        return Choice(cls, params, where, self.noun, str(name), table_name, table, file)

    def _built_in_ancestor(self, cls: type) -> Any:
        return next(each for each in cls.__mro__ if each in (resolve_name(self.base), *self.values()))

    def _load(self, key: str, path: Path, name: str, section: object) -> Any:
        cls = load_name(key, path, name, "class")
        if not isinstance(cls, type) or not issubclass(cls, resolve_name(self.base)):
            raise InputError(f"{key}: {name} in {path} must be a subclass of {self.base.replace(':', '.')}")
        base = self._built_in_ancestor(cls)
        sample = base.for_check({each: parse_like(value, value) for each, value in base.defaults.items()}, section)
        sample.start(0)
        adopt(key, cls, base, sample, path)
        if issubclass(cls, Controller) and cls is not base:
            _complete_controller(cls, base)
        return cls

    def _check_unchosen(self, where: str, name: str, table: object, known: list[str], section: object) -> None:
        """Checks a table that is not the chosen plug-in's. It may be another run's, unless it looks misspelt."""
        known = list(dict.fromkeys([*known, *self]))
        misspelt = name.lower() in map(str.lower, known) or (name.islower() and get_close_matches(name, known))
        if name in self:
            self._parse(f"{where}.{name}", self[name], table, section, None)
        elif misspelt or not isinstance(table, dict):
            raise InputError(f"{where}.{name}: unknown key; {suggest(name, known)}")

    def _parse(self, where: str, cls: Any, table: object, section: object, file: Path | None) -> tuple[Any, Any]:
        """Returns a plug-in's table with its defaults filled in, and the same values as parameters."""
        if not isinstance(table, dict):
            raise InputError(f"{where}: must be a table, not {table!r}")
        filled = dict(cls.defaults)
        if cls.presets:
            given = table.get("preset", next(iter(cls.presets)))
            preset = next((each for each in (given, str(given).lower()) if str(each) in cls.presets), None)
            if preset is None:
                raise InputError(f"{where}.preset: unknown preset {given!r}; {suggest(str(given), cls.presets)}")
            filled, table = {"preset": preset} | filled | cls.presets[preset], table | {"preset": preset}
        for key in table:
            if key not in filled:
                remedy = "" if file is None else f" (the keys are those in {cls.__name__}.defaults)"
                raise InputError(f"{where}.{key}: unknown key; {suggest(key, filled)}{remedy}")
        filled |= table
        # A key that built-in code reads keeps its form, whatever default a subclass gives it.
        forms = {key: DCQCN.defaults[key] for key in ("cnp_interval", "cnp_delay")}
        forms |= self._built_in_ancestor(cls).defaults if file else {}
        params = {}
        for key, default in cls.defaults.items():
            try:
                params[key] = parse_like(forms.get(key, default), filled[key], least=0 if file is None else -math.inf)
            except ValueError as error:
                place = f" (in {file})" if file and key not in table else ""
                raise InputError(f"{where}.{key}: {error}{place}") from None
        try:
            sample = cls.for_check(params, section)
            if cls.checked_when_loaded:
                sample.check()
        except Exception as error:
            raise InputError(f"{where}: {error if file is None else describe(error, [file])}") from None
        return filled, params


def _complete_controller(cls: type[Controller], base: type[Controller]) -> None:
    """Adds a subclass's `plotted` to its base's, and asks for CNPs if it has `on_cnp`."""
    cls.plotted = tuple(dict.fromkeys(key for each in reversed(cls.__mro__) for key in getattr(each, "plotted", ())))
    if cls.on_cnp is not base.on_cnp or cls.needs_cnps:
        cls.needs_cnps = cls.reads_ecn = True
        cls.defaults.setdefault("cnp_interval", DCQCN.defaults["cnp_interval"])
        cls.defaults.setdefault("cnp_interval_per", "qp")


def parse_like(default: object, value: object, least: float = -math.inf) -> object:
    """Parses a value in the form of a key's default: a flag, a number, a size, a time, a rate or a text."""
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise ValueError(f"must be true or false, not {value!r}")
        return value
    if isinstance(default, int | float):
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < math.inf:
            raise ValueError(f"must be a number{', zero or more' if least == 0 else ''}, not {value!r}")
        if value != default and value and not 1 / _LARGEST_NUMBER <= abs(value) <= _LARGEST_NUMBER:
            raise ValueError(f"must be zero, or from {1 / _LARGEST_NUMBER:g} to {_LARGEST_NUMBER:g} in size")
        return value
    if not isinstance(default, str):
        raise ValueError(f"its default, {default!r}, must be a number, a flag or a text")
    for dimension in (SIZE, TIME, RATE):
        try:
            dimension.parse(default)
        except ValueError:
            continue
        return float(dimension.parse(value))
    if default[:1].isdecimal() and not re.fullmatch(r"\d+[dD]|\d+(x\d+)+", default):  # such as "2d" or "4x4"
        raise ValueError(f'its default, {default!r}, is no size, time or rate; write it like "10kB", "50us" or "1Gbps"')
    if not isinstance(value, str):
        raise ValueError(f"must be a text, like its default {default!r}, not {value!r}")
    return value
