"""The `fabriclab` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import signal
import sys
import warnings

import click

from experiments.cli.bench import bench
from experiments.cli.doctor import doctor
from experiments.cli.explain import explain
from experiments.cli.exporting import export
from experiments.cli.importing import import_scenario
from experiments.cli.inspect import list_scenarios, new, topo
from experiments.cli.pcap import pcap
from experiments.cli.perf import perf
from experiments.cli.rdma import rdma
from experiments.cli.report import report
from experiments.cli.run import run
from experiments.cli.shell import shell
from experiments.cli.system_wide import system_wide
from experiments.cli.tune import tune
from experiments.cli.validate import validate
from experiments.cli.zoom import zoom
from experiments.support.errors import FabriclabWarning, InputError

_SIMULATING = [run, zoom, shell, rdma, tune, perf]
_INSPECTING = [explain, report, pcap, list_scenarios, topo]
_SETTING_UP = [new, import_scenario, export, system_wide, doctor, validate, bench]


@click.group(commands=_SIMULATING + _INSPECTING + _SETTING_UP, context_settings={"help_option_names": ["-h", "--help"]})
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
