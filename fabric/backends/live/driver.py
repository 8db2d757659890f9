"""Runs the model on a thread of its own, with the virtual clock following the wall clock.

Only that thread touches the model. Others hand it functions through `call`.
"""

import errno
import os
import select
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from time import monotonic, thread_time
from typing import Any, Self, TypeVar

from fabric.backends.live.backend import LiveBackend
from fabric.backends.live.pace import Pace
from fabric.engine.clock import Failure
from fabric.engine.event_queue import Timer

T = TypeVar("T")

_EVENTS_PER_BATCH = 500
_MAX_SLEEP = 0.1
_FLUSH_INTERVAL = 0.5


class Driver:
    def __init__(
        self,
        backend: LiveBackend,
        pace: Pace,
        on_failure: Callable[[Failure], None],
        on_crash: Callable[[BaseException], None],
        on_overdue: Callable[[Thread], None],
    ) -> None:
        self.backend = backend
        self.pace = pace
        self.on_failure = on_failure  # a flow that gave up, or the like; the clock goes on
        self.on_crash = on_crash  # the clock stops for good
        self.on_overdue = on_overdue  # its thread has not ended a second after it was told to
        self.clock = backend.network.clock
        self.crashed = False
        self.cpu_seconds = 0.0
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._horizon = Timer(self.clock.globals, self.clock.stop)
        self._closing = False
        self._flushed_at = 0.0

    @property
    def has_ended(self) -> bool:
        return self.crashed or self._closing

    def __enter__(self) -> Self:
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._poller = select.epoll()
        self._inputs = dict(self.backend.inputs)
        for descriptor in (self._wakeup, *self._inputs):
            self._poller.register(descriptor, select.EPOLLIN)
        self._thread = Thread(target=self._run, name="fabric", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        os.eventfd_write(self._wakeup, 1)
        self._thread.join(1)
        while self._thread.is_alive():
            self.on_overdue(self._thread)
            self._thread.join(1)
        self._poller.close()
        os.close(self._wakeup)

    def call(self, action: Callable[[], T]) -> T:
        """Runs `action` between two windows of the clock, and returns its result or raises its error."""
        if self._closing:
            return action()
        result: Future[T] = Future()
        self._calls.put((action, result))
        os.eventfd_write(self._wakeup, 1)
        return result.result()

    def _run(self) -> None:
        self.pace.restart(self.clock.now, monotonic())
        while not self._closing:
            ready = self._poller.poll(self._poll_timeout())
            if not self.crashed:
                try:
                    self._advance()
                    self._take_frames(ready)
                except (Exception, SystemExit) as error:
                    self._crash(error)
            self._serve_calls()
        self._serve_calls()
        self._horizon.cancel()
        self.cpu_seconds = thread_time()

    def _poll_timeout(self) -> float:
        next_event = min(self.clock.next_node_event(), self.clock.globals.next_time)
        return _MAX_SLEEP if self.crashed else min(_MAX_SLEEP, self.pace.seconds_until(next_event, monotonic()))

    def _advance(self) -> None:
        clock = self.clock
        target = self.pace.target(monotonic())
        if target > clock.now:
            self._horizon.schedule(target)
            clock.stopped = False
            clock.run(_EVENTS_PER_BATCH)
            self._horizon.cancel()
        if (failure := clock.failure) is not None:
            clock.failure = None
            self.on_failure(failure)
        self.pace.note_progress(clock.now, monotonic(), caught_up=clock.now >= target)
        if monotonic() > self._flushed_at + _FLUSH_INTERVAL:
            self._flushed_at = monotonic()
            self.backend.between_windows()

    def _take_frames(self, ready: list[tuple[int, int]]) -> None:
        for descriptor, _ in ready:
            if descriptor != self._wakeup:
                try:
                    self._inputs[descriptor](self.clock.now)
                except OSError as error:
                    if error.errno != errno.EBADFD:  # the user has deleted that tap
                        raise
                    self._poller.unregister(descriptor)
                    del self._inputs[descriptor]

    def _crash(self, error: BaseException) -> None:
        self.crashed = True
        self.pace.stop_at(self.clock.now)
        for descriptor in self._inputs:
            self._poller.unregister(descriptor)
        self.on_crash(error)

    def _serve_calls(self) -> None:
        try:
            os.eventfd_read(self._wakeup)
        except BlockingIOError:
            return
        while not self._calls.empty():
            action, result = self._calls.get()
            try:
                result.set_result(action())
            except (Exception, SystemExit) as error:
                result.set_exception(error)
