"""`fabriclab rdma`."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from experiments.cli.options import EXISTING_FILE, FOLDER, complete_scenario, overrides, set_option
from experiments.cli.shell import Terminated, ending_on_signals
from experiments.support.errors import InputError, NoTrafficWarning
from experiments.support.interrupts import Interrupts


@click.command()
@click.argument("scenario", required=False, shell_complete=complete_scenario)
@click.option(
    "--only",
    type=click.Choice(["guests", "nic"]),
    help="Run only the trials between two guests, or those between the modelled NIC and a guest.",
)
@click.option(
    "--loss",
    type=click.FloatRange(0, 0.2),
    default=0.02,
    show_default=True,
    help="The share of frames that the modelled NIC's link loses.",
)
@click.option(
    "--slowdown", type=float, default=2000, show_default=True, metavar="N", help="Real seconds for each virtual second."
)
@click.option("--kernel", type=EXISTING_FILE, help="Boot the guests from this Debian kernel package.")
@set_option
@click.option("--out", type=FOLDER, help="The result folder. Default: results/SCENARIO-live.")
@click.option("--force", is_flag=True, help="Replace other results in that folder.")
@click.option("--pcap", is_flag=True, help="Write a capture of each link.")
@click.option("--no-plots", is_flag=True, help="Skip the plots.")
def rdma(
    scenario: str | None, only: str | None, loss: float, kernel: Path | None, settings: tuple[str, ...], **options: Any
) -> int:
    """Run Linux Soft-RoCE in virtual machines across the fabric.

    ib_write_bw and ibv_rc_pingpong run between two guests. Then, over a lossy link, the modelled NIC talks to
    ibv_rc_pingpong, serves the READs of ib_read_bw, and reads their data back.

    \b
    It needs Debian on x86-64, with the packages
      qemu-system-x86 perftest ibverbs-utils ibverbs-providers
    It downloads and unpacks, but does not install,
      linux-image-amd64 busybox-static

    \b
    Examples:
      sudo fabriclab rdma --pcap
      sudo fabriclab rdma --only nic --loss 0.05
    """
    from experiments.cli.display import show_failures, show_files
    from experiments.running.live.opening import check_has_frames, check_machine, open_live
    from experiments.scenario.loading import load
    from experiments.tools.rdma import image, requirements, suite

    warnings.simplefilter("ignore", NoTrafficWarning)
    loaded = load(scenario or Path(suite.__file__).with_name("soft-roce.toml"), overrides(settings))
    check_has_frames(loaded)
    guests, _ = suite.choose_hosts(loaded.runs[0][1], only)
    check_machine(len(loaded.runs[0][1].layout.ends))
    if (lack := requirements.missing_guest_requirement()) is not None:
        raise InputError(lack)
    guest_image = image.prepare_image(kernel, click.echo)
    problems, plots = None, not options.pop("no_plots")
    with Interrupts() as interrupts, open_live(loaded, guests=guests, plots=plots, quiet=True, **options) as session:
        with suppress(Terminated, KeyboardInterrupt), ending_on_signals():
            if not interrupts.requested:
                problems = suite.run_trials(session, guest_image, only, loss, click.echo)
        session.experiment.cut_short = problems is None
    show_files(session.result)
    if problems is None:
        click.echo("interrupted", err=True)
        return 130
    show_failures(problems or session.result.failures())
    return 1 if session.result.failures() else 0
