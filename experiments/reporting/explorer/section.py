"""What a report's page needs of the explorer: its HTML, and the attributes that link a finding to it."""

from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from experiments.reporting.link_map import TOO_LARGE, fits_a_map, link_map
from experiments.results.reading import Result

_MAX_RUNS = 24


def explorer_html(runs: Mapping[int, Result], names: Mapping[int, str]) -> Markup:
    """Returns a <section id="explorer"> with its own heading, styles and scripts. A page takes one.

    Runs and their names are keyed by their numbers in the page's tables, and a single run has the number 1.
    """
    by_pauses = sorted(runs, key=lambda number: -(runs[number].summary["counters"]["pfc_pauses"] or 0))[:_MAX_RUNS]
    maps = [link_map(f"{n}. {names[n]}", runs[n]) for n in sorted(by_pauses) if fits_a_map(runs[n])]
    if not maps:
        return Markup('<section id="explorer"><p class="about">{}</p></section>').format(TOO_LARGE)
    template = Environment(loader=PackageLoader("experiments.reporting"), autoescape=True).get_template("map.html")
    return Markup('<section id="explorer">{}</section>').format(
        Markup(template.render(page={"maps": maps, "maps_note": ""}))
    )


def finding_attributes(run: int, where: Sequence[str] = (), time_ns: float | None = None) -> Markup:
    """Returns the attributes for the element that holds a finding, so that a click shows it in the explorer.

    `where` names nodes, as a cause does, and two neighbours stand for the link from the first to the second. Without
    it, the explorer takes the nodes that the element's text names. Without a time, it takes the worst moment there.
    """
    attributes = Markup('data-run="{}" data-place="{}"').format(run, " ".join(where))
    return attributes if time_ns is None else attributes + Markup(' data-time="{}"').format(time_ns)
