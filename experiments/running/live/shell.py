"""The fabric commands that live mode adds to Mininet's CLI."""

import re
import time
from contextlib import suppress

import click
import rich.console
from rich.live import Live

from experiments.running.live import views
from experiments.running.live.console import Console
from experiments.running.live.session import Session
from experiments.scenario.overrides import flatten, parse_value
from experiments.support.errors import InputError

_REFRESH_SECONDS = 0.5
# The keys that may be given without their names, in order.
_POSITIONAL = {"flow": ("src", "dst", "size"), "incast": ("receiver", "size"), "poisson": ("load", "duration")}
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\S)+""")


def _parse_keys(words: list[str], positional: tuple[str, ...]) -> dict[str, object]:
    keys: dict[str, object] = {}
    unnamed = iter(positional)
    for word in words:
        key, value = word.split("=", 1) if "=" in word else (next(unnamed, ""), word)
        if not key:
            raise InputError(f"{word}: write KEY=VALUE")
        if key in keys:
            raise InputError(f"{key}: is given twice")
        keys[key] = parse_value(value)
    return keys


def _no_arguments(command: str, line: str) -> None:
    if line:
        raise InputError(f"{command} takes no arguments, and got {line!r}")


class Shell(Console):
    def __init__(self, session: Session) -> None:
        super().__init__(session.net)
        self.session = session
        self.locals["fabric"] = session
        self._screen = rich.console.Console(highlight=False)
        if not self._screen.is_terminal:
            self._screen.width = 10_000

    def greeting(self) -> str:
        hosts = self.session.network.layout.hosts
        return (
            f"Hosts {hosts[0]} to {hosts[-1]}, at {self.session.describe_slowdown()}\n"
            "Fabric commands: start, wait, set, pause, step, resume, clock, slowdown, counters, qps, top, link. "
            "Try `help start`."
        )

    def do_start(self, line: str) -> None:
        """Start traffic, with the keys of a [[traffic]] table. Usage: start KIND [KEY=VALUE]...
        start flow h0 h5 10MB
        start incast h0 2MB senders=[h4,h5]
        start allreduce 1MiB algorithm=sharp"""
        kind, *words = _WORD.findall(line) or [""]
        if not kind or "=" in kind:
            raise InputError("start needs a kind of traffic, as in: start flow h0 h1 10MB")
        name = self.session.start(kind, **_parse_keys(words, _POSITIONAL.get(kind, ("size",))))
        click.echo(f'started "{name}"')

    def do_set(self, line: str) -> None:
        """Change keys of [ecn] and [pfc] on all switches; alone, show them. Usage: set [KEY=VALUE]...
        set ecn.kmin=20kB ecn.kmax=80kB
        set pfc.enabled=false"""
        if line:
            self.session.set(_parse_keys(_WORD.findall(line), ()))
            return
        for key, value in flatten(self.session.experiment.tunable()).items():
            click.echo(f"{key}={str(value).lower() if isinstance(value, bool) else value}")

    def do_pause(self, line: str) -> None:
        """Stop the virtual clock. Programs on the hosts keep the wall clock."""
        _no_arguments("pause", line)
        self.session.pause()
        self.do_clock("")

    def do_resume(self, line: str) -> None:
        """Let the virtual clock run again."""
        _no_arguments("resume", line)
        self.session.resume()
        self.do_clock("")

    def do_step(self, line: str) -> None:
        """Run the clock for a virtual time, 1us by default, and pause. Usage: step [TIME]"""
        self.session.step(line or "1us")
        self.do_clock("")

    def do_wait(self, line: str) -> None:
        """Wait for a virtual time, or else until all traffic has ended. Usage: wait [TIME]"""
        self.session.wait(line or None)
        self.do_clock("")

    def do_clock(self, line: str) -> None:
        """Show the virtual time, the slow-down, and how much time the clock has lost."""
        _no_arguments("clock", line)
        click.echo(views.clock_line(self.session))

    def do_slowdown(self, line: str) -> None:
        """Set the wall seconds for each virtual second. Usage: slowdown N"""
        self.session.set_slowdown(parse_value(line))
        self.do_clock("")

    def do_counters(self, line: str) -> None:
        """Show a host's counters as mlx5 names them, or a switch's as SONiC does. Usage: counters NODE [PEER]...
        counters leaf0 h0 spine1"""
        node, *peers = line.split() or [""]
        if not node:
            raise InputError("counters needs a host or a switch, as in: counters h0")
        for peer in peers if node in self.mn else ():
            if not self.session.network.layout.between(node, peer):
                raise InputError(f"no link joins {node} and {peer}")
        table = views.counter_table(self.session, node, peers)
        rich.console.Console(width=10_000).print(table)  # a narrow terminal may wrap lines, but cuts no figure

    def do_qps(self, line: str) -> None:
        """List the queue pairs that are sending, with the rates that their controllers allow."""
        _no_arguments("qps", line)
        self._screen.print(views.queue_pair_table(self.session.queue_pairs()))

    def do_top(self, line: str) -> None:
        """Watch queues, rates and pauses until Ctrl-C, or for N pictures. Without a terminal N is 1. Usage: top [N]"""
        if line and not (line.isdecimal() and int(line)):
            raise InputError(f"top takes a number of pictures, not {line!r}")
        top, on_screen = views.Top(self.session), self.isatty() and self._screen.is_terminal
        if not on_screen:
            for _ in range(int(line or 1)):
                time.sleep(_REFRESH_SECONDS)
                self._screen.print(top.picture())
            return
        with Live(top.picture(), console=self._screen, auto_refresh=False) as live, suppress(KeyboardInterrupt):
            for _ in range(int(line or 10**9)):
                time.sleep(_REFRESH_SECONDS)
                live.update(top.picture(), refresh=True)
