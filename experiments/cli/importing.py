"""`fabriclab import`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from experiments.support.errors import InputError

if TYPE_CHECKING:
    from experiments.tools.importers.base import Imported

TRACES = ("chakra", "aicb", "kineto")
FORMATS = ("sonic", "ibnetdiscover", "simai", "dot", "hpcc", "htsim", *TRACES)
_MAX_LISTED = 16  # of the files that were read


@click.command("import")
@click.argument("file_format", metavar="FORMAT", type=click.Choice(FORMATS, case_sensitive=False))
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The scenario to write.")
@click.option("--into", metavar="SCENARIO", help="Start from this scenario, a file or a built-in name.")
@click.option("--mtu", type=click.IntRange(64, 9000), help="The value of htsim's -mtu option. Default: 4096.")
@click.option(
    "--end",
    metavar="TIME",
    help="The value of htsim's -end option, such as 5ms. Default: none, or 1ms if a flow is endless.",
)
@click.option(
    "--gpus", type=click.IntRange(2, 131_072), help="The number of ranks, where one rank's trace stands for all."
)
@click.option("--force", is_flag=True, help="Replace files that are not from an import, or were edited since.")
def import_scenario(
    file_format: str,
    paths: tuple[Path, ...],
    out: Path,
    into: str | None,
    mtu: int | None,
    end: str | None,
    gpus: int | None,
    force: bool,
) -> None:
    """Write a scenario from another tool's files.

    It lists what it used, assumed and ignored.

    \b
    FORMAT         PATH...
    sonic          config_db.json, or QoS and buffer files together
    ibnetdiscover  what ibnetdiscover prints, with or without --ports
    simai          a topology file of SimAI
    dot            a Graphviz cabling plan, as for Cumulus and NVIDIA Air
    hpcc           the config of HPCC's ns-3 simulator or a fork, or its folder;
                   or a topology file, with or without a config and a flow file
    htsim          a topology (.topo), and any connection matrix (.cm)
    chakra         execution traces (.et) and any JSON file of groups, or their folder
    aicb           a workload file of AICB and SimAI
    kineto         traces of PyTorch's profiler, or their folder

    \b
    Examples:
      fabriclab import dot topology.dot --out fabric.toml
      fabriclab import sonic config_db.json --into fabric.toml --out ours.toml
      fabriclab import kineto profiles/ --into ours.toml --out step.toml
    """
    from experiments.tools.importers.base import save

    if mtu and file_format != "htsim":
        raise InputError(f"--mtu is for htsim; for {file_format}, the scenario has nic.mtu")
    if end is not None and file_format != "htsim":
        raise InputError(f"--end is for htsim; for {file_format}, the scenario has stop_time")
    if gpus and file_format not in TRACES:
        raise InputError(f"--gpus is for {', '.join(TRACES)}; for {file_format}, the files give the fabric")
    if len(paths) > 1 and file_format not in ("sonic", "hpcc", "htsim", *TRACES):
        raise InputError(f"{file_format} takes one PATH, and {len(paths)} were given")
    imported = _convert(file_format, list(paths), out, into, mtu, end, gpus)
    written = save(imported, out, force, f"{paths[-1]}{f' into {into}' if into else ''}")
    read = [f"read: {path}" for path in imported.read]
    if len(read) > _MAX_LISTED:
        read[_MAX_LISTED - 1 :] = [f"read: {len(read) - _MAX_LISTED + 1:,} more files"]
    for line in (*read, *imported.notes()):
        click.echo(line, err=line.startswith("warning: "))
    for path in written:
        click.echo(f"wrote: {path}")


def _convert(
    file_format: str, paths: list[Path], out: Path, into: str | None, mtu: int | None, end: str | None, gpus: int | None
) -> "Imported":
    from experiments.tools.importers import cabling, hpcc, hpcc_files, htsim, ibnetdiscover, simai, sonic
    from experiments.tools.importers.into import read_base_scenario

    start = None if into is None else read_base_scenario(into, out)
    if file_format in TRACES:
        from experiments.tools.importers.traces import scenario  # protobuf is slow to load

        return scenario.convert(file_format, paths, gpus, start, out)
    if file_format == "sonic":
        return sonic.convert(paths, start, out)
    if file_format in ("ibnetdiscover", "simai"):
        return cabling.convert((simai if file_format == "simai" else ibnetdiscover).read(paths[0]), start)
    if file_format == "dot":
        from experiments.tools.importers import dot  # Lark is slow to load

        return cabling.convert(dot.read(paths[0]), start)
    if file_format == "htsim":
        return htsim.convert(paths, mtu or 4096, None if end is None else _time(end), start)
    return hpcc.convert(hpcc_files.read_inputs(*paths), start)


def _time(text: str) -> int:
    from protocols.units import TIME

    try:
        if time := TIME.parse(text):
            return time
    except ValueError as error:
        raise InputError(f"--end: {error}") from None
    raise InputError("--end: must be above zero")
