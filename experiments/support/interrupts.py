"""Turns Ctrl-C, SIGTERM and a hang-up into a flag, so that a run stops between events and saves what it has.

What has not stopped by itself within a second is abandoned, if it is a user's plug-in or is marked as `abandonable`.
All else, such as writing results or taking Mininet down, goes on until it ends or the user insists.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from traceback import walk_stack
from types import FrameType
from typing import Any, Self, TypeVar

from experiments.support.user_code import PLUGIN_PREFIX

T = TypeVar("T")

GRACE_SECONDS = 1.0
_SECONDS_BETWEEN_TRIES = 0.1
_NOTICE = b"\nstopping, and saving what there is; Ctrl-C again stops at once\n"


class Abandoned(KeyboardInterrupt):
    """Work did not stop by itself after Ctrl-C."""


def stop_signals() -> list[signal.Signals]:
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN  # not under nohup
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])]


def notice_signals() -> None:
    """Lets a long loop in compiled code answer Ctrl-C. Python runs signal handlers whenever it enters a function."""


def abandonable(work: Callable[[], T]) -> T:
    """Does work that may be cut off at any point, in which case it raises `Abandoned`."""
    try:
        return work()
    except Exception as error:
        if is_from_interrupt(error):
            raise Abandoned from None
        raise


def abandon_if_allowed(number: int, frame: FrameType | None) -> None:
    """A signal handler that raises `Abandoned` within `abandonable` or a user's plug-in, and elsewhere does nothing."""
    if frame and any(caller.f_code is abandonable.__code__ or _is_plugin(caller) for caller, _ in walk_stack(frame)):
        raise Abandoned


def _is_plugin(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(PLUGIN_PREFIX)


class StillRunningError(Exception):
    def __str__(self) -> str:
        return "the plug-in had not returned when the session ended"


def stop_plugin_in(thread: threading.Thread) -> None:
    """Raises `StillRunningError` in another thread, if that is in a user's plug-in. Signals reach only the main one."""
    import ctypes

    frame = sys._current_frames().get(number := thread.ident or 0)
    if frame and any(_is_plugin(caller) for caller, _ in walk_stack(frame)):
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(number), ctypes.py_object(StillRunningError))


def is_from_interrupt(error: BaseException | None) -> bool:
    """Returns whether an error stands for Ctrl-C. A library that is being imported may turn that into its own error."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or is_from_interrupt(error.__context__))


class Interrupts:
    def __init__(self) -> None:
        self._signals = 0
        self._first_at = 0.0
        self._has_told = False
        self._previous: dict[int, Any] = {}

    @property
    def requested(self) -> bool:
        return self._signals > 0

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                self._previous[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        if hasattr(signal, "SIGALRM") and signal.SIGALRM in self._previous:
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in list(self._previous.items()):
            signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # sudo and `timeout` can each deliver one Ctrl-C twice, so a second one that comes at once means nothing.
        self._signals += 1
        if self._signals >= 3 or self._has_told:
            raise KeyboardInterrupt
        if self._signals == 1:
            self._first_at = monotonic()
            if hasattr(signal, "SIGALRM"):
                self._previous[signal.SIGALRM] = signal.signal(signal.SIGALRM, self._on_overdue)
                signal.setitimer(signal.ITIMER_REAL, GRACE_SECONDS, _SECONDS_BETWEEN_TRIES)
        elif monotonic() > self._first_at + GRACE_SECONDS:  # Windows has no timer signal
            self._on_overdue(number, frame)

    def _on_overdue(self, number: int, frame: FrameType | None) -> None:
        if not self._has_told:
            self._has_told = True
            with suppress(OSError):
                os.write(2, _NOTICE)  # sys.stderr may be in the middle of a write
        abandon_if_allowed(number, frame)
