"""Brings the venv of `./fabriclab` up to date with the checkout. That script runs this when a source has changed.

pip installs the requirements and compiles, each only when something that it depends on has changed. The compiled
modules are kept in the venv's folder `.compiled`. They and the sources are then copied into place, which is quick.
"""

import ast
import compileall
import csv
import hashlib
import os
import runpy
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import tomllib
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, suppress
from importlib.util import cache_from_source
from pathlib import Path
from tempfile import TemporaryDirectory

PACKAGES = ("experiments", "fabric", "protocols", "topologies")
NO_COMPILER = "no compiler"
SECONDS_BETWEEN_LINES = 20
# What pip says as each step begins, and what to tell the user then.
INSTALLING_STEPS = {"": "fetching packages", "Installing collected packages: ": "installing packages"}
COMPILING_STEPS = {
    "": "fetching mypyc (step 1 of 3)",
    "Building wheel for fabriclab": "translating to C (step 2 of 3)",
    "running build_ext": "compiling C (step 3 of 3)",
}


def say(message: str) -> None:
    print(f"fabriclab: {message}", file=sys.stderr, flush=True)


def files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def copy_sources(checkout: Path, copy: Path) -> Path:
    """Builds use a copy, so that an edit meanwhile does no harm, and a sudo run leaves nothing of root's behind."""
    for name in PACKAGES:
        shutil.copytree(checkout / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "*.so", ".*"))
    for name in ("README.md", "pyproject.toml", "setup.py"):
        shutil.copyfile(checkout / name, copy / name)
    return copy


def imported_by(path: Path) -> Iterator[Path]:
    """Yields the project's files that a module imports, be it only for their types."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except SyntaxError:  # the compiler will report it
        return
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        package = path.parts[: -node.level] if node.level else ()
        module = ".".join(filter(None, [*package, node.module]))
        names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    for stem in (name.replace(".", "/") for name in names):
        yield from filter(Path.is_file, [Path(f"{stem}.py"), Path(stem, "__init__.py")])


def compiler_inputs(sources: Path) -> str:
    """Returns a hash of all that the compiled code depends on. mypyc builds in the types and constants of imports."""
    with chdir(sources):
        setup = runpy.run_path("setup.py")
        if not setup["can_compile"]():
            return NO_COMPILER
        paths = [Path(name) for name in setup["PER_PACKET_MODULES"]]
        for path in paths:
            paths += sorted(set(imported_by(path)).difference(paths))
        tools = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["build-system"]
        files = [(path.as_posix(), path.read_bytes()) for path in [Path("setup.py"), *paths]]
    return hashlib.sha256(repr((tools, sysconfig.get_config_var("EXT_SUFFIX"), files)).encode()).hexdigest()


class Pip:
    """One pip command, which runs in the background and writes to a log."""

    def __init__(self, venv: Path, sources: Path, arguments: list[str], compiles: bool, stack: ExitStack) -> None:
        self._log = sources.with_suffix(".log")
        self._steps = COMPILING_STEPS if compiles else INSTALLING_STEPS
        command = [venv / "bin/python", "-Im", "pip", *arguments, "--disable-pip-version-check", sources]
        variables = {"FABRICLAB_COMPILE": str(int(compiles)), "PYTHONUNBUFFERED": "1", "TMPDIR": str(sources.parent)}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command, env=os.environ | variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        stack.callback(self._stop)

    def _stop(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGTERM)  # with the compilers that it started
            self.process.wait()

    def said(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace")

    def step(self) -> str:
        said = self.said()
        return [step for sign, step in self._steps.items() if sign in said][-1]

    def show_last_lines(self, containing: str = "") -> None:
        print(*[line for line in self.said().splitlines() if containing in line][-20:], sep="\n", file=sys.stderr)


def wait_for(commands: list[Pip]) -> None:
    """Shows what they are doing until they end or the first one fails: in one line on a terminal, and else in many."""
    started, shown, shown_at = time.monotonic(), "", 0
    while (running := [each for each in commands if each.process.poll() is None]) and not commands[0].process.poll():
        seconds, doing = int(time.monotonic() - started), ", and ".join(each.step() for each in running)
        line = f"{seconds // 60}:{seconds % 60:02} {doing}"
        if sys.stderr.isatty():
            print(f"\rfabriclab: {line}\033[K", end="", file=sys.stderr, flush=True)
        elif doing != shown or seconds >= shown_at + SECONDS_BETWEEN_LINES:
            say(line)
            shown, shown_at = doing, seconds
        with suppress(subprocess.TimeoutExpired):
            running[0].process.wait(0.5)
    if commands and sys.stderr.isatty():
        print("\r\033[K", end="", file=sys.stderr, flush=True)


def keep_compiled(wheels: Path, kept: Path) -> None:
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir()
    for path in wheels.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(kept / "modules", [name for name in wheel.namelist() if name.endswith(".so")])


def copy_into_place(files: dict[str, Path], site: Path, record: Path) -> None:
    """Makes these the installed files. pip's `record` says which are ours, and is kept true for an uninstall."""
    with record.open(newline="", encoding="utf-8") as file:
        rows = {row[0]: row for row in csv.reader(file)}
    ours = [name for name in rows if name.split("/")[0] in PACKAGES or name.endswith(".so")]
    gone = [name for name in ours if name not in files and "__pycache__" not in name]
    changed = [name for name in files if not (site / name).exists() or _differ(site / name, files[name])]
    # New names are recorded before they are written, and old ones until they are gone, in case of an interruption.
    _write_record(record, rows := rows | {name: [name, "", ""] for name in changed})
    for name in gone + changed:
        (site / name).unlink(missing_ok=True)  # and not overwritten, since a running process may have it mapped
        if name.endswith(".py"):
            Path(cache_from_source(str(site / name))).unlink(missing_ok=True)
    for name in changed:
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(files[name], site / name)
        compileall.compile_file(site / name, quiet=2)  # a run under sudo writes no byte code itself
    _write_record(record, {name: row for name, row in rows.items() if name not in gone})


def _differ(one: Path, other: Path) -> bool:
    return one.read_bytes() != other.read_bytes()


def _write_record(record: Path, rows: dict[str, list[str]]) -> None:
    with record.with_suffix(".new").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows.values())
    record.with_suffix(".new").replace(record)


def update(checkout: Path, venv: Path, scratch: Path) -> int:
    """Returns the exit status."""
    sources, kept, installed = copy_sources(checkout, scratch / "sources"), venv / ".compiled", venv / ".pyproject.toml"
    site = Path(sysconfig.get_path("platlib", "venv", {"platbase": venv}))
    record = "fabriclab-*.dist-info/RECORD"
    wanted = os.environ.get("FABRICLAB_COMPILE") != "0"
    installs = not any(site.glob(record)) or not installed.exists() or _differ(installed, sources / "pyproject.toml")
    compiles = wanted and not ((kept / "inputs").exists() and (kept / "inputs").read_text() == compiler_inputs(sources))
    with ExitStack() as stack:
        commands = []
        if installs:
            say(f"installing into {venv}")
            installed.unlink(missing_ok=True)
            commands.append(Pip(venv, copy_sources(sources, scratch / "install"), ["install"], False, stack))
        if compiles:
            say("compiling, which takes a few minutes; it is needed again only when the compiled code changes")
            arguments = ["wheel", "--verbose", "--no-deps", f"--wheel-dir={scratch}"]
            commands.append(Pip(venv, copy_sources(sources, scratch / "compile"), arguments, True, stack))
        wait_for(commands)
    if installs:
        if commands[0].process.returncode:
            commands[0].show_last_lines()
            print("error: pip could not install Fabriclab; its message is above", file=sys.stderr)
            return 2
        shutil.copyfile(sources / "pyproject.toml", installed)
    if compiles:
        keep_compiled(scratch, kept)
        inputs = compiler_inputs(sources)
        (kept / "inputs").write_text(inputs)
        if inputs != NO_COMPILER and not files_in(kept / "modules"):
            commands[-1].show_last_lines("error")
            say(f"compiling failed, so Fabriclab runs interpreted; to try again, remove {kept}")
    files = {name: path for name, path in files_in(sources).items() if name.split("/")[0] in PACKAGES}
    copy_into_place(files | (files_in(kept / "modules") if wanted else {}), site, next(site.glob(record)))
    return 0


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            sys.exit(update(Path(__file__).parent, Path(sys.argv[1]).absolute(), Path(folder)))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        print(f"error: could not update {sys.argv[1]}: {error}", file=sys.stderr)
        sys.exit(2)
