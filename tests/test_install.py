"""Installs into empty venvs, as users do. pip needs its package index."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from support import FABRICLAB, REPOSITORY, eventful, write_scenario

PACKAGES = ("experiments", "fabric", "protocols", "topologies")
PLAIN = {name: value for name, value in os.environ.items() if not name.startswith(("FABRICLAB", "PYTHON"))}


def call(*command, cwd=None, **variables):
    done = subprocess.run(command, cwd=cwd, env=PLAIN | variables, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def remarks(done):
    """What a run said beside its progress."""
    return [line for line in done.stderr.splitlines() if not re.match(r"run \d+ of |\d+% done", line)]


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def figures_in(folder):
    """The files that depend on nothing but the scenario."""
    names = [name for name in files_in(folder) if name.endswith((".csv", ".pcap", "summary.json"))]
    assert names
    return {name: (folder / name).read_bytes() for name in names}


class Venv:
    def __init__(self, python=None):
        self.folder = Path("venv").resolve()
        self.fabriclab = self.folder / "bin/fabriclab"
        if python is None:  # borrowing our pip saves seconds, but it may be too old for another Python
            call(sys.executable, "-m", "venv", "--without-pip", self.folder)
            self._pip = [sys.executable, "-m", "pip", "--python", self.folder]
        else:
            call(python, "-m", "venv", self.folder)
            self._pip = [self.folder / "bin/pip"]

    def pip(self, *arguments, **variables):
        return call(*self._pip, *arguments, PIP_COMPILE="0", **variables)  # that is, to byte code


@pytest.fixture
def checkout():
    """A copy, since a build leaves files behind."""
    copy = Path("checkout").resolve()
    for name in (*PACKAGES, "docs", "tests", ".ci"):
        shutil.copytree(REPOSITORY / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in (
        "MANIFEST.in",
        "README.md",
        "Vagrantfile",
        "fabriclab",
        "pyproject.toml",
        "setup.py",
        "update_venv.py",
    ):
        shutil.copy(REPOSITORY / name, copy)
    return copy


def assert_runs_interpreted(venv):
    done = call(venv.fabriclab, "run", "single-flow", "--out=out")
    assert "interpreted" in done.stderr
    assert "C compiler" in done.stderr
    assert json.loads(Path("out/run.json").read_text())["compiled"] is False
    assert list(Path("out/plots").glob("*.png"))
    call(FABRICLAB, "run", "single-flow", "--out=expected", "--no-plots")
    assert figures_in(Path("out")).items() >= figures_in(Path("expected")).items()


@pytest.mark.slow
def test_an_sdist_is_whole_and_installs_without_a_compiler(checkout):
    sources = files_in(checkout)
    call(sys.executable, "-c", "from setuptools import build_meta; build_meta.build_sdist('..')", cwd=checkout)
    (sdist,) = Path().glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert sources - {name.partition("/")[2] for name in archive.getnames()} == set()
    venv = Venv()
    venv.pip("install", sdist, CC="no-such-compiler")
    (installed,) = venv.folder.glob("lib/*/site-packages")
    assert {name for name in sources if name.split("/")[0] in PACKAGES} - files_in(installed) == set()
    assert_runs_interpreted(venv)


@pytest.mark.slow
def test_a_compiler_that_fails_leaves_an_interpreted_install(checkout):
    """It builds the small files and fails on the large one, as one does that runs out of memory."""
    compiler = Path("flaky-cc").resolve()
    compiler.write_text(
        '#!/bin/sh\ncase "$*" in *__native* | --version) exit 1 ;; esac\n'
        'while [ "$1" != -o ]; do shift; done\necho junk > "$2"\n'
    )
    compiler.chmod(0o755)
    venv = Venv()
    said = venv.pip("install", "--verbose", checkout, CC=str(compiler))
    assert "the compiler failed" in said.stderr
    assert_runs_interpreted(venv)


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in filter(None, [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]):
        if subprocess.run([python, "--version"], capture_output=True).returncode == 0:  # a pyenv shim may not start
            return python
    pytest.skip(f"Python {version} was not found")


@pytest.fixture(scope="module")
def main_job(tmp_path_factory):
    out = tmp_path_factory.mktemp("main-job")
    call(FABRICLAB, "run", "allreduce-congestion", "--out", out)
    return figures_in(out)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_compiled_installs_from_git_and_from_a_wheel_give_the_same_bytes(version, checkout, main_job):
    venv = Venv(find_python(version))
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        call(*git, *arguments)
    # pip keeps what it builds from a commit, and finds it by the project's name: one compilation serves both.
    source = f"git+{checkout.as_uri()}@{call(*git, 'rev-parse', 'HEAD').stdout.strip()}"
    cache = {"PIP_CACHE_DIR": str(Path("cache").resolve())}

    def assert_runs_the_main_job(out):
        assert remarks(call(venv.fabriclab, "run", "allreduce-congestion", "--jobs=2", "--out", out)) == []
        assert figures_in(out) == main_job
        about = json.loads(next(out.glob("*/run.json")).read_text())
        assert (about["compiled"], about["versions"]["python"].rpartition(".")[0]) == (True, version)

    venv.pip("install", source, **cache)
    assert_runs_the_main_job(Path("from-git"))
    venv.pip("wheel", "--no-deps", "--wheel-dir=dist", f"{source}#egg=fabriclab", **cache)
    venv.pip("install", "--force-reinstall", "--no-deps", *Path("dist").glob("*.whl"))
    assert_runs_the_main_job(Path("from-wheel"))

    eventful_run = ["run", write_scenario(eventful()), "--pcap", "--no-plots"]
    call(FABRICLAB, *eventful_run, "--out=expected")
    for backend in ["sim", "mininet"] if os.geteuid() == 0 else ["sim"]:
        assert remarks(call(venv.fabriclab, *eventful_run, "--backend", backend, "--out", backend)) == []
        assert figures_in(Path(backend)) == figures_in(Path("expected"))
