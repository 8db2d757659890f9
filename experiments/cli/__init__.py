"""The `fabriclab` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import signal
import sys
import warnings
from pkgutil import resolve_name

import click

from experiments.support.errors import FabriclabWarning, InputError

# Each command's module and function.
_COMMANDS = {
    "bench": "bench:bench",
    "doctor": "doctor:doctor",
    "explain": "explain:explain",
    "export": "exporting:export",
    "grade": "grade:grade",
    "import": "importing:import_scenario",
    "list": "inspect:list_scenarios",
    "new": "inspect:new",
    "pcap": "pcap:pcap",
    "perf": "perf:perf",
    "rdma": "rdma:rdma",
    "report": "report:report",
    "run": "run:run",
    "shell": "shell:shell",
    "system-wide": "system_wide:system_wide",
    "topo": "inspect:topo",
    "tune": "tune:tune",
    "validate": "validate:validate",
    "zoom": "zoom:zoom",
}


class _LazyGroup(click.Group):
    """Imports only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a name that is wrong, Click looks among all the commands for one like it.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            self.add_command(resolve_name(f"{__name__}.{_COMMANDS[name]}"))
        return self.commands.get(cmd_name)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fabriclab")
def fabriclab() -> None:
    """A RoCEv2 fabric emulator and congestion-control lab.

    \b
    Start with:
      fabriclab run allreduce-congestion
    """


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    click.echo(f"warning: {message}", err=True)


def _exit_interrupted(detail: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # another Ctrl-C, while memory is freed, would print a traceback
    click.echo(f"interrupted: {detail}" if detail else "interrupted", err=True)
    sys.exit(130)


def main() -> None:
    """Runs the command. Exits with 0 if done, 1 if the run failed, 2 for bad input or set-up, 130 if interrupted."""
    # NumPy's BLAS threads would only slow the start: nothing here multiplies matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads a file of every installed package
    # A large fabric is millions of objects that all stay alive, and looking for garbage among them is slow.
    gc.set_threshold(200_000, 50, 50)
    atexit.register(gc.freeze)
    warnings.showwarning = _show_warning
    warnings.simplefilter("always", FabriclabWarning)
    try:
        sys.exit(fabriclab.main(prog_name="fabriclab", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (click.Abort, KeyboardInterrupt) as error:
        _exit_interrupted(str(error.__cause__ or error))
    except InputError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2)
    except OSError as error:
        click.echo(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}", err=True)
        sys.exit(2)
    except MemoryError:
        click.echo("error: out of memory; use a smaller fabric, or tensors = false for a large all-reduce", err=True)
        sys.exit(1)
    except Exception as error:
        from experiments.support.interrupts import is_from_interrupt

        if is_from_interrupt(error):
            _exit_interrupted("")
        raise
