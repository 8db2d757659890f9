"""`fabriclab list`, `fabriclab new` and `fabriclab topo`."""

import json
import shlex
import tomllib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from experiments.cli.options import FILE, complete_scenario, overrides, set_option
from experiments.support.errors import InputError

if TYPE_CHECKING:
    from topologies.layout import Layout


@click.command("list")
def list_scenarios() -> None:
    """List the built-in scenarios.

    \b
    Example:
      fabriclab list
    """
    from experiments.scenario.built_in import built_in_scenarios

    scenarios = built_in_scenarios()
    width = max(map(len, scenarios))
    for name, path in scenarios.items():
        click.echo(f"{name:{width}}  {tomllib.loads(path.read_text(encoding='utf-8'))['description']}")


@click.command()
@click.argument("name", shell_complete=complete_scenario)
@click.option("--out", type=FILE, help="The file to write. Default: NAME.toml.")
@click.option("--student", metavar="ID", help="Write this student's variant of a lab, and an answers file to fill in.")
def new(name: str, out: Path | None, student: str | None) -> None:
    """Copy a built-in scenario, so that you can edit it.

    The files that it names are copied too. Nothing is overwritten.

    \b
    Examples:
      fabriclab new lab02-incast --student s123456
      fabriclab new incast --out mine/incast.toml
    """
    from experiments.results.files import write_together
    from experiments.scenario.built_in import copies_to_edit
    from experiments.tools.labs.handing_out import student_copies

    copies = copies_to_edit(name, out) if student is None else student_copies(name, student, out)
    write_together(dict(reversed(copies.items())))  # the scenario last
    for path in copies:
        click.echo(f"wrote: {path}")
    click.echo(f"Run your copy by its file's name: fabriclab run {shlex.quote(str(next(iter(copies))))}")


@click.command()
@click.argument("scenario", shell_complete=complete_scenario)
@set_option
@click.option("--json", "as_json", is_flag=True, help="Print hosts, switches and links as JSON.")
@click.option("--plot", type=FILE, help="Draw the topology into this .png, .svg or .pdf file.")
def topo(scenario: str, settings: tuple[str, ...], as_json: bool, plot: Path | None) -> None:
    """Show a scenario's topology.

    \b
    Example:
      fabriclab topo allreduce-congestion --set topology.kind=dual-plane --plot fabric.png
    """
    from experiments.scenario.loading import load_fabrics

    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot {plot}: the name must end in .png, .svg or .pdf")
    plans = load_fabrics(scenario, overrides(settings))
    layout = plans[0].layout
    domains = plans[0].settings.nvlink_domains(layout)
    if any(plan.shape != plans[0].shape for plan in plans):
        click.echo("note: this study has several topologies; this is the first, and --set picks another", err=True)
    if as_json:
        links = [[link.node, link.peer] for link in layout.links]
        nvlink = {"nvswitches": domains} if domains else {}
        click.echo(json.dumps({"hosts": layout.hosts, "switches": layout.switches, "links": links} | nvlink))
    else:
        _describe(plans[0].config.topology.kind, layout)
        for name, gpus in domains.items():
            click.echo(f"{name}: {' '.join(gpus)}")
    if plot is not None:
        from experiments.reporting.topology_plot import draw_topology

        draw_topology(layout, plot)
        click.echo(f"Plot  {plot}", err=as_json)


def _describe(kind: str, layout: "Layout") -> None:
    from protocols.units import RATE, TIME
    from topologies.bisection import bisection_rate

    planes = max((len(layout.ends_by_plane(host)) for host in layout.hosts), default=0)
    click.echo(
        f"{kind}: hosts {len(layout.hosts)}, switches {len(layout.switches)}, "
        f"links {len(layout.links)}, planes {planes}"
    )
    for (rate, delay), count in Counter((link.rate, link.delay) for link in layout.links).items():
        click.echo(f"  {count} links of {RATE.format(rate)}, {TIME.format(delay)}")
    click.echo(f"  {RATE.format(bisection_rate(layout))} from the first half of the hosts to the second")
    for name in layout.switches:
        ends = layout.ends[name]
        down = sum(end.rate for end in ends if end.peer not in layout.switch_numbers)
        up = sum(end.rate for end in ends) - down
        ratio = f"  (oversubscription {down / up:.3g}:1)" if down and up else ""
        click.echo(f"{name}: {' '.join(end.peer for end in ends)}{ratio}")
