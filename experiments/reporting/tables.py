"""A table of figures, before it is laid out for the terminal, a page or a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from experiments.results.files import Row


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    divisor: float = 1
    decimals: int | None = None  # None for text
    right: bool = False  # for a number that is already formatted as text
    labels: Mapping[str, str] = field(default_factory=dict)  # shorter names for some of its values

    @property
    def is_figure(self) -> bool:
        return self.right or self.decimals is not None

    def show(self, row: Row) -> str:
        value = row[self.key]
        if value is None:
            return "-"
        if self.decimals is None:
            return self.labels.get(str(value), str(value))
        figures = (value, row.get(f"{self.key}_ci95"))
        return " ± ".join(f"{each / self.divisor:.{self.decimals}f}" for each in figures if each is not None)


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    rows: list[Row]
    caption: str = ""  # on a page: what its figures are, and of which traffic


def with_values(columns: list[Column], rows: list[Row]) -> list[Column]:
    """Returns the columns for which some row has a value."""
    return [column for column in columns if any(row[column.key] is not None for row in rows)]
