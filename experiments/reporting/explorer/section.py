"""What a report's page needs of the explorer: its HTML, and the attributes that link a finding to it."""

import gzip
import json
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from experiments.reporting.explorer.run_data import run_data
from experiments.results.reading import Result

MAX_RUNS = 24
MAX_DATA_BYTES = 5_000_000  # once the runs' data pass this, no further run is added

_WEB = files(__package__) / "web"
_BOKEH = "bokeh/server/static/js/bokeh.min.js"
_IMPORT = re.compile(r'^import [^;]* from "\./(\w+\.js)";\n', re.MULTILINE)


def explorer_html(runs: Mapping[int, Result], names: Mapping[int, str]) -> Markup:
    """Returns a <section id="explorer"> with its own heading, styles and scripts. A page takes one.

    Runs and their names are keyed by their numbers in the page's tables, and a single run has the number 1.
    """
    packed: dict[int, str] = {}
    for number in most_paused_first(runs)[:MAX_RUNS]:
        if sum(map(len, packed.values())) < MAX_DATA_BYTES:
            packed[number] = _pack(json.dumps(run_data(runs[number]), separators=(",", ":")).encode())
    if not packed:
        return Markup()
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    html = environment.from_string(_read("explorer.html")).render(
        runs=[(number, names[number], runs[number].folder.name, packed[number]) for number in sorted(packed)],
        first=next(iter(packed)) if len(runs) != 2 else min(packed),
        second=max(packed) if len(runs) == len(packed) == 2 else None,
        total=len(runs),
        bokeh=_bokeh(),
        style=Markup(_read("explorer.css")),
        script=Markup(_bundle("main.js", set())),
    )
    return Markup(html)


def explorer_link(folder: Path) -> Markup:
    """Returns what a run within a study has in place of an explorer, which would take half a megabyte for each."""
    return Markup(
        '<p class="screen"><a href="../report.html#explore={}">Explore this run</a> on the study&#39;s page. '
        "<code>fabriclab report</code> on this folder makes a page with an explorer of its own.</p>"
    ).format(quote(folder.name))


def most_paused_first(runs: Mapping[int, Result]) -> list[int]:
    return sorted(runs, key=lambda number: -(runs[number].summary["counters"]["pfc_pauses"] or 0))


def finding_attributes(run: int, where: Sequence[str] = ()) -> Markup:
    """Returns the attributes for the element that holds a finding, so that a click shows it in the explorer.

    `where` names nodes, as a cause does, and two neighbours stand for the link from the first to the second. Without
    it, the explorer takes the nodes that the element's text names.
    """
    return Markup('data-run="{}" data-place="{}"').format(run, " ".join(where))


def _read(name: str) -> str:
    return (_WEB / name).read_text(encoding="utf-8")


def _pack(content: bytes) -> str:
    """Returns gzip in base64, which is small and in which no name can end a <script>."""
    return b64encode(gzip.compress(content, compresslevel=3, mtime=0)).decode()


@cache
def _bokeh() -> str:
    """Returns BokehJS from the installed package, without importing that, which takes half a second."""
    return _pack(Path(str(distribution("bokeh").locate_file(_BOKEH))).read_bytes())


def _bundle(name: str, done: set[str]) -> str:
    """Returns a module after those that it imports, as one script, since inline modules cannot import each other."""
    if name in done:
        return ""
    done.add(name)
    text = _read(name)
    imported = [_bundle(each, done) for each in _IMPORT.findall(text)]
    return "".join([*imported, _IMPORT.sub("", text).replace("\nexport ", "\n")])
