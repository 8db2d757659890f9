"""Brings a live fabric up, and writes its result folder when it is closed."""

import os
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from experiments.reporting.report import write_report
from experiments.results import writing
from experiments.results.files import file_name, give_to_sudo_caller, list_in_manifest, make_folder, write_csv
from experiments.results.reading import Result
from experiments.running import folders
from experiments.running.ideal import with_ideal_times
from experiments.running.packet_recording import record_of
from experiments.running.runner import check_frames_can_be_built
from experiments.scenario.loading import Scenario, load
from experiments.support.errors import FabriclabWarning, InputError, NoTrafficWarning, suggest
from fabric.backends.base import MissingRequirementError
from fabric.backends.mininet import MininetBackend
from protocols.units import SECOND

if TYPE_CHECKING:
    from experiments.running.live.session import Session


@contextmanager
def open_live(
    scenario: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    slowdown: float | None = None,
    paused: bool = False,
    guests: Collection[str] = (),
    pcap: bool = False,
    plots: bool = True,
    force: bool = False,
    quiet: bool = False,
) -> Iterator["Session"]:
    """Runs a fabric on Mininet, on the wall clock, for the length of a `with` block.

    `scenario` is what `load` takes or returns, or a Mininet `Topo`. Unless `quiet`, a note gives the slow-down.
    """
    scenario = _one_run(_loaded(scenario))
    plan = scenario.runs[0][1]
    check_has_frames(scenario)
    check_frames_can_be_built(scenario, "mininet", "fast", pcap)
    check_machine(len(plan.layout.ends))
    # These need Linux and Mininet.
    from experiments.running.live.experiment import LiveExperiment, check_guests_stay_out
    from experiments.running.live.session import Session, checked_slowdown
    from fabric.backends.live.backend import LiveBackend
    from fabric.backends.live.default_slowdown import default_slowdown

    for host in guests:
        if host not in plan.layout.hosts:
            raise InputError(f"a guest needs a host, and there is no {host!r}; {suggest(host, plan.layout.hosts)}")
    for entry in plan.config.traffic:
        check_guests_stay_out(entry, guests)
    started = perf_counter()
    experiment = LiveExperiment(plan, guests)
    slowdown = default_slowdown(experiment.network) if slowdown is None else checked_slowdown(slowdown)
    with folders.claim(scenario, _new_folder(scenario) if out is None else Path(out), force) as claim:
        folder = claim.folder
        if pcap:
            make_folder(folder / "pcap")
        session = None
        try:
            with (
                _our_python_first(),
                LiveBackend(experiment.network, folder / "pcap" if pcap else None, guests) as backend,
            ):
                _list_captures(backend)
                session = Session(experiment, backend, slowdown, folder)
                if slowdown > 1 and not quiet:
                    print(f"note: the fabric runs at {session.describe_slowdown()}", file=sys.stderr)
                if paused:
                    session.pace.stop_at(0)
                with session.driver:
                    yield session
        finally:
            if session is not None:
                _write(session, scenario.name, perf_counter() - started, plots)


def _loaded(source: Any) -> Scenario:
    if isinstance(source, Scenario):
        return source
    if not isinstance(source, str | os.PathLike | Mapping):
        source = {"topology": source}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NoTrafficWarning)  # the hosts' programs may be all the traffic
        return load(source)


def _one_run(scenario: Scenario) -> Scenario:
    if not scenario.is_study:
        return scenario
    combination, plan = scenario.runs[0]
    which = ", ".join(combination.words())
    warnings.warn(f"{scenario.name} is a study; this is its first run: {which}", FabriclabWarning, stacklevel=4)
    return replace(scenario, runs=scenario.runs[:1], is_study=False, document=plan.document(), files=plan.files)


def check_has_frames(scenario: Scenario) -> None:
    if scenario.runs[0][1].config.fidelity == "flow":
        raise InputError(
            f'{scenario.name}: a live fabric needs frames, and the flow model has none; set fidelity = "packet"'
        )


def check_machine(nodes: int) -> None:
    try:
        MininetBackend.check_requirements(nodes, alternative="")
        from fabric.backends.live.taps import check_taps_are_allowed

        check_taps_are_allowed()
    except MissingRequirementError as error:
        raise InputError(str(error)) from None


def _new_folder(scenario: Scenario) -> Path:
    """Returns an unused folder. A session cannot be run again, so it never replaces another's results."""
    name = f"{file_name(scenario.name)}-live"
    numbered = (folders.DEFAULT_PARENT / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in numbered if not folder.exists())


@contextmanager
def _our_python_first() -> Iterator[None]:
    """Makes `python` in the nodes' shells the one that has Scapy and our layers."""
    path = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{path}"
    try:
        yield
    finally:
        os.environ["PATH"] = path


def _list_captures(backend: MininetBackend) -> None:
    for capture in backend.captures:
        list_in_manifest(capture.path)
        give_to_sudo_caller(capture.path)


def _write(session: "Session", title: str, wall_seconds: float, plots: bool) -> None:
    experiment, pace, folder = session.experiment, session.pace, session.folder
    pace.end_interval()
    experiment.conclude(session.driver.cpu_seconds)
    plan, virtual_seconds = experiment.plan, experiment.end_time / SECOND
    if pace.behind_seconds:
        plan.warnings.append(
            f"the clock lost {pace.behind_seconds:.1f} s against the wall clock; its slow-down was up to "
            f"{pace.worst_slowdown:,.0f} in place of {pace.slowdown:,.0f}"
        )
    folders.save_scenario(folder, plan.document(), plan.files.copies)  # with the traffic that was started since
    _list_captures(session.backend)
    rows: list[tuple[object, ...]] = []
    for node in session.network.layout.ends:
        own, ports = session.counter_tables(node)
        rows += [
            (node, port, *each) for port, counters in [(None, own), *enumerate(ports)] for each in counters.items()
        ]
    write_csv(folder / "counters.csv", ("node", "port", "counter", "value"), rows)
    live = {
        "slowdown": pace.slowdown,
        "mean_slowdown": round(pace.running_seconds / virtual_seconds, 1) if virtual_seconds else None,
        "worst_slowdown": round(pace.worst_slowdown, 1) or None,
        "behind_s": round(pace.behind_seconds, 3),
    }
    facts = {
        "backend": "mininet",
        "codec": "fast",
        "sudo": "SUDO_UID" in os.environ,
        "wire_frames": session.backend.wire_frames,
    }
    record = with_ideal_times(record_of(experiment), experiment, lambda: True)
    writing.write_results(
        folder, replace(record, facts=facts | {"wall_s": round(wall_seconds, 6), "live": live} | record.facts)
    )
    session.result = Result(folder)
    write_report(session.result, title, plots)
