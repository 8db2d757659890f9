"""`[[case]]`, `[vary]` and `seeds`: the combinations that make a scenario a study."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any

from pydantic import Field, field_validator

from experiments.scenario.overrides import flatten
from experiments.support.toml_files import as_text
from fabric.settings.fields import Count, Table, written

MAX_RUNS = 10_000


class Case(Table):
    name: Annotated[str, Field(min_length=1)]
    set: dict[str, Any] = written({})

    @field_validator("set")
    @classmethod
    def _dotted(cls, overrides: dict[str, Any]) -> dict[str, Any]:
        return flatten(overrides)


@dataclass(frozen=True)
class Combination:
    case: str
    varied: dict[str, Any]
    overrides: dict[str, Any]
    seed_offset: int | None

    def words(self) -> list[str]:
        return ([self.case] if self.case else []) + [as_text(value) for value in self.varied.values()]


class Study(Table):
    case: list[Case] = written([])
    vary: dict[str, Any] = written({})
    seeds: Count | None = None

    @field_validator("case")
    @classmethod
    def _distinct_names(cls, cases: list[Case]) -> list[Case]:
        for name, count in Counter(case.name for case in cases).items():
            if count > 1:
                raise ValueError(f'two cases are named "{name}"; give each its own name')
        return cases

    @field_validator("vary")
    @classmethod
    def _lists(cls, vary: dict[str, Any]) -> dict[str, Any]:
        flat = flatten(vary)
        for key, values in flat.items():
            if not isinstance(values, list) or not values:
                raise ValueError(f"{key} needs a list of one value or more, not {values!r}")
        return flat

    def __bool__(self) -> bool:
        return bool(self.case or self.vary or self.seeds)

    def size(self) -> int:
        return max(1, len(self.case)) * math.prod(map(len, self.vary.values())) * (self.seeds or 1)

    def combinations(self) -> Iterator[Combination]:
        """Yields the runs in order. The first varied key changes slowest, then the case, and the seed fastest."""
        for values in product(*self.vary.values()):
            varied = dict(zip(self.vary, values, strict=True))
            for name, overrides in [(case.name, case.set) for case in self.case] or [("", {})]:
                for offset in range(self.seeds) if self.seeds else [None]:
                    yield Combination(name, varied, overrides | varied, offset)
