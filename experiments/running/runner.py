"""Runs a scenario on a back end and writes its result folder."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from experiments.reporting.report import write_report
from experiments.results.reading import Result, StudyResult
from experiments.running import folders
from experiments.running.execution import BACKENDS, OnMininet, Options, execute, preload
from experiments.running.reports import write_in_time
from experiments.running.studies.conductor import conduct
from experiments.running.studies.task import Pool, Supervisor, run_here
from experiments.scenario.loading import Scenario
from experiments.support.errors import FabriclabWarning, InputError, suggest
from experiments.support.interrupts import Interrupts
from fabric.backends.base import CODECS, MissingRequirementError

OnProgress = Callable[[int, float], None]  # the run's number from 0, and how much of it is done

_HOW_TO_GET_FRAMES = "Add --fidelity packet, or run it without and use `fabriclab zoom` on its results"


class InterruptedRun(KeyboardInterrupt):
    def __init__(self, result: Result | StudyResult) -> None:
        runs = [result.summary] if isinstance(result, Result) else result.runs
        causes = dict.fromkeys(run["cause"] for run in runs if run["status"] == "interrupted" and run["cause"])
        which = "partial results" if any(run["status"] == "interrupted" for run in runs) else "results"
        super().__init__("; ".join([*causes, f"the {which} are in {result.folder}"]))
        self.result = result


class FailedRunWarning(FabriclabWarning):
    """A run ended with the status `failed`."""


def run(
    scenario: Scenario,
    backend: str = "sim",
    out: str | os.PathLike[str] | None = None,
    *,
    pcap: bool = False,
    plots: bool = True,
    codec: str = "fast",
    force: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    on_mininet: OnMininet | None = None,
    on_progress: OnProgress | None = None,
) -> Result | StudyResult:
    """Runs a scenario from `load`. A run that fails warns, and has the status `failed`.

    A study's runs go to `jobs` local processes, or to the Dask cluster at the address `scheduler`.
    The plots are drawn by `jobs` processes too.
    `on_mininet` gets the Mininet object of each run, when it is up and before the first frame.
    """
    _check_arguments(scenario, backend, codec, on_mininet)
    _check_workers(scenario, jobs, scheduler, on_mininet)
    check_frames_can_be_built(scenario, backend, codec, pcap)
    if scheduler is None:
        _check_backend(scenario, backend)
    options = Options(backend, codec, pcap, plots)
    with (
        _pool(scenario, options, jobs, scheduler, on_mininet) as pool,
        Interrupts() as interrupts,
        # Whoever passes on_mininet may change the runs, so none of them can stand for another.
        folders.claim(
            scenario, None if out is None else Path(out), force, "" if on_mininet else repr(options)
        ) as claim,
    ):
        folder = claim.folder
        supervisor = Supervisor(on_progress or (lambda *_: None), lambda: interrupts.requested)
        if scenario.is_study:
            result: Result | StudyResult = conduct(scenario, claim, options, pool, supervisor)
        else:
            supervisor.on_progress(0, 0.0)
            execute(scenario.runs[0][1], folder, options, partial(supervisor.watch, 0), on_mininet)
            result = Result(folder)
        # Dask's client has threads, and a fork is not safe beside those.
        write_in_time(partial(write_report, result, scenario.name, jobs=1 if scheduler else jobs), plots)
    if interrupts.requested:
        raise InterruptedRun(result)
    for failure in result.failures():
        warnings.warn(failure, FailedRunWarning, stacklevel=2)
    return result


def default_jobs(scenario: Scenario) -> int:
    """Returns the number of cores, or of runs that fit `limits.memory` together if that is less."""
    plans = [plan for _, plan in scenario.runs]
    fitting = (each.config.limits.memory // each.size.memory for each in plans)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, *map(int, fitting)))


def _check_arguments(scenario: Scenario, backend: str, codec: str, on_mininet: object) -> None:
    if not isinstance(scenario, Scenario):
        raise InputError(f"run needs what `load` returns, as in run(load({scenario!r}))")
    if backend not in BACKENDS:
        raise InputError(f"unknown back end {backend!r}; {suggest(backend, BACKENDS)}")
    if codec not in CODECS:
        raise InputError(f"unknown codec {codec!r}; {suggest(codec, CODECS)}")
    if on_mininet is not None and backend != "mininet":
        raise InputError('on_mininet needs backend="mininet"')


def _check_workers(scenario: Scenario, jobs: int, scheduler: str | None, on_mininet: object) -> None:
    if type(jobs) is not int or jobs < 1:
        raise InputError(f"jobs must be a whole number from 1, not {jobs!r}")
    if on_mininet is not None and (jobs > 1 or scheduler is not None):
        raise InputError("on_mininet runs in this process, so it cannot go with jobs or a scheduler")
    if scheduler is not None and not scenario.is_study:
        raise InputError("--scheduler takes a study; add --seeds 1 to send it a single run")


def check_frames_can_be_built(scenario: Scenario, backend: str, codec: str, pcap: bool) -> None:
    needs = "Mininet" if backend == "mininet" else "--pcap" if pcap else "--codec scapy" if codec == "scapy" else ""
    for _, plan in scenario.runs if needs else ():
        if plan.config.fidelity == "flow":
            raise InputError(
                f"{scenario.name}: {needs} needs frames, and the flow model has none. {_HOW_TO_GET_FRAMES}"
            )
        if not plan.settings.layer.is_ethernet:
            raise InputError(
                f"{scenario.name}: {needs} needs Ethernet frames, and InfiniBand's packets and credits are none. "
                "Run it on plain sim, or set link.layer=rocev2"
            )
        if reasons := plan.config.wire.unlike_real_frames():
            raise InputError(
                f"{scenario.name}: {needs} needs real frames, which cannot have {', '.join(reasons)}. "
                "Run it on plain sim, or remove the [wire] table"
            )


def _check_backend(scenario: Scenario, backend: str) -> None:
    try:
        BACKENDS[backend].check_requirements(max(len(plan.layout.ends) for _, plan in scenario.runs))
    except MissingRequirementError as error:
        raise InputError(str(error)) from None


@contextmanager
def _pool(
    scenario: Scenario, options: Options, jobs: int, scheduler: str | None, on_mininet: OnMininet | None
) -> Iterator[Pool]:
    if scheduler is not None:
        from experiments.running.studies.cluster import connect

        with connect(scheduler) as pool:
            yield pool
    elif min(jobs, len(scenario.runs)) > 1:
        from experiments.running.studies.processes import run_in_processes

        preload(scenario, options)
        yield partial(run_in_processes, jobs=jobs)
    else:
        yield partial(run_here, on_mininet=on_mininet)
