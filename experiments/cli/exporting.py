"""`fabriclab export`."""

from pathlib import Path

import click

from experiments.cli.options import FILE, complete_scenario, onto_option, overrides, set_option
from experiments.support.errors import InputError


@click.command()
@click.argument("file_format", metavar="FORMAT", type=click.Choice(["sonic"], case_sensitive=False))
@click.argument("scenario", shell_complete=complete_scenario)
@onto_option
@set_option
@click.option("--out", type=FILE, help="The file to write. Default: standard output.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def export(
    file_format: str, scenario: str, onto: tuple[Path, ...], settings: tuple[str, ...], out: Path | None, force: bool
) -> None:
    """Write a scenario's ECN, PFC and class settings for a switch. The only FORMAT is sonic.

    With --onto, the result is that switch's whole configuration, in which only the scenario's changes differ.

    \b
    Example:
      fabriclab import sonic config_db.json --out ours.toml
      fabriclab export sonic ours.toml --set ecn.kmin=200kB --onto config_db.json --out new.json
    """
    from experiments.reporting.escaping import one_line
    from experiments.results.files import write_whole
    from experiments.scenario.loading import load
    from experiments.tools.importers import sonic_export

    first, *others = (sonic_export.export(plan, list(onto)) for _, plan in load(scenario, overrides(settings)).runs)
    if any(each.tables != first.tables for each in others):
        raise InputError(
            f"{scenario}: is a study whose runs give the switch different settings; "
            "choose values with --set, or export the scenario.toml in one of its runs' folders"
        )
    if out is None:
        click.echo(first.text(), nl=False)
    else:
        if out.exists() and not force and not (out.is_file() and out.read_bytes() in (b"", first.text().encode())):
            raise InputError(f"{out}: exists; choose another --out, or add --force")
        write_whole(out, first.text())
    for line in first.report():
        click.echo(one_line(line), err=out is None or line.startswith("warning: "))
    if out is not None:
        click.echo(f"wrote: {out}")
