"""Calls a function that runs a student's code in a process of its own, which can compute and do little else.

The process is a fork, so it has every module that was imported before. It needs no other file, and is allowed none.
That is why it can run as `nobody` even where Python lies in a home folder that only its owner can read.
"""

import ctypes
import math
import os
import resource
import select
import signal
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from experiments.support.errors import InputError

MEMORY_BYTES = 2**30  # beyond what the process has when it starts
MAX_RESULT_BYTES = 32 * 2**20
NOBODY = 65534

_PIPE = 3
_READY = b"+"
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}  # how many each version knows; later ones have 16 or more
_LANDLOCK_WITH_SIGNALS = 6


class NoResultError(Exception):
    """The process ended without a usable result."""


def landlock_version() -> int:
    """Returns the version of Linux's Landlock, with which a process gives up its own rights, or 0 without it."""
    return max(0, int(_syscall(_LANDLOCK_CREATE_RULESET, None, 0, 1)))


def call_isolated(work: Callable[[], bytes], seconds: float) -> bytes:
    """Returns what `work` returns. Raises TimeoutError after that much wall time, and NoResultError if it dies."""
    ours, theirs = os.pipe()
    if (pid := os.fork()) == 0:
        _be_the_child(work, theirs, seconds)
    try:
        os.close(theirs)
        output = _read_all(ours, time.monotonic() + seconds)
    finally:
        os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.close(ours)
    if not output.startswith(_READY):
        raise InputError(f"no controller was run, since its process cannot be isolated here: {output.decode()}")
    if output == _READY:
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        raise NoResultError(f"its process {how} before the run was over")
    return output.removeprefix(_READY)


def _read_all(pipe: int, deadline: float) -> bytes:
    output = bytearray()
    while len(output) <= MAX_RESULT_BYTES:
        if (left := deadline - time.monotonic()) <= 0 or not select.select([pipe], [], [], left)[0]:
            raise TimeoutError
        if not (chunk := os.read(pipe, 2**16)):
            return bytes(output)
        output += chunk
    raise NoResultError(f"its decisions take more than {MAX_RESULT_BYTES // 2**20} MiB; it may set too many timers")


def _be_the_child(work: Callable[[], bytes], pipe: int, seconds: float) -> NoReturn:
    try:
        os.dup2(pipe, _PIPE)
        with os.fdopen(_PIPE, "wb") as result:
            try:
                _confine(seconds)
            except (OSError, ValueError) as error:
                result.write(str(error).encode())
            else:
                result.write(_READY)
                result.flush()
                result.write(work())
    finally:
        os._exit(0)


def _confine(seconds: float) -> None:
    os.setsid()  # away from the terminal
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(each, mode, errors="replace") for each, mode in enumerate("rww"))
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    os.closerange(_PIPE + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    os.environ.clear()
    os.chdir("/")
    if 0 in os.getresuid():
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # only now, since a change of user clears it
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    if version := landlock_version():
        _give_up_files_and_signals(version)
    limits = {
        resource.RLIMIT_AS: mapped + MEMORY_BYTES,
        resource.RLIMIT_CPU: math.ceil(seconds) + 1,
        resource.RLIMIT_NOFILE: 0,  # no new file, socket or pipe
        resource.RLIMIT_NPROC: 0,  # no new process or thread
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard),) * 2)


def _give_up_files_and_signals(version: int) -> None:
    """Applies a Landlock ruleset that allows nothing. It stops what needs no open file, such as removing one."""
    scopes = 0b11 if version >= _LANDLOCK_WITH_SIGNALS else 0
    attributes = struct.pack("QQQ", 2 ** _LANDLOCK_FILE_RIGHTS.get(version, 16) - 1, 0, scopes)
    ruleset = _syscall(_LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    if ruleset < 0 or _syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0):
        raise OSError(f"Landlock: {os.strerror(ctypes.get_errno())}")
    os.close(ruleset)


def _syscall(*arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    return int(ctypes.CDLL(None, use_errno=True).syscall(*words))


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(f"prctl: {os.strerror(ctypes.get_errno())}")
