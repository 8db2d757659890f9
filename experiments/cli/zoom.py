"""`fabriclab zoom`."""

import json
from pathlib import Path
from typing import Any

import click

from experiments.cli.options import FOLDER, overrides, set_option
from experiments.cli.run import run_with_progress
from experiments.support.errors import InputError


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option("--at", metavar="TIME", help="The moment to start from. Default: the most congested one.")
@click.option(
    "--for", "window", metavar="TIME", help="How long to run. Default: 1ms, or less if the transfers end sooner."
)
@set_option
@click.option(
    "--packets",
    type=click.IntRange(min=1),
    default=2_000_000,
    show_default=True,
    help="The most data packets to simulate.",
)
@click.option("--out", type=FOLDER, help="The result folder. Default: results/DIR-zoom.")
@click.option("--force", is_flag=True, help="Replace another scenario's results.")
@click.option("--no-plots", is_flag=True, help="Skip the plots.")
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON.")
def zoom(folder: Path, at: str | None, window: str | None, packets: int, as_json: bool, **flags: Any) -> int:
    """Run one moment of a flow-model result as packets.

    The packets take the same paths. The result shows their queues, marks and pauses, and how much of the flow model's
    throughput they reach.

    \b
    Examples:
      fabriclab run permutation --fidelity flow && fabriclab zoom results/permutation
      fabriclab zoom results/permutation --at 100us --for 200us --set cc.name=hpcc
    """
    from experiments.cli.display import ProgressDisplay, show_failures, show_result
    from experiments.results.files import write_result
    from experiments.results.reading import Result
    from experiments.tools.zoom.zooming import prepare

    if (out := flags["out"]) is not None and folder.resolve().is_relative_to(out.resolve()):
        relation = "is" if out.resolve() == folder.resolve() else "holds"
        raise InputError(f"--out {out}: that {relation} the run to zoom into; choose another folder")
    times, changes = (_time("--at", at, 0), _time("--for", window, 1)), overrides(flags.pop("settings"))
    with ProgressDisplay(["the flow model, up to that moment"]) as progress:
        prepared = prepare(folder, *times, packets, changes, lambda done: progress.update(0, min(done, 0.999)))
    result, interruption = run_with_progress(prepared.scenario, ["packets"], **flags)
    assert isinstance(result, Result)
    figures = prepared.compared_with(result)
    write_result(result.folder / "zoom.json", json.dumps(figures, indent=2) + "\n")
    if as_json:
        click.echo(json.dumps(figures, indent=2))
    else:
        click.echo("\n".join(_sentences(figures)) + "\n")
        show_result(result)
    if interruption:
        click.echo(interruption, err=True)
        return 130
    return show_failures(result.failures())


def _time(option: str, text: str | None, least: int) -> int | None:
    from protocols.units import TIME

    try:
        time = None if text is None else 0 if text == "0" else TIME.parse(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
    if time is not None and time < least:
        raise InputError(f"{option}: must be longer than zero")
    return time


def _sentences(figures: dict[str, Any]) -> list[str]:
    from experiments.analysis.explain.wording import counted, duration

    transfers, link = counted(figures["transfers"], "transfer"), " → ".join(figures["worst_link"])
    sentences = [
        f"From {duration(figures['at_ns'])} on, {transfers} ran as packets for {duration(figures['window_ns'])}. "
        f"The worst link was {link}."
    ]
    if figures["left_out"]:
        sentences.append(
            f"Those are the nearest to that link, within a budget of {figures['packet_budget']:,} packets. "
            f"Another {figures['left_out']:,} were left out."
        )
    if figures["in_switches"]:
        sentences.append(f"In-switch reduction was left out, with {counted(figures['in_switches'], 'transfer')}.")
    if figures["throughput_ratio"] is not None:
        sentences.append(
            f"The packets delivered {figures['throughput_ratio']:.0%} of what the flow model had promised. "
            f"The slowest sender got {figures['slowest_sender_ratio']:.0%} of its share through."
        )
    elif figures["status"] == "complete":
        sentences.append("The window is too short for any packet to arrive; give a longer --for.")
    return sentences
