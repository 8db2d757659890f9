"""`fabriclab system-wide`."""

import os
import sys
from pathlib import Path

import click

from experiments.cli.options import FOLDER
from experiments.support.errors import InputError


@click.command("system-wide")
@click.option("--undo", is_flag=True, help="Remove what this command wrote.")
@click.option("--prefix", type=FOLDER, default="/usr/local", show_default=True, help="Where bin/ and lib/ are.")
def system_wide(undo: bool, prefix: Path) -> None:
    """Make `sudo fabriclab` and `sudo python3` work in any folder.

    It writes bin/fabriclab, bin/python3 and lib/fabriclab under the prefix, and does not change the system's Python.

    \b
    Examples:
      sudo ./fabriclab system-wide
      sudo fabriclab system-wide --undo
    """
    if sys.platform != "linux":
        raise InputError("system-wide is for Mininet, which needs Linux. Use the Vagrant machine.")
    from experiments.tools import system_wide
    from fabric.backends.privileges import sudo_line

    if prefix.exists() and not os.access(prefix, os.W_OK):
        raise InputError(f"only root can write to {prefix}. Run `{sudo_line()}`.")
    paths = system_wide.undo(prefix) if undo else system_wide.install(prefix)
    for path in paths:
        click.echo(f"{'removed' if undo else 'wrote'}: {path}")
    if not paths:
        click.echo(f"{prefix} has nothing that this command wrote.")
    elif undo:
        click.echo("In a shell that is already open, run `hash -r` so that it forgets these commands.")
    else:
        click.echo("`sudo fabriclab` and `sudo python3 SCRIPT` now work from any folder.")
        click.echo("To undo this, run: sudo fabriclab system-wide --undo")
        if version := system_wide.other_version():
            click.echo(
                f"warning: `python3` is no longer the system's Python {version}, and lacks the packages that were "
                "installed for that one. Run scripts that need them with /usr/bin/python3.",
                err=True,
            )
