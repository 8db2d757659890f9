"""Plots each link's load, grouped by the kinds of node that it joins, so that an uneven tier shows."""

from collections.abc import Mapping
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import FixedFormatter, FixedLocator

from experiments.reporting.chart import Chart, Style
from experiments.reporting.escaping import shorten
from experiments.reporting.style import colour, panel_height, row_chart
from experiments.reporting.wording import named_traffic, rounded
from experiments.results.figures import grouped
from experiments.results.reading import Result

_MAX_TIERS = 8
_MAX_NAMED = 20  # links, which then each get a row
_MAX_BARS = 128  # in a tier: more would be thinner than a pixel, and look random unless they are sorted
_MAX_SORTED_BARS = 1024
_MAX_LINKS_LISTED = 65_536  # of more, the plot's CSV file has only those that are drawn


class _Link(NamedTuple):
    tier: str
    name: str
    load: float  # in percent


def draw_link_load(runs: Mapping[str, Result]) -> Chart:
    """Draws a panel for each run. A single run has the name ""."""
    tiers = {name: _tiers(result) for name, result in runs.items()}
    if "" in runs and sum(map(len, tiers[""].values())) <= _MAX_NAMED:
        return _by_name([link for own in tiers[""].values() for link in own], named_traffic(runs.values()))
    height = min(panel_height(len(runs)), 6.4 / len(runs) - 0.4)  # each panel has labels below it
    chart = Chart("Link load", "", "load (% of the link's rate)", height, list(runs))
    chart.has_one_x_axis, chart.data = False, []
    crowded = len(runs) > 1 or any(len(links) > _MAX_BARS for own in tiers.values() for links in own.values())
    highest = max(link.load for own in tiers.values() for links in own.values() for link in links)
    for axes, (name, own) in zip(chart.panels, tiers.items(), strict=True):
        drawn = [_busiest_first(links) if crowded else links for links in own.values()]
        listed = own.values() if sum(map(len, own.values())) <= _MAX_LINKS_LISTED else drawn
        run = {"run": name} if name else {}
        chart.data += [run | {"tier": x.tier, "link": x.name, "load (%)": x.load} for links in listed for x in links]
        _bars(axes, drawn, crowded)
        _name_tiers(axes, own, chart.style)
        axes.set(xlim=(-0.05, len(own)), ylim=(0, 1.05 * highest or 1))
        axes.grid(axis="y")
    chart.caption = (
        f"The load of {named_traffic(runs.values())} on each link, with a bar for each direction, grouped by tier"
        f"{' and sorted' if crowded else ''}. It is averaged until the run ends, so a slow run has low bars."
    )
    return chart


def _by_name(links: list[_Link], traffic: str) -> Chart:
    links = sorted(links, key=lambda link: -link.load)
    chart, places = row_chart("Link load", "load (% of the link's rate)", [("", link.name) for link in links])
    chart.axes.barh(places, [link.load for link in links], 0.74, color=colour(0))
    for place, link in zip(places, links, strict=True):
        chart.label_end(rounded(round(link.load, 1)), link.load, place)
    chart.axes.set_xlim(0, 100)
    chart.data = [{"tier": link.tier, "link": link.name, "load (%)": link.load} for link in links]
    chart.caption = f"The load of {traffic} on each direction of each link, averaged until the run ends."
    return chart


def _tiers(result: Result) -> dict[str, list[_Link]]:
    links = [
        _Link(f"{_kind(node)} → {_kind(peer)}", f"{node} → {peer}", round(100 * float(load or 0), 4))
        for node, peer, load in result.cells("ports.csv", "node", "peer", "load")
    ]
    tiers = grouped(links, lambda link: link.tier)
    return tiers if len(tiers) <= _MAX_TIERS else {"all links": links}


def _bars(axes: Axes, tiers: list[list[_Link]], crowded: bool) -> None:
    for number, own in enumerate(tiers):
        step, heights = 0.92 / len(own), [link.load for link in own]
        if crowded:
            edges = [number + n * step for n in range(len(own) + 1)]
        else:
            width = step * (0.8 if len(own) <= 32 else 1)
            edges = [number + n * step + side for n in range(len(own)) for side in (0, width)]
            heights = [height for load in heights for height in (load, 0)][:-1]
        axes.fill_between(edges, [*heights, 0], step="post", color=colour(number), linewidth=0.8 if crowded else 0)


def _name_tiers(axes: Axes, tiers: dict[str, list[_Link]], style: Style) -> None:
    width = 0.85 * style.width / len(tiers)
    if width > 0.45:
        labels = [_label(tier, links, style.characters(width) + 1) for tier, links in tiers.items()]
    else:  # every other one stands lower, and has its neighbours' room too
        labels = [_label(tier, links, style.characters(2 * width) + 1) for tier, links in tiers.items()]
        labels[1::2] = ["\n" * max(len(x.splitlines()) for x in labels[::2]) + label for label in labels[1::2]]
    axes.xaxis.set_major_locator(FixedLocator([number + 0.46 for number in range(len(tiers))]))
    axes.xaxis.set_major_formatter(FixedFormatter(labels))
    axes.tick_params(axis="x", length=0, labelsize="small")


def _label(tier: str, links: list[_Link], room: int) -> str:
    """Returns a tier's name and how many of its links are idle, in lines of up to `room` characters."""
    idle = sum(not link.load for link in links)
    count = f"{idle} of {len(links)} idle"
    lines = [tier] if len(tier) <= room else tier.replace(" → ", " →\n").splitlines()
    if idle:
        lines.append(count if len(count) <= room else f"{idle / len(links):.0%} idle")
    return "\n".join(shorten(line, room) for line in lines)


def _kind(node: str) -> str:
    return node.rstrip("0123456789") or "node"


def _busiest_first(links: list[_Link]) -> list[_Link]:
    """Sorts links by load. Of very many it takes an evenly spaced sample that begins with the busiest."""
    return sorted(links, key=lambda link: -link.load)[:: -(-len(links) // _MAX_SORTED_BARS)]
