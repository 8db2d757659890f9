"""One run of a study, in a form that another process or machine can carry out."""

import tomllib
import warnings
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from experiments.reporting.report import write_report
from experiments.results.files import WriteError
from experiments.results.reading import Result
from experiments.running.execution import OnMininet, Options, Watcher, execute
from experiments.running.garbage import free_earlier_networks
from experiments.running.reports import write_in_time
from experiments.scenario.plan import make_plan
from experiments.support.errors import FabriclabWarning, InputError
from experiments.support.installation import Launcher
from experiments.support.interrupts import Abandoned, abandonable


@dataclass(frozen=True)
class Task:
    number: int
    folder: Path  # holds its scenario.toml, and the files that names
    title: str
    options: Options
    warnings: list[str]
    originals: dict[str, str]  # the user's own file for each copy, so that errors can name it
    launcher: Launcher  # the study's, since a worker may have Fabriclab in another place
    study_size: int


@dataclass(frozen=True)
class Outcome:
    task: Task
    crash: str  # why there are no results; empty if there are, or if Ctrl-C came first


@dataclass(frozen=True)
class Supervisor:
    on_progress: Callable[[int, float], None]
    should_stop: Callable[[], bool]

    def watch(self, number: int, done: float) -> bool:
        self.on_progress(number, done)
        return not self.should_stop()


Outcomes = Generator[Outcome, None, None]
Pool = Callable[[Iterable[Task], Supervisor], Outcomes]


def perform(task: Task, watcher: Watcher, on_mininet: OnMininet | None = None) -> str:
    """Carries out a run, and returns why it crashed, or "". A WriteError stops the whole study."""
    free_earlier_networks()
    try:
        with warnings.catch_warnings(action="ignore", category=FabriclabWarning):  # given when the study was loaded
            document = tomllib.loads((task.folder / "scenario.toml").read_text(encoding="utf-8"))
            plan = abandonable(partial(make_plan, document, task.folder))
        plan = replace(plan, warnings=task.warnings, originals=task.originals)
        execute(plan, task.folder, task.options, watcher, on_mininet)
        result = Result(task.folder)
        report = partial(write_report, result, task.title, study_size=task.study_size, launcher=task.launcher)
        write_in_time(report, task.options.plots)
    except Abandoned:
        return ""
    except WriteError:
        raise
    except MemoryError:
        return "it ran out of memory"
    except InputError as error:
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def run_here(tasks: Iterable[Task], supervisor: Supervisor, on_mininet: OnMininet | None) -> Outcomes:
    for task in tasks:
        yield Outcome(task, perform(task, partial(supervisor.watch, task.number), on_mininet))
