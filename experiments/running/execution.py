"""Runs one plan on a back end, and writes what it measured."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

from experiments.results import writing
from experiments.results.files import give_to_sudo_caller, staging
from experiments.results.record import RunRecord
from experiments.running.engines import ENGINES
from experiments.running.ideal import with_bounds, with_measured_times
from experiments.running.packet_experiment import PacketExperiment
from experiments.running.packet_log import PacketLog, is_small
from experiments.scenario.loading import Scenario
from experiments.scenario.plan import Plan
from experiments.scenario.registry import Registry
from experiments.support.interrupts import Abandoned, abandonable
from fabric.backends.base import Backend

BACKENDS = Registry("back end", {"sim": Backend, "mininet": "fabric.backends.mininet:MininetBackend"})

Watcher = Callable[[float], bool]  # gets the share that is done, and says whether to go on
OnMininet = Callable[[Any], None]

IDEALS_INTERRUPTED = "ideals_interrupted"  # in run.json, if Ctrl-C came between the run's end and its ideal times

_SECONDS_BETWEEN_REPORTS = 0.1


@dataclass(frozen=True)
class Options:
    backend: str
    codec: str
    pcap: bool
    plots: bool


def preload(scenario: Scenario, options: Options) -> None:
    """Imports the libraries that the runs will need, so that forked processes need not each import them."""
    for _, plan in scenario.runs:
        for entry in plan.config.traffic:
            if entry.enabled:
                entry.preload(plan.config)
    if options.plots:
        import_module("experiments.reporting.plots")


def execute(plan: Plan, folder: Path, options: Options, watcher: Watcher, on_mininet: OnMininet | None) -> None:
    """Raises `Abandoned`, and writes nothing, if Ctrl-C ends a long set-up."""
    record, ideal_plans = _simulate(plan, folder, options, _Polling(watcher), on_mininet)
    if ideal_plans:
        try:
            record = abandonable(partial(with_measured_times, record, ideal_plans, _Polling(watcher).should_go_on))
        except Abandoned:
            record = _without_ideals(record)
    writing.write_results(folder, record)


class _Polling:
    """Asks the watcher ten times a second, with a progress that is worked out as often as that is cheap."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher
        self._done = 0.0
        self._next_question = self._next_progress = perf_counter()

    def should_go_on(self, progress: Callable[[], float] = lambda: 1.0) -> bool:
        if (now := perf_counter()) < self._next_question:
            return True
        if now >= self._next_progress:
            self._done = progress()  # takes as long as there are flows
            self._next_progress = now + min(1.0, 200 * (perf_counter() - now))
        self._next_question = now + _SECONDS_BETWEEN_REPORTS
        return self.watcher(self._done)


def _simulate(
    plan: Plan, folder: Path, options: Options, polling: _Polling, on_mininet: OnMininet | None
) -> tuple[RunRecord, dict[str, Plan]]:
    """Returns the run's record, and the plans that would measure its ideal times."""
    started, engine = perf_counter(), ENGINES[plan.config.fidelity]
    try:
        experiment = abandonable(partial(engine.build, plan))
    except Abandoned as error:
        where = f" at {place}" if (place := plan.place_in_plugin(error)) else ""
        raise Abandoned(f"the run was still being set up{where}, so it has no results") from None
    should_go_on, wire_frames, log = partial(polling.should_go_on, experiment.progress), None, None
    if isinstance(experiment, PacketExperiment):
        wire_frames, log = _run_packets(experiment, folder, options, should_go_on, on_mininet)
    else:
        experiment.run(None, should_go_on)
    facts = {
        "backend": options.backend,
        "codec": options.codec,
        "sudo": "SUDO_UID" in os.environ,
        "wire_frames": wire_frames,
        "wall_s": round(perf_counter() - started, 6),
    }
    record = engine.record(experiment)
    record = replace(record, facts=facts | record.facts, frames=log.frames() if log else ())
    try:
        return abandonable(partial(with_bounds, record, experiment))
    except Abandoned:
        return _without_ideals(record), {}


def _without_ideals(record: RunRecord) -> RunRecord:
    return replace(record, facts=record.facts | {IDEALS_INTERRUPTED: True})


def _run_packets(
    experiment: PacketExperiment,
    folder: Path,
    options: Options,
    should_go_on: Callable[[], bool],
    on_mininet: OnMininet | None,
) -> tuple[int, PacketLog | None]:
    """Runs an experiment on its back end. Returns the frames that crossed a real wire, and a small run's log."""
    with (
        staging(folder / "pcap") if options.pcap else nullcontext() as pcap_folder,
        BACKENDS[options.backend](experiment.network, options.codec, pcap_folder) as backend,
    ):
        for capture in backend.captures:
            give_to_sudo_caller(capture.path)
        if on_mininet is not None:
            on_mininet(backend.net)
        # Tapped wires are slower, so a run that asks for neither pictures nor captures has none.
        log = PacketLog(experiment.network) if (options.plots or options.pcap) and is_small(experiment.plan) else None
        experiment.run(backend, should_go_on)
    return int(backend.wire_frames), log
