import os
import pwd
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from support import REPOSITORY, wait_until


@pytest.mark.slow
@pytest.mark.mininet
def test_a_plain_users_run_works_after_a_sudo_one():
    """Also after an edit, and after the checkout has moved."""
    user = pwd.getpwnam("nobody")
    with TemporaryDirectory() as home:
        checkout = Path(home, "checkout")
        shutil.copytree(REPOSITORY, checkout, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        shutil.rmtree(checkout / "results", ignore_errors=True)
        subprocess.run(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", home], check=True)
        plain = {name: value for name, value in os.environ.items() if not name.startswith(("FABRICLAB", "SUDO"))}

        def fabriclab(*arguments, **options):
            return subprocess.run(["./fabriclab", *arguments], cwd=checkout, capture_output=True, text=True, **options)

        sudo = plain | {"SUDO_UID": str(user.pw_uid), "SUDO_GID": str(user.pw_gid)}
        first = fabriclab("run", "single-flow", "--backend", "mininet", env=sudo)
        assert first.returncode == 0, first.stderr
        assert {path.lstat().st_uid for path in checkout.rglob("*")} == {user.pw_uid}

        as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], "env": plain | {"HOME": home}}
        second = fabriclab("run", "single-flow", **as_user)
        assert (second.returncode, second.stdout, second.stderr) == (0, first.stdout, "")
        refused = fabriclab("shell", "lab", **as_user)
        assert (refused.returncode, "sudo ./fabriclab shell lab" in refused.stderr) == (2, True)

        with (checkout / "experiments/scenario/built_in/single-flow.toml").open("a") as scenario:
            scenario.write('name = "edited"\n')
        assert "edited" in fabriclab("run", "single-flow", **as_user).stdout

        checkout = checkout.rename(Path(home, "moved"))
        assert fabriclab("list", **as_user).returncode == 0


# Stands in for pip. Its "compiler" puts each listed module's source into a .so file.
PIP = """
import os, pathlib, sys, sysconfig, time, zipfile

venv, arguments = pathlib.Path(__file__).parent, sys.argv[1:]
request = sys.stdin.read() if "/dev/stdin" in arguments else "compile" if "wheel" in arguments else "project"
with (venv / "pip.log").open("a") as log:
    print(request, file=log)
if request == "project":
    site = pathlib.Path(sysconfig.get_path("platlib", "venv", {"platbase": venv}))
    (site / "fabriclab-1.dist-info").mkdir(parents=True, exist_ok=True)
    (site / "fabriclab-1.dist-info/RECORD").touch()
elif request == "compile":
    source = pathlib.Path(arguments[-1], "fabric/hot.py").read_text()
    print("running build_ext", flush=True)
    (venv / "compiler.pid").write_text(str(os.getpid()))
    while (venv / "hold").exists():
        time.sleep(0.05)
    if "wrong" in source:
        sys.exit("fabric/hot.py:1: error: wrong")
    folder = next(each for each in arguments if each.startswith("--wheel-dir=")).partition("=")[2]
    with zipfile.ZipFile(f"{folder}/fabriclab.whl", "w") as wheel:
        wheel.writestr("fabric/hot.so", source)
else:
    sys.exit(int(os.environ.get("PIP_STATUS", 0)))
"""
SOURCES = {
    "README.md": "",
    "setup.py": "PER_PACKET_MODULES = ['fabric/hot.py']\ncan_compile = lambda: True\n",
    "fabric/hot.py": "from protocols import units\n",
    "protocols/units.py": "import topologies.limits\n",
    "topologies/limits.py": "MOST = 1\n",
    "experiments/cold.py": "import fabric.hot\n",
}


class Script:
    """Runs the script in a tiny checkout, on a venv whose pip only pretends."""

    def __init__(self, folder):
        self.checkout, self.venv = folder / "checkout", folder / "venv"
        self.site = Path(sysconfig.get_path("platlib", "venv", {"platbase": self.venv}))
        for name, text in SOURCES.items():
            self.write(name, text)
        for name in ("fabriclab", "update_venv.py", "pyproject.toml"):
            shutil.copy(REPOSITORY / name, self.checkout)
        (self.venv / "bin").mkdir(parents=True)
        (self.venv / "pretend.py").write_text(PIP)
        programs = {
            "fabriclab": "exit 0",
            "dpkg-query": "echo installed",
            "python": f"""
                case "$*" in
                "-Ic import pip") ;;
                "-Im pip "*) exec {sys.executable} -I {self.venv}/pretend.py "$@" ;;
                *) exec {sys.executable} "$@" ;;
                esac""",
        }
        for name, text in programs.items():
            (self.venv / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (self.venv / "bin" / name).chmod(0o755)
        plain = {name: value for name, value in os.environ.items() if not name.startswith("FABRICLAB")}
        self.environment = plain | {"FABRICLAB_VENV": str(self.venv), "PATH": f"{self.venv}/bin:{os.environ['PATH']}"}

    def write(self, name, text):
        (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (self.checkout / name).write_text(text)

    def __call__(self, *arguments, **more):
        """Returns the exit status, and what pip was asked for in the order of the alphabet."""
        (self.venv / "pip.log").write_text("")
        command = [self.checkout / "fabriclab", *arguments]
        done = subprocess.run(command, env=self.environment | more, capture_output=True, text=True, timeout=60)
        self.said = done.stderr
        return done.returncode, sorted(line.partition(">")[0] for line in (self.venv / "pip.log").read_text().split())


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


def test_a_change_to_interpreted_files_is_copied_without_pip(script):
    assert script("list") == (0, ["compile", "project"])
    (script.site / "fabric/of_another_package.py").touch()
    (script.checkout / "experiments/cold.py").unlink()
    script.write("experiments/new/page.html", "new")
    assert script("list") == (0, [])
    assert (script.site / "experiments/new/page.html").read_text() == "new"
    assert not list(script.site.rglob("cold*"))
    assert (script.site / "fabric/of_another_package.py").exists()
    recorded = {line.split(",")[0] for line in (script.site / "fabriclab-1.dist-info/RECORD").read_text().split()}
    assert recorded == {
        "fabric/hot.py", "fabric/hot.so", "protocols/units.py", "topologies/limits.py", "experiments/new/page.html",
    }  # fmt: skip


def test_only_a_change_to_what_the_compiled_code_imports_compiles_again(script):
    script("list")
    script.write("topologies/limits.py", "MOST = 2\n")
    assert script("list") == (0, ["compile"])
    script.write("pyproject.toml", (REPOSITORY / "pyproject.toml").read_text().replace("click>=", "click>"))
    assert script("list", FABRICLAB_COMPILE="0") == (0, ["project"])
    assert not (script.site / "fabric/hot.so").exists()
    assert script("list") == (0, [])
    assert (script.site / "fabric/hot.so").read_text() == SOURCES["fabric/hot.py"]


def test_a_compilation_that_fails_says_why_and_leaves_no_old_module(script):
    script("list")
    script.write("fabric/hot.py", "wrong\n")
    assert script("list") == (0, ["compile"])
    assert "fabric/hot.py:1: error: wrong" in script.said and "runs interpreted" in script.said
    assert not (script.site / "fabric/hot.so").exists()
    assert script("list") == (0, [])
    shutil.rmtree(script.venv / ".compiled")
    assert script("list") == (0, ["compile"])


def test_a_compilation_shows_its_step_and_ends_at_ctrl_c(script):
    (script.venv / "hold").touch()
    options = {"env": script.environment, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    # Tests that a shell has started in the background inherit an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([script.checkout / "fabriclab", "list"], **options) as process:
        try:
            assert any("compiling C (step 3 of 3)" in line for line in process.stderr)
            compiler = int(wait_until((script.venv / "compiler.pid").read_text))
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(30) == 130
            with pytest.raises(ProcessLookupError):
                os.kill(compiler, 0)
        finally:
            (script.venv / "hold").unlink()
    assert "compile" in script("list")[1]


def test_an_extra_is_installed_once_when_a_command_needs_it(script):
    assert script("tune", "--help") == (0, ["compile", "project"])
    assert script("tune", "tune-me") == (0, ["optuna"])
    assert script("tune", "tune-me") == (0, [])
    assert script("run", "incast", "--scheduler=tcp://127.0.0.1:8786") == (0, ["distributed"])
    assert script("python", "-c", "pass") == (0, [])


def test_an_extra_that_cannot_be_had_stops_its_command_but_no_script(script):
    assert script("tune", "tune-me", PIP_STATUS="1") == (2, ["compile", "optuna", "project"])
    assert script("python", "-c", "exit(7)", PIP_STATUS="1") == (7, ["distributed", "optuna"])
