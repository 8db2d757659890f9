"""Shares a study's runs among local processes. One that dies loses only the run that it was on, and is replaced."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from time import monotonic

from experiments.results.files import WriteError, discard_partial
from experiments.running.studies.task import Outcome, Outcomes, Supervisor, Task, perform
from experiments.support.interrupts import GRACE_SECONDS, abandon_if_allowed, stop_signals

# Tells a process to abandon what has not stopped by itself. One that has no handler yet ignores this signal.
_OVERDUE: signal.Signals | None = getattr(signal, "SIGURG", None)


def run_in_processes(tasks: Iterable[Task], supervisor: Supervisor, jobs: int) -> Outcomes:
    waiting = iter(tasks)
    running: dict[Connection, tuple[Task, BaseProcess]] = {}
    told_at = None  # when the processes were told to stop
    try:
        while True:
            for task in islice(waiting, jobs - len(running)):
                pipe, process = _start(task)
                running[pipe] = task, process
            if not running:
                return
            if supervisor.should_stop() and told_at is None:
                told_at = monotonic()
                for pipe in running:
                    _send(pipe, None)
            if told_at is not None and monotonic() > told_at + GRACE_SECONDS and _OVERDUE is not None:
                for _, process in running.values():
                    if process.pid and process.is_alive():
                        os.kill(process.pid, _OVERDUE)
            ready = wait(list(running), timeout=0.1)
            for pipe in [each for each in running if each in ready]:
                task, process = running[pipe]
                message = _receive(pipe, process)
                if isinstance(message, float):
                    supervisor.on_progress(task.number, message)
                    continue
                if isinstance(message, WriteError):
                    raise message
                yield Outcome(task, message)
                # After a crash the process may be in any state, so it gets no further run.
                following = None if message else next(waiting, None)
                _send(pipe, following)
                if following is not None:
                    running[pipe] = following, process
                else:
                    process.join()
                    pipe.close()
                    del running[pipe]
    finally:
        for task, process in running.values():
            process.kill()
            process.join()
            discard_partial(task.folder / "pcap")


def _start(task: Task) -> tuple[Connection, BaseProcess]:
    # A fork inherits our imports, which take longer than a small run. It is safe only on Linux.
    context = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_work, args=(task, theirs, os.getpid()))
    with _stop_signals_blocked():
        process.start()
    theirs.close()
    return ours, process


def _send(pipe: Connection, task: Task | None) -> None:
    """Gives a process its next run, or with None tells it to stop. If it has died, the next read says so."""
    with suppress(OSError):
        pipe.send(task)


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Blocks Ctrl-C while a process spawns. It inherits the mask but no handler, and would die amid its imports."""
    if sys.platform in ("linux", "win32"):  # Linux forks, and Windows cannot block a signal
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it unblocks them
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _receive(pipe: Connection, process: BaseProcess) -> float | str | WriteError:
    """Returns a process's next message: its progress, or its final outcome."""
    try:
        message: float | str | WriteError = pipe.recv()
    except (EOFError, OSError):
        process.join()
        code = process.exitcode or 0
        hint = "; if memory ran out, lower --jobs" if code == -9 else ""
        return f"its process was killed by signal {-code}{hint}" if code < 0 else f"its process exited with {code}"
    return message


def _work(first: Task, pipe: Connection, parent: int) -> None:
    gc.freeze()  # or each collection would copy the parent's memory, page by page
    for number in stop_signals():
        signal.signal(number, lambda *_: None)  # the parent says when to stop
    if _OVERDUE is not None:
        signal.signal(_OVERDUE, abandon_if_allowed)

    def watcher(done: float) -> bool:
        if os.getppid() != parent:
            sys.exit(1)
        pipe.send(float(done))
        return not pipe.poll()

    def next_task() -> Task | None:
        while not pipe.poll(0.1):  # a fork holds the parent's end too, so the pipe would never close
            if os.getppid() != parent:
                return None
        task: Task | None = pipe.recv()
        return task

    with suppress(ConnectionError, EOFError):  # the parent was killed
        for task in chain([first], iter(next_task, None)):
            try:
                pipe.send(perform(task, watcher))
            except WriteError as error:
                pipe.send(error)
