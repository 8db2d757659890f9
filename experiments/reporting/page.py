"""Renders report.html, a single file that needs no network."""

import re
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from experiments.reporting.tables import Table
from experiments.reporting.template_cache import TemplateCache
from experiments.results.reading import Result

_TEMPLATES = Environment(
    loader=PackageLoader("experiments.reporting"),
    bytecode_cache=TemplateCache(__file__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_MAX_SVG = 400_000
_MAX_SCENARIO = 100_000  # characters
_LONG_LIST = re.compile(r'((?: +"[^\n]*",\n){8})((?: +"[^\n]*",\n){256,})')
# Outcomes come before their causes.
_ORDER = (
    "allreduce", "collective", "latency", "bus", "step", "scaling", "timeline", "flow", "fct", "slowdown", "fairness",
    "queue", "sending", "window", "controller", "pauses", "pause",
)  # fmt: skip


@dataclass
class Page:
    title: str
    runs: list[Result]
    commands: list[str]  # that reproduce it
    commands_place: str
    scenarios: dict[str, Path]
    description: str = ""
    notices: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # of a single run
    findings_by_run: Table | None = None
    tables: list[Table] = field(default_factory=list)
    settings: Table | None = None
    explorer: str = ""  # from explorer_html
    galleries: dict[str, Path] = field(default_factory=dict)  # folders of plots, by heading
    links: list[str] = field(default_factory=list)  # to folders beside the page

    def all_tables(self) -> list[Table]:
        return [table for table in (*self.tables, self.findings_by_run, self.settings) if table and table.rows]

    def html(self) -> str:
        return _TEMPLATES.get_template("report.html").render(
            page=self,
            versions=sorted({run.run["versions"].get("fabriclab") or "" for run in self.runs}),
            backends=sorted({run.run["backend"] for run in self.runs}),
            galleries={heading: _pictures(folder) for heading, folder in self.galleries.items()},
            scenarios={name: _abridged(path) for name, path in self.scenarios.items()},
        )


def _abridged(path: Path) -> str:
    """Returns a scenario's text. In a very long one, which lists thousands of ranks, the lists are cut short."""

    def start_of(found: re.Match[str]) -> str:
        return f"{found[1]}    # and {len(found[2].splitlines()):,} more, which {path.name} lists\n"

    text = path.read_text(encoding="utf-8")
    return text if len(text) <= _MAX_SCENARIO else _LONG_LIST.sub(start_of, text)


def _pictures(folder: Path) -> dict[str, str]:
    """Returns a folder's plots as data URLs: SVG, or PNG where the SVG is so large that it would slow the page."""
    pictures = {}
    for path in sorted(folder.glob("*.png"), key=_rank):
        svg = path.with_suffix(".svg")
        kind, chosen = ("svg+xml", svg) if svg.exists() and svg.stat().st_size <= _MAX_SVG else ("png", path)
        pictures[path.stem] = f"data:image/{kind};base64,{b64encode(chosen.read_bytes()).decode()}"
    return pictures


def _rank(path: Path) -> tuple[int, str]:
    word = path.stem.partition("-")[0]
    return _ORDER.index(word) if word in _ORDER else len(_ORDER), path.stem
