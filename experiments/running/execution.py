"""Runs one plan on a back end, and writes what it measured."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

from experiments.results import writing
from experiments.results.files import give_to_sudo_caller, staging
from experiments.running.engines import ENGINES
from experiments.running.ideal import with_ideal_times
from experiments.running.packet_experiment import PacketExperiment
from experiments.running.packet_log import PacketLog, is_small
from experiments.scenario.loading import Scenario
from experiments.scenario.plan import Plan
from experiments.scenario.registry import Registry
from fabric.backends.base import Backend

BACKENDS = Registry("back end", {"sim": Backend, "mininet": "fabric.backends.mininet:MininetBackend"})

Watcher = Callable[[float], bool]  # gets the share that is done, and says whether to go on
OnMininet = Callable[[Any], None]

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
                entry.preload()
    if options.plots:
        import_module("experiments.reporting.run_plots")


def execute(plan: Plan, folder: Path, options: Options, watcher: Watcher, on_mininet: OnMininet | None) -> None:
    started = next_report = perf_counter()
    engine = ENGINES[plan.config.fidelity]
    experiment = engine.build(plan)

    def should_go_on() -> bool:
        nonlocal next_report
        if (asked := perf_counter()) < next_report:
            return True
        done = experiment.progress()  # takes as long as there are flows
        next_report = asked + min(1.0, max(_SECONDS_BETWEEN_REPORTS, 200 * (perf_counter() - asked)))
        return watcher(done)

    wire_frames, log = None, None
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
    record = with_ideal_times(engine.record(experiment), experiment, should_go_on)
    writing.write_results(folder, replace(record, facts=facts | record.facts, frames=log.frames() if log else ()))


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
