"""Puts `fabriclab` and a `python3` that has Fabriclab on the path that sudo searches, and takes them off again.

The system's Python is not changed. The new `python3` belongs to a small venv that holds no packages of its own. It
looks in Fabriclab's venv and then where the system's Python does, so scripts that ran before still find their packages.
"""

import os
import shlex
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path

from experiments.support.errors import InputError

_MARK = "# Written by `fabriclab system-wide`, and removed by `fabriclab system-wide --undo`."
_PATH_FILE = "fabriclab.pth"


def install(prefix: Path) -> list[Path]:
    """Writes the commands under `prefix`, in place of those of an earlier call. Returns what it wrote."""
    paths = command, python, folder = _paths(prefix)
    if Path(sys.prefix) == folder:
        raise InputError("this Python is the one that would be replaced; run `sudo fabriclab system-wide`")
    if foreign := [str(path) for path in paths if os.path.lexists(path) and not _is_ours(path)]:
        raise InputError(
            f"{' and '.join(foreign)}: already there and not written by this command, so nothing was changed; "
            "move it away, or use `sudo ./fabriclab python SCRIPT`"
        )
    umask = os.umask(0o022)  # sudo keeps a stricter one, and every user must be able to run these
    try:
        _write_venv(folder)
        command.parent.mkdir(parents=True, exist_ok=True)
        _write_script(command, _fabriclab_lines())
        _write_script(python, _python_lines(folder))
    finally:
        os.umask(umask)
    return list(paths)


def other_version() -> str:
    """Returns the version of the system's Python if it is not ours, since its packages will then not be found."""
    system = Path("/usr/bin/python3").resolve().name.removeprefix("python")
    return system if "." in system and system != sysconfig.get_python_version() else ""


def undo(prefix: Path) -> list[Path]:
    """Removes what `install` wrote, and nothing else. Returns what it removed."""
    ours = [path for path in _paths(prefix) if _is_ours(path)]
    for path in ours:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return ours


def _paths(prefix: Path) -> tuple[Path, Path, Path]:
    prefix = prefix.absolute()
    return prefix / "bin/fabriclab", prefix / "bin/python3", prefix / "lib/fabriclab"


def _is_ours(path: Path) -> bool:
    marked = path / "README" if path.is_dir() else path
    return not path.is_symlink() and marked.is_file() and _MARK.encode() in marked.read_bytes()[:200]


def _write_venv(folder: Path) -> None:
    shutil.rmtree(folder / "bin", ignore_errors=True)  # the rest stays, with any package that pip has put there
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README").write_text(f"{_MARK}\n")
    venv.create(folder, symlinks=True)
    # addsitedir also runs that folder's own .pth files, one of which provides the distutils that Mininet imports.
    lines = [f"import site; site.addsitedir({each!a})" for each in site.getsitepackages() if Path(each).is_dir()]
    lines += [
        "import site, sys; sys.path.append(site.getusersitepackages())",
        *site.getsitepackages([sys.base_prefix]),
    ]
    packages = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
    Path(packages, _PATH_FILE).write_text("\n".join(lines) + "\n")


def _write_script(path: Path, lines: list[str]) -> None:
    path.write_text("\n".join(["#!/bin/sh", _MARK, *lines, ""]))
    path.chmod(0o755)


def _fabriclab_lines() -> list[str]:
    """Prefers the checkout's script, which installs again after an edit and fetches the system packages."""
    direct = f'exec {shlex.quote(sys.executable)} -Pm experiments "$@"'
    script = shutil.which(os.environ.get("FABRICLAB_COMMAND", ""), os.R_OK)  # a shared folder may have no x bits
    if script is None:
        return [direct]
    script, own_venv = shlex.quote(str(Path(script).resolve())), shlex.quote(sys.prefix)
    return [f'[ ! -r {script} ] || FABRICLAB_VENV={own_venv} exec bash {script} "$@"', direct]


def _python_lines(folder: Path) -> list[str]:
    return [
        '[ -z "$SUDO_UID" ] || export PYTHONDONTWRITEBYTECODE=1  # root leaves no caches in your folders',
        f'[ -x {shlex.quote(sys.executable)} ] || exec /usr/bin/python3 "$@"  # the venv is gone or unreadable',
        f'exec {shlex.quote(str(folder / "bin/python3"))} "$@"',
    ]
