"""`fabriclab shell`."""

import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from experiments.cli.options import FOLDER, complete_scenario, overrides, set_option
from experiments.support.errors import NoTrafficWarning
from experiments.support.interrupts import Interrupts


class Terminated(BaseException):
    """A signal ended the session. Ctrl-C at a terminal ends only the current command."""


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """Raises Terminated on a signal. Use it within `Interrupts`, which lets start-up and saving finish."""

    def end(number: int, frame: object) -> None:
        if number == signal.SIGINT and sys.stdin.isatty():
            raise KeyboardInterrupt
        restore()
        raise Terminated

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    numbers = [
        each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN
    ]
    previous = {number: signal.signal(number, end) for number in numbers}
    try:
        yield
    finally:
        restore()


@click.command()
@click.argument("scenario", shell_complete=complete_scenario)
@click.option(
    "--slowdown",
    type=float,
    metavar="N",
    help="Real seconds for each virtual second. Default: as few as this machine can keep up with.",
)
@click.option("--paused", is_flag=True, help="Start with the clock stopped at zero.")
@click.option(
    "--guest", "guests", multiple=True, metavar="HOST", help="Leave this host's tap devices free for a virtual machine."
)
@set_option
@click.option("--seed", type=int, help="The random seed.")
@click.option("--out", type=FOLDER, help="The result folder. Default: results/SCENARIO-live.")
@click.option("--force", is_flag=True, help="Replace other results in that folder.")
@click.option("--pcap", is_flag=True, help="Write a capture of each link.")
@click.option("--no-plots", is_flag=True, help="Skip the plots.")
def shell(scenario: str, settings: tuple[str, ...], seed: int | None, no_plots: bool, **options: Any) -> int:
    """Open Mininet's CLI on a running fabric.

    Commands come from the terminal, or else from standard input. `help` lists them.

    \b
    Examples:
      sudo fabriclab shell lab
      echo pingall | sudo fabriclab shell incast --slowdown 1000
    """
    from experiments.cli.display import show_failures, show_result
    from experiments.running.live.opening import open_live
    from experiments.scenario.loading import load

    warnings.simplefilter("ignore", NoTrafficWarning)
    loaded = load(scenario, overrides(settings, seed))
    status = 0
    with Interrupts() as interrupts, open_live(loaded, plots=not no_plots, quiet=True, **options) as session:
        from experiments.running.live.shell import Shell

        console = Shell(session)
        click.echo(console.greeting())
        try:
            with ending_on_signals():
                if interrupts.requested:
                    raise Terminated
                console.interact()
            status = 2 if console.errors and not sys.stdin.isatty() else 0
        except (Terminated, KeyboardInterrupt):
            status, session.experiment.cut_short = 130, True
    show_result(session.result)
    for traffic in session.experiment.running():
        click.echo(f'note: traffic "{traffic.name}" {traffic.unfinished()}; `wait` lets it end', err=True)
    failed = show_failures(session.result.failures())
    return status if status == 130 else failed or status
