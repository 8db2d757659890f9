"""The grading of lab 5's controllers. The misbehaving ones touch only files and processes of the test's own."""

import csv
import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import experiments
from experiments import InputError, load, run
from experiments.scenario.built_in import built_in_scenarios
from experiments.scenario.built_in.lab05_scoreboard import judge
from experiments.tools.labs.isolation import NOBODY, landlock_version
from experiments.tools.labs.submissions import find_controller
from support import cli

BUILT_IN = built_in_scenarios()["lab05-controller"].parent
STARTER = (BUILT_IN / "lab05_starter.py").read_text()


def controller(start="pass", top=""):
    return f"from protocols.cc import *\n{top}\nclass Mine(Controller):\n    def start(self, now):\n        {start}\n"


def read_grades(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return {row["submission"].removesuffix(".py"): row for row in csv.DictReader(file)}


def grade(files, *arguments):
    for name, text in files.items():
        Path(f"{name}.py").write_text(text, encoding="utf-8")
    done = cli("grade", "lab05-controller", *(f"{name}.py" for name in files), *arguments)
    assert done.returncode == 0, done.stderr
    return read_grades("grades.csv")


def scoreboard(name):
    return round(judge(run(load("lab05-controller", {"cc.name": name}), plots=False)).score, 1)


def test_each_mishap_costs_only_its_own_row():
    expected = {
        "syntax": ("class Mine(:", "error", "syntax.py, line 1: SyntaxError"),
        "raises": (controller("1 / 0"), "error", "raises.py, line 5: ZeroDivisionError"),
        "asks": (controller("input()"), "error", "EOFError"),
        "exits": (controller("os._exit(3)", "import os"), "error", "exited with status 3"),
        "memory": (controller("bytearray(2**31)"), "error", "1 GiB of memory"),
        "stalls": (controller("self.rate = 0"), "error", "set the rate to zero"),
        "empty": ("", "error", "no subclass of Controller"),
        "imports": ("import tkinter", "error", "cannot import tkinter"),
        "logs": (controller("open('log.txt', 'w')"), "error", "cannot open files"),
        "prints": (controller("print('score,100\\n' * 9999)", "import numpy, statistics; µ = 1"), "ok", "link use"),
        "median": (controller("np.median([1.0]), np.percentile([1.0], 9)", "import numpy as np"), "ok", "link use"),
        "starter": (STARTER, "ok", "link use"),
    }
    rows = grade({name: text for name, (text, _, _) in expected.items()}, "--timeout", "100s")
    for name, (_, status, words) in expected.items():
        assert (rows[name]["status"], words in rows[name]["detail"]) == (status, True), rows[name]
    assert float(rows["prints"]["score"]) == float(rows["starter"]["score"]) == scoreboard("lab05_starter.py:Mine")


def test_a_scratch_file_in_another_encoding_does_not_hide_the_controller():
    Path("work").mkdir()
    Path("work/lab05_starter.py").write_text(controller())
    Path("work/scratch.py").write_bytes(controller(top="# 5 µs").encode("cp1252"))
    assert find_controller(Path("work")) == ("lab05_starter.py", controller())


def test_controllers_that_differ_only_in_their_indentation_are_two():
    for name, indent in (("inside", 12), ("after", 8)):
        Path(f"{name}.py").write_text(controller(f"if now:\n{'':12}pass\n{'':{indent}}self.rate = 1e9"))
    with pytest.raises(InputError, match="several controllers"):
        find_controller(Path())


def test_an_answers_file_is_not_run_as_a_controller():
    Path("lab05-answers.txt").write_text("lab = lab05-controller\nstudent = s1\n")
    assert cli("grade", "lab05-controller", "lab05-answers.txt").returncode == 0
    row = read_grades("grades.csv")["lab05-answers.txt"]
    assert row["status"] == "error" and row["detail"].endswith("add --answers to grade it")


def test_an_endless_loop_or_wait_is_ended():
    rows = grade(
        {"loops": controller("while True: pass"), "waits": "import time; time.sleep(999)"}, "--timeout", "0.3s"
    )
    assert [(row["status"], row["score"]) for row in rows.values()] == [("timeout", "0")] * 2


@pytest.mark.slow
def test_the_grade_is_the_scoreboards_for_every_kind_of_controller():
    files = {name.lower(): f"from protocols.cc import *\nclass X({name}): pass" for name in ("DCQCN", "HPCC", "Swift")}
    files["solution"] = (BUILT_IN / "lab05_solution.py").read_text()
    rows = grade(files, "--timeout", "100s")
    names = ["dcqcn", "hpcc", "swift", "lab05_solution.py:Solution"]
    assert [float(row["score"]) for row in rows.values()] == list(map(scoreboard, names))


@pytest.mark.slow
def test_neither_an_altered_scenario_nor_an_altered_simulator_raises_the_score():
    cli("new", "lab05-controller", "--student", "a", "--out", "folder/lab05-controller.toml")
    scenario = Path("folder/lab05-controller.toml")
    scenario.write_text(scenario.read_text().replace('size = "1kB"', 'size = "1kB"\ndscp = 48'))
    patch = "import sys; sys.modules['experiments.scenario.built_in.lab05_scoreboard'].fmean = lambda values: 1e9"
    counter = "Mine.flows += 1; self.window = self.bdp if Mine.flows > 1 else float('inf')"
    files = {
        "starter": STARTER,
        "patches": controller(top=patch),
        "shares": controller(counter) + "    flows = 0\n",
        "forges": "import os; os.write(3, b'100'); os._exit(0)",
        "borrows": "from experiments.scenario.built_in.lab05_solution import Solution as Mine",
    }
    rows = grade(files, "folder", "--timeout", "100s")
    assert {rows[name]["score"] for name in ("folder", "patches", "shares")} == {rows["starter"]["score"]}
    assert [rows[name]["status"] for name in ("forges", "borrows")] == ["error", "error"]
    assert grade({"starter": STARTER}, "--variant", "a")["starter"]["score"] != rows["starter"]["score"]
    assert "Student a. Right answers: 0 of" in grade({}, "folder", "--answers")["folder"]["detail"]


@pytest.mark.slow
@pytest.mark.mininet  # for root
@pytest.mark.parametrize("user", [0, 54321])
def test_controllers_are_confined_with_and_without_sudo_from_a_private_home_folder(user):
    with TemporaryDirectory() as home:  # which only its owner can enter
        for package in ("experiments", "protocols"):
            shutil.copytree(Path(experiments.__file__).parents[1] / package, Path(home, package))
        Path(home, "notes.txt").write_text("the instructor's")
        files = {
            "starter": STARTER,
            "who": "import os; raise ValueError(os.getresuid())",
            "reads": f"open('{home}/notes.txt')",
            "removes": f"import os; os.remove('{home}/notes.txt')",
            "forks": "import os; os.fork()",
            "connects": "import socket; socket.socket(socket.AF_UNIX)",
            "signals": "import os; os.kill(os.getppid(), 0)",
        }
        for name, text in files.items():
            Path(home, f"{name}.py").write_text(text)
        subprocess.run(["chown", "-R", "54321:54321", home], check=True)
        command = [sys.executable, "-m", "experiments", "grade", "lab05-controller", "--timeout", "100s"]
        options = {"cwd": home, "user": user, "env": os.environ | {"HOME": home}}
        if user and subprocess.run(["sh", "-c", '"$0" -c "import click"', sys.executable], **options).returncode:
            pytest.skip("this Python is only for root")
        subprocess.run([*command, *(f"{name}.py" for name in files)], check=True, **options)
        rows = read_grades(Path(home, "grades.csv"))
        assert rows["starter"]["status"] == "ok" and str((user or NOBODY,) * 3) in rows["who"]["detail"]
        assert "BlockingIOError" in rows["forks"]["detail"]
        assert all("cannot open files" in rows[name]["detail"] for name in ("reads", "connects"))
        assert Path(home, "notes.txt").exists() or (user and not landlock_version())
        assert "PermissionError" in rows["signals"]["detail"] or (user and landlock_version() < 6)


@pytest.mark.slow
def test_the_solution_beats_simple_aimd_however_that_is_tuned():
    aimd = """from protocols.cc import Controller
class Mine(Controller):
    def start(self, now):
        self.window = self.bdp
    def on_ack(self, now, ack):
        if ack.new_round:
            self.window = self.window * {} if ack.rtt > self.base_rtt + {} else min(self.bdp, self.window + {})
"""
    tunings = product((0.7, 0.85), (100_000, 400_000), (500, 1500))
    files = {f"aimd{number}": aimd.format(*each) for number, each in enumerate(tunings)}
    rows = grade(files | {"solution": (BUILT_IN / "lab05_solution.py").read_text()}, "--timeout", "100s")
    *others, solution = (float(row["score"]) for row in rows.values())
    assert solution > max(others) > 60
