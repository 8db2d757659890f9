"""Renders report.html, a single file that needs no network."""

import re
from base64 import b64encode
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from experiments.reporting.explorer.section import finding_attributes
from experiments.reporting.repeats import Finding
from experiments.reporting.tables import Table
from experiments.reporting.template_cache import TemplateCache
from experiments.results.reading import Result

TEMPLATES = Environment(
    loader=PackageLoader("experiments.reporting"),
    bytecode_cache=TemplateCache(__file__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_MAX_SCENARIO = 100_000  # characters
_LONG_LIST = re.compile(r'((?: +"[^\n]*",\n){8})((?: +"[^\n]*",\n){256,})')


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    kind: str  # of image, as its media type has it
    content: bytes
    width: float  # in inches

    @property
    def address(self) -> str:
        return f"data:image/{self.kind};base64,{b64encode(self.content).decode()}"


@dataclass
class Page:
    """A report's content, in the order in which it is shown. Only the first picture comes before the tables."""

    title: str
    runs: list[Result]
    commands: list[str]  # that reproduce it
    commands_place: str
    scenarios: dict[str, Path]
    description: str = ""
    answer: str = ""
    notices: list[str] = field(default_factory=list)  # of what went wrong
    pictures: list[Picture] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    explorer: str = ""  # from explorer_html
    more_tables: list[Table] = field(default_factory=list)
    galleries: dict[str, list[Picture]] = field(default_factory=dict)  # of single runs, by heading
    other_plots: str = ""  # how to get those that are not here
    links: dict[str, str] = field(default_factory=dict)  # to folders beside the page, with their runs' names
    folded: list[Table] = field(default_factory=list)

    def all_tables(self) -> list[Table]:
        return [table for table in (*self.tables, *self.more_tables, *self.folded) if table.rows]

    def html(self) -> str:
        return TEMPLATES.get_template("report.html").render(
            page=self,
            versions=sorted({run.run["versions"].get("fabriclab") or "" for run in self.runs}),
            backends=sorted({run.run["backend"] for run in self.runs}),
            scenarios={name: _abridged(path) for name, path in self.scenarios.items()},
            next_figure=count(1).__next__,
            next_table=count(1).__next__,
            finding_attributes=finding_attributes,
        )


def _abridged(path: Path) -> str:
    """Returns a scenario's text. In a very long one, which lists thousands of ranks, the lists are cut short."""

    def start_of(found: re.Match[str]) -> str:
        return f"{found[1]}    # and {len(found[2].splitlines()):,} more, which {path.name} lists\n"

    text = path.read_text(encoding="utf-8")
    return text if len(text) <= _MAX_SCENARIO else _LONG_LIST.sub(start_of, text)
