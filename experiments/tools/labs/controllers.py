"""Scores a student's controller for lab 5: it runs in isolation, and its decisions are scored in this process."""

import errno
import random
import shutil
import sys
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path, PosixPath

import msgspec

from experiments.running.packet_experiment import PacketExperiment
from experiments.scenario.built_in.lab05_scoreboard import Entry, judge
from experiments.scenario.inputs import InputFiles
from experiments.scenario.kinds import CONTROLLERS
from experiments.scenario.plan import Plan
from experiments.scenario.registry import Choice
from experiments.support.errors import InputError
from experiments.support.user_code import describe, run_file
from experiments.tools.labs.catalogue import STARTER
from experiments.tools.labs.decisions import Recording, recording_plan, replaying_plan
from experiments.tools.labs.isolation import MEMORY_BYTES, NoResultError, call_isolated
from experiments.tools.labs.runs import Runs, run_plan
from protocols.cc import Controller
from protocols.units import MS, TIME

TIME_LIMIT = 50 * MS  # of virtual time; the flows need about 7 ms at the full rate

# The isolated process can read no file, so what a controller may import is imported beforehand.
MODULES = (
    "__future__", "abc", "array", "bisect", "cmath", "collections", "collections.abc", "copy", "csv", "dataclasses",
    "datetime", "decimal", "enum", "fractions", "functools", "heapq", "itertools", "json", "logging", "math", "numbers",
    "operator", "os", "pathlib", "pprint", "queue", "random", "re", "statistics", "string", "sys", "time", "traceback",
    "typing", "unicodedata", "warnings",
    "numpy", "numpy.fft", "numpy.linalg", "numpy.ma", "numpy.polynomial", "numpy.random", "numpy.typing",
    "protocols.cc", "protocols.units",
)  # fmt: skip

_NOT_REPEATED = (
    "its decisions gave another run when they were repeated; a controller may set only its rate, window and timers"
)


class ControllerError(Exception):
    """A controller has no score, for the reason given."""


class _Source(PosixPath):
    """A file whose content is in memory."""

    content: bytes

    def read_bytes(self) -> bytes:
        return self.content


class _OneFile(InputFiles):
    def __init__(self, source: _Source) -> None:
        super().__init__(Path())
        self.source = source

    def find(self, key: str, name: str) -> Path:
        return self.source


class _NoImports:
    @staticmethod
    def find_spec(name: str, *more: object) -> None:
        raise ModuleNotFoundError(
            f"a graded controller cannot import {name}; lab 5's handout says what it can", name=name
        )


class ControllerScorer:
    def __init__(self, runs: Runs, seconds: float) -> None:
        plan = runs.plan(f"{STARTER}:Mine")
        self.plan = replace(plan, choices=[], config=plan.config.model_copy(update={"time_limit": TIME_LIMIT}))
        self.folder = runs.folder / "replay"
        self.seconds = seconds
        for name in MODULES:
            import_module(name)
        for name in CONTROLLERS:
            CONTROLLERS[name]  # imports it
        # One run of our own starter imports whatever the simulator imports late.
        _record(self.plan, _source(STARTER, (runs.folder / STARTER).read_text(encoding="utf-8")))

    def score(self, name: str, text: str) -> Entry:
        """Raises ControllerError, or TimeoutError if the controller takes too long."""
        try:
            output = call_isolated(partial(_work, self.plan, _source(name, text)), self.seconds)
            answer: Recording | str = msgspec.msgpack.decode(output, type=Recording | str)
        except NoResultError as error:
            raise ControllerError(str(error)) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise ControllerError("its process handed over something other than a controller's decisions") from None
        if isinstance(answer, str):
            raise ControllerError(answer)
        return self._replay(answer)

    def _replay(self, recording: Recording) -> Entry:
        plan, calls = replaying_plan(self.plan, recording)
        shutil.rmtree(self.folder, ignore_errors=True)
        try:
            result = run_plan(plan, self.folder)
        except (ValueError, OverflowError):  # a rate or a timer that no controller could have set
            raise ControllerError(_NOT_REPEATED) from None
        if calls != {host: sender.calls for host, sender in recording.senders.items()}:
            raise ControllerError(_NOT_REPEATED)
        if not result.ran_to_its_end:
            cause = result.summary["cause"].removesuffix("; raise time_limit if it needs longer")
            raise ControllerError(f"its flows must end within {TIME.format(TIME_LIMIT)}, and the run failed: {cause}")
        try:
            return judge(result)
        except InputError as error:
            raise ControllerError(str(error)) from None


def _source(name: str, text: str) -> _Source:
    source = _Source(name)
    source.content = text.encode()
    return source


def _work(plan: Plan, source: _Source) -> bytes:
    """Runs in the isolated process. Returns the recording, or else a message that says what went wrong."""
    sys.meta_path[:] = [_NoImports]
    random.seed(0)  # so that grading a controller twice gives one score
    sys.modules["numpy.random"].seed(0)
    try:
        return msgspec.msgpack.encode(_record(plan, source))
    except BaseException as error:
        message = str(error).removeprefix("cc.name: ") if isinstance(error, InputError) else describe(error, [source])
    if "MemoryError" in message:
        message = f"{message.rstrip(': ')}; a graded controller has {MEMORY_BYTES // 2**30} GiB of memory"
    elif f"[Errno {errno.EMFILE}]" in message:
        message = f"{message.partition('[Errno')[0]}a graded controller cannot open files or sockets"
    return msgspec.msgpack.encode(message.encode(errors="replace").decode())


def _record(plan: Plan, source: _Source) -> Recording:
    plan, recording = recording_plan(plan, partial(_load, source, _class_name(source)))
    PacketExperiment(plan).run()
    return recording


def _class_name(source: _Source) -> str:
    """Returns `Mine` as in the starter, or else the one controller that no other in the file builds on."""
    names = run_file("cc.name", source)
    classes = {name: each for name, each in names.items() if isinstance(each, type) and issubclass(each, Controller)}
    own = {each: name for name, each in classes.items() if each.__module__ == names["__name__"]}
    last = [name for each, name in own.items() if not any(each in other.__mro__[1:] for other in own)]
    if "Mine" not in names and len(last) != 1:
        found = f"the controllers {', '.join(last)}" if last else "no subclass of Controller"
        raise InputError(f"{source} has {found}; call the one to be graded Mine")
    return "Mine" if "Mine" in names else last[0]


def _load(source: _Source, name: str) -> Choice:
    choice = CONTROLLERS.choose("cc.name", f"submission.py:{name}", {}, _OneFile(source))
    if choice.cls.transport != Controller.transport:
        raise InputError(
            f"{source}: {name} is a controller for the transport {choice.cls.transport}, and not for RoCEv2"
        )
    return choice
