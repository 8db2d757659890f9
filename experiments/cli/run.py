"""`fabriclab run`."""

import gc
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from experiments.cli.options import (
    assignments,
    backend_option,
    complete_scenario,
    fidelity_option,
    jobs_option,
    overrides,
    scheduler_option,
    set_option,
)
from experiments.cli.without_sudo import become_root_for_mininet

if TYPE_CHECKING:
    from experiments import Result, Scenario, StudyResult


@click.command()
@click.argument("scenario", shell_complete=complete_scenario)
@backend_option
@fidelity_option
@set_option
@click.option("--seed", type=int, help="The random seed. With --seeds, this is the first seed.")
@click.option(
    "--vary", multiple=True, metavar="KEY=A,B,...", help="Run once for each of these values of a scenario key."
)
@click.option("--seeds", type=click.IntRange(min=1), metavar="N", help="Repeat each run with N random seeds.")
@jobs_option
@scheduler_option
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="The result folder. Default: results/SCENARIO."
)
@click.option("--force", is_flag=True, help="Replace another scenario's results, or redo finished runs.")
@click.option("--pcap", is_flag=True, help="Write a capture of each link.")
@click.option("--no-plots", is_flag=True, help="Skip the plots.")
@click.option(
    "--codec",
    type=click.Choice(["fast", "scapy"]),
    default="fast",
    help="With scapy, every frame passes through the Scapy layers. That is slower, and gives the same results.",
)
def run(
    scenario: str, settings: tuple[str, ...], seed: int | None, vary: tuple[str, ...], seeds: int | None, **flags: Any
) -> int:
    """Run a scenario: a TOML file or a built-in name.

    \b
    Examples:
      sudo fabriclab run allreduce-congestion --backend mininet
      fabriclab run incast --set switch.buffer=2MB --vary cc.name=none,dcqcn
      fabriclab run websearch --seeds 20 --scheduler tcp://head:8786
    """
    if flags["scheduler"] is None:  # a user namespace has no network
        become_root_for_mininet(flags["backend"])
    from experiments.cli.display import show_failures, show_result
    from experiments.scenario.loading import load
    from experiments.scenario.overrides import parse_values

    varied = {key: parse_values(values) for key, values in assignments("--vary", vary).items()}
    loaded = load(scenario, overrides(settings, seed, flags.pop("fidelity")), vary=varied, seeds=seeds)
    labels = [
        f"run {number} of {len(loaded.runs)}: {', '.join(combination.words())}".removesuffix(": ")
        for number, (combination, _) in enumerate(loaded.runs, 1)
    ]
    result, interruption = run_with_progress(loaded, labels if loaded.is_study else [loaded.name], **flags)
    show_result(result)
    if interruption:
        click.echo(interruption, err=True)
        return 130
    return show_failures(result.failures())


def run_with_progress(
    scenario: "Scenario", labels: list[str], no_plots: bool, jobs: int | None = None, **options: Any
) -> "tuple[Result | StudyResult, str | None]":
    """Runs a scenario with the options of `runner.run`. Returns the result, and a message if it was interrupted."""
    from experiments.cli.display import ProgressDisplay
    from experiments.running import runner
    from experiments.scenario.limits import describe_if_large
    from experiments.support import installation

    installation.note_if_interpreted()
    if size := describe_if_large([plan.size for _, plan in scenario.runs]):
        click.echo(f"note: {size}", err=True)
    warnings.simplefilter("ignore", runner.FailedRunWarning)
    jobs = jobs or runner.default_jobs(scenario)
    gc.freeze()  # the modules and the scenario stay to the end, so the collector can skip them
    try:
        with ProgressDisplay(labels) as progress:
            return runner.run(scenario, plots=not no_plots, jobs=jobs, on_progress=progress.update, **options), None
    except runner.InterruptedRun as interruption:
        return interruption.result, f"interrupted: {interruption}"
