"""`fabriclab bench`."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from experiments.support import installation

# The cases in each module of experiments/tools/bench, named here so that `--help` imports none of them.
# A module's CASES maps each name to a `Benchmark` or a `Measurement`.
_CASES_BY_MODULE = {
    "cases": ("128", "1024", "8192", "uet-128", "uet-1024", "websearch", "dcqcn", "aimd", "eos"),
    "flow_model": ("poisson", "poisson-10x", "405b", "100k"),
    "mininet": ("mininet",),
    "large_inputs": ("all-to-all", "dot"),
    "commands": ("help", "main-job", "main-job-plots"),
}
_MODULES = {name: module for module, names in _CASES_BY_MODULE.items() for name in names}
_PROGRAM = click.Path(exists=True, dir_okay=False, executable=True, path_type=Path)
_USUAL_REPEATS = 3
_COLUMNS = (
    ("hops", "hops\n(M)", 1e6, 1),
    ("cpu", "CPU\n(s)", 1, 2),
    ("loop", "loop\n(s)", 1, 2),
    ("rate", "hops/s\n(M)", 1e6, 2),
    ("mib", "peak\n(MiB)", 1, 0),
)
_PEER_COLUMNS = (
    ("peer_cpu", "its CPU\n(s)", 1, 2),
    ("cpu_ratio", "over\nours", 1, 2),
    ("loop_ratio", "over\nour loop", 1, 2),
    ("peer_mib", "its peak\n(MiB)", 1, 0),
    ("mib_ratio", "over\nours", 1, 2),
)


@click.command()
@click.option(
    "--case", "chosen", multiple=True, type=click.Choice(list(_MODULES)), help="Run only this case. It may be repeated."
)
@click.option("--htsim", type=_PROGRAM, help="The program htsim_roce, to time beside Fabriclab.")
@click.option("--htsim-uec", type=_PROGRAM, help="The program htsim_uec, to time beside Fabriclab in the uet cases.")
@click.option("--ns3", type=_PROGRAM, help="HPCC's ns-3 program, `third`, to time beside Fabriclab.")
@click.option(
    "--repeats",
    type=click.IntRange(min=1),
    help=f"Runs of each case. Default: {_USUAL_REPEATS}, and 1 for the long cases.",
)
def bench(
    chosen: tuple[str, ...], htsim: Path | None, htsim_uec: Path | None, ns3: Path | None, repeats: int | None
) -> None:
    """Measure speed and memory, alone or beside other simulators.

    With sudo, it also measures runs on Mininet.

    \b
    Example:
      fabriclab bench --case 128 --case 1024 --htsim ~/csg-htsim/sim/datacenter/htsim_roce
    """
    from experiments.cli.display import show_table
    from experiments.reporting.tables import Column, Table
    from experiments.tools.bench import processes
    from experiments.tools.bench.cases import CASES, Benchmark, UnavailableError

    peers, usual = {"htsim": htsim, "htsim_uec": htsim_uec, "ns3": ns3}, repeats or _USUAL_REPEATS
    for peer, program in peers.items():
        served = [name for name, case in CASES.items() if case.peer == peer]
        if program is not None and chosen and not set(served) & set(chosen):
            click.echo(f"note: {program} is not run, since its cases are {', '.join(served)}", err=True)
    rows, others = [], []
    for name in dict.fromkeys(chosen or _MODULES):
        click.echo(f"case {name}", err=True)
        case = import_module(f"experiments.tools.bench.{_MODULES[name]}").CASES[name]
        try:
            if isinstance(case, Benchmark):
                times = repeats or (1 if case.is_long else usual)
                rows.append({"case": name} | processes.compare(case, peers.get(case.peer), times))
            else:
                others += [{"what": what, "value": value} for what, value in case(usual).items()]
        except UnavailableError as error:
            click.echo(f"note: {error}", err=True)
    others += _flow_model_rows({row["case"]: row for row in rows}, repeats or 1)
    columns = [Column("case", "case"), *(Column(*column) for column in _COLUMNS)]
    if any(row["peer"] for row in rows):
        columns += [Column("peer", "peer"), *(Column(*column) for column in _PEER_COLUMNS)]
    install = "compiled" if installation.is_compiled() else "interpreted"
    if rows:
        show_table(Table(f"Whole processes and their event loops: medians, {install}", columns, rows))
    if others:
        show_table(Table("Other medians", [Column("what", ""), Column("value", "", right=True)], others))


def _flow_model_rows(measured: dict[str, dict[str, Any]], repeats: int) -> list[dict[str, str]]:
    from experiments.tools.bench import flow_model
    from experiments.tools.validation import simgrid_peer

    if "poisson" not in measured:
        return []
    figures = flow_model.growth(measured["poisson"], measured["poisson-10x"]) if "poisson-10x" in measured else {}
    if simgrid_peer.find_python() is None:
        click.echo(f"note: leaving SimGrid out. {simgrid_peer.MISSING}", err=True)
    else:
        click.echo("case poisson, in SimGrid", err=True)
        figures |= flow_model.beside_simgrid(measured["poisson"], repeats)
    return [{"what": what, "value": value} for what, value in figures.items()]
