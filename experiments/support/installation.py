"""Facts about this installation."""

import hashlib
import os
import platform
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path


def is_compiled() -> bool:
    from protocols.wire import packet

    return not str(packet.__file__).endswith(".py")


def how_to_compile() -> str:
    root = Path(__file__).parents[2]
    if sys.platform == "win32":
        return "For the fast path, install it under WSL or in the Vagrant machine"
    if (root / "setup.py").exists():
        return f"These are the sources in {root}; for the fast path, use ./fabriclab there, or pip install without -e"
    tools = "xcode-select --install" if sys.platform == "darwin" else "on Debian or Ubuntu, apt install gcc python3-dev"
    return (
        f"For the fast path, get a C compiler and Python's headers ({tools}), and install Fabriclab again from its "
        "sources; `pip install -v --force-reinstall --no-cache-dir` shows what the compiler says"
    )


def note_if_interpreted() -> None:
    if not is_compiled():
        print(f"note: this install is interpreted, and slower. {how_to_compile()}", file=sys.stderr)


@cache
def fingerprint() -> str:
    """Returns a hash of the sources. The version number would miss a user's edit to a built-in controller."""
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for package in ("experiments", "fabric", "protocols", "topologies"):
        for path in sorted((root / package).rglob("*.py"), key=Path.as_posix):
            digest.update(path.read_bytes().replace(b"\r", b""))
    return digest.hexdigest()


@dataclass(frozen=True)
class Launcher:
    """The words that start this installation's `fabriclab` command from any folder."""

    plain: tuple[str, ...]
    full: tuple[str, ...]  # without the help of PATH, which sudo replaces


def launcher() -> Launcher:
    script = shutil.which(os.environ.get("FABRICLAB_COMMAND", ""))  # what the set-up script was called by
    installed = shutil.which("fabriclab", path=sysconfig.get_path("scripts"))
    # Without the variable, the set-up script would make a second venv.
    program = script if script and not os.environ.get("FABRICLAB_VENV") else installed
    full = (str(Path(program).resolve()),) if program else (sys.executable, "-m", "experiments")
    on_path = shutil.which("fabriclab")
    is_on_path = program and on_path and Path(on_path).is_absolute() and Path(on_path).samefile(program)
    return Launcher(("fabriclab",) if is_on_path else full, full)


def pip_command(package: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", package])


@cache
def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def versions() -> dict[str, str | None]:
    packages = ("fabriclab", "mininet", "networkx", "numpy", "scapy")
    return {"python": platform.python_version()} | {name: package_version(name) for name in packages}
