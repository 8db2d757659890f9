"""`fabriclab validate`."""

from functools import partial
from pathlib import Path

import click

_GROUPS = ("ns3", "paper", "fluid", "closed-form", "uet", "flow", "simgrid", "nccl", "training")


@click.command()
@click.option("--only", multiple=True, type=click.Choice(_GROUPS), help="Run only this group. It may be repeated.")
@click.option(
    "--reference",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of ns-3 cases with an expected.json, in place of the built-in ones.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="results/validation",
    show_default=True,
    help="The folder for the tables and plots.",
)
@click.option("--no-plots", is_flag=True, help="Skip the plots.")
def validate(only: tuple[str, ...], reference: Path | None, out: Path, no_plots: bool) -> int:
    """Compare the model with other simulators and published runs.

    It compares the packet model with ns-3, the DCQCN paper, its fluid model, closed forms and UET's reference
    simulator. It also compares the flow model with the packet model and with SimGrid, NCCL with real clusters' sweeps,
    and training steps with published runs.

    It exits with 1 if a check fails, unless that is one of the known misses, which it lists with their causes.

    \b
    Example:
      fabriclab validate --only ns3
    """
    from experiments.cli.display import ProgressDisplay, show_table
    from experiments.results.files import make_folder
    from experiments.support import installation
    from experiments.tools.validation import simgrid_peer
    from experiments.tools.validation.suite import TITLES, Validation

    groups = [group for group in _GROUPS if group in only or not only]
    if "simgrid" in groups and simgrid_peer.find_python() is None:
        click.echo(f"note: leaving SimGrid out. {simgrid_peer.MISSING}", err=True)
        groups.remove("simgrid")
    validation = Validation(groups, reference)
    make_folder(out)
    installation.note_if_interpreted()
    for group in groups:
        with ProgressDisplay([TITLES[group]]) as progress:
            validation.run(group, partial(progress.update, 0))
        for table in validation.tables(group):
            show_table(table)
    for path in validation.write(out, plots=not no_plots):
        click.echo(f"Wrote  {path}")
    checks = [check for group in groups for check in validation.checks[group] if check.tolerance != "none"]
    misses = [check for check in checks if not check.passed]
    click.echo(f"{len(checks) - len(misses)} of {len(checks)} checks hold")
    for check in misses:
        click.echo(f"{'known miss' if check.known_cause else 'miss'}: {check.name}", err=True)
    return 0 if all(check.known_cause for check in misses) else 1
