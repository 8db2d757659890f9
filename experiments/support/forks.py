"""Shares a few pieces of work with forked processes, which inherit all that the work needs."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import TypeVar

from experiments.support.interrupts import stop_signals

T = TypeVar("T")


def call_all(works: Sequence[Callable[[], T]], jobs: int) -> list[T]:
    """Returns what each function returns. Up to `jobs` processes call them, with this one.

    A call that fails in another process is made again here, so its error reaches the caller like any other.
    """
    done: dict[int, T] = {}
    # Only on Linux is a fork safe, and a worker of a `multiprocessing.Pool` may have no children.
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if may_fork and (helpers := min(jobs, len(works)) - 1) > 0:
        done = _share(works, helpers)
    return [done[number] if number in done else work() for number, work in enumerate(works)]


def _share(works: Sequence[Callable[[], T]], helpers: int) -> dict[int, T]:
    context = multiprocessing.get_context("fork")
    # Each process takes the next number from this pipe, a byte at a time, until it is empty.
    read_end, write_end = os.pipe()
    os.write(write_end, bytes(range(min(len(works), 256))))
    os.close(write_end)

    def work_until_done() -> dict[int, T]:
        return {number: works[number]() for (number,) in iter(lambda: os.read(read_end, 1), b"")}

    def help_out(ours: Connection, theirs: Connection) -> None:
        with suppress(BaseException):
            ours.close()
            for number in stop_signals():
                signal.signal(number, _stop)
            theirs.send(work_until_done())

    with ExitStack() as stack:
        stack.callback(os.close, read_end)
        pipes = []
        for _ in range(helpers):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=help_out, args=(ours, theirs))
            process.start()
            stack.callback(process.join)
            stack.callback(process.terminate)
            theirs.close()
            pipes.append(stack.enter_context(ours))
        done = work_until_done()
        for pipe in pipes:
            with suppress(EOFError, OSError):
                done |= pipe.recv()
    return done


def _stop(*signal_and_frame: object) -> None:
    """Unwinds the stack, so that no half-written file stays. A second signal must not cut that short."""
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    raise SystemExit
