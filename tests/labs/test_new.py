import re
import subprocess
import sys
from pathlib import Path

import pytest

from experiments import load
from support import cli

LAB_5 = ["lab05-controller.toml", "lab05_scoreboard.py", "lab05_starter.py"]


def files(folder="."):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def test_list_has_the_labs_in_order():
    names = [line.split()[0] for line in cli("list").stdout.splitlines()]
    assert [name[:5] for name in names if re.match(r"lab\d", name)] == [f"lab{number:02}" for number in range(1, 14)]


def test_a_copy_is_the_same_scenario():
    done = cli("new", "incast")
    assert done.stdout.splitlines()[-1].endswith("fabriclab run incast.toml")
    assert list(files()) == ["incast.toml"]
    assert load("incast.toml").document == load("incast").document


def test_lab_5_comes_with_its_starter_and_scoreboard_and_runs_the_edited_starter():
    assert cli("new", "lab05-controller", "--out", "my lab/lab05-controller.toml").returncode == 0
    assert list(files("my lab")) == LAB_5
    starter = Path("my lab/lab05_starter.py")
    starter.write_text(starter.read_text().replace("# Step 1:", "self.window = self.bdp  #"))
    done = cli("run", "my lab/lab05-controller.toml", "--vary", "cc.name=lab05_starter.py:Mine,none", "--no-plots")
    assert done.returncode == 0

    def scoreboard(folder):
        return subprocess.run([sys.executable, "my lab/lab05_scoreboard.py", folder], capture_output=True, text=True)

    rows = [line.split() for line in scoreboard("results/lab05-controller").stdout.splitlines()[1:]]
    assert [row[1] for row in rows] == ["lab05_starter.py:Mine", "none"]
    assert float(rows[0][0]) > 3 * float(rows[1][0])
    missing = scoreboard("nowhere")
    assert (missing.returncode, missing.stderr.startswith("error: nowhere")) == (2, True)


@pytest.mark.parametrize("name", LAB_5)
def test_nothing_is_written_when_any_of_the_files_is_there(name):
    Path(name).write_text("an evening's work")
    done = cli("new", "lab05-controller")
    assert (done.returncode, done.stderr.startswith(f"error: {name}: already there")) == (2, True)
    assert files() == {name: b"an evening's work"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lab05"], 'did you mean "lab05-controller"'),
        (["lab05-controller", "--out", "lab05_starter.py"], "must end in .toml"),
    ],
)
def test_bad_names_are_refused(arguments, message):
    done = cli("new", *arguments)
    assert (done.returncode, message in done.stderr, files()) == (2, True, {})
