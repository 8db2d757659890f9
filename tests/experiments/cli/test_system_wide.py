import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import EXAMPLES, FABRICLAB, cli


def output(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=240, **options).stdout


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if not path.is_dir())


def test_both_commands_work_and_the_undoing_removes_only_them():
    prefix = Path("my prefix").absolute()
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/other").write_text("someone else's")
    assert cli("system-wide", "--prefix", prefix, env={"FABRICLAB_COMMAND": ""}).returncode == 0
    (next(prefix.rglob("site-packages")) / "added_by_pip.py").write_text("print('kept')")
    assert cli("system-wide", "--prefix", prefix, env={"FABRICLAB_COMMAND": ""}).returncode == 0
    assert output(prefix / "bin/python3", "-m", "added_by_pip") == "kept\n"
    assert output(prefix / "bin/fabriclab", "--version") == cli("--version").stdout
    script = "import experiments, sys; print(experiments.__file__, *sys.path, sep='\\n')"
    ours, *path = output(prefix / "bin/python3", "-c", script).splitlines()
    assert ours == output(sys.executable, "-c", script).splitlines()[0]
    # The system's own packages come after Fabriclab's, whose versions must win.
    system = output(sys._base_executable, "-Ic", "import site; print(*site.getsitepackages(), sep='\\n')").splitlines()
    assert all(path.index(each) > path.index(str(Path(ours).parents[1])) for each in system if Path(each).is_dir())
    assert "removed" in output(prefix / "bin/fabriclab", "system-wide", "--undo", "--prefix", prefix)
    assert files(prefix) == ["bin/other"]


def test_the_command_goes_through_the_checkouts_script():
    Path("script").write_text('echo "$FABRICLAB_VENV" "$@"')
    assert cli("system-wide", "--prefix", "local", env={"FABRICLAB_COMMAND": "./script"}).returncode == 0
    assert output(Path("local/bin/fabriclab").absolute(), "run", "x", cwd="/") == f"{sys.prefix} run x\n"


def test_someone_elses_python_is_neither_replaced_nor_removed():
    Path("local/bin").mkdir(parents=True)
    Path("local/bin/python3").symlink_to(sys.executable)
    done = cli("system-wide", "--prefix", "local")
    assert (done.returncode, "bin/python3: already there" in done.stderr) == (2, True)
    assert "has nothing" in cli("system-wide", "--undo", "--prefix", "local").stdout
    assert files("local") == ["bin/python3"]


@pytest.mark.slow
@pytest.mark.mininet
@pytest.mark.skipif(sys.base_prefix.startswith("/usr/local"), reason="the test hides /usr/local, where this Python is")
def test_sudo_python3_runs_a_mininet_script_from_any_folder():
    """An empty /usr/local is mounted for these commands alone, so the machine stays as it is."""
    commands = f"""
        mount -t tmpfs tmpfs /usr/local
        {shlex.quote(FABRICLAB)} system-wide
        sudo python3 {shlex.quote(str(EXAMPLES / "my_experiment.py"))}
        sudo fabriclab system-wide --undo
        find /usr/local -type f
    """
    text = output("unshare", "-m", "bash", "-ec", commands, env=os.environ | {"FABRICLAB_COMMAND": ""})
    assert " 0% packet loss" in text and "receiver" in text and text.endswith("forgets these commands.\n")
    assert Path("queue.png").read_bytes().startswith(b"\x89PNG")
    assert len((EXAMPLES / "my_experiment.py").read_text().splitlines()) < 25
