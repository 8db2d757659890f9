"""Gives each submission its row of grades.csv. Whatever is wrong with one of them stays in its own row."""

import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

from experiments.results.files import WriteError, write_csv
from experiments.support.errors import FabriclabWarning, InputError
from experiments.tools.labs.answers import score_answers
from experiments.tools.labs.lab import Lab
from experiments.tools.labs.runs import official_runs, right_answers
from experiments.tools.labs.submissions import find_answers, find_controller

COLUMNS = ("submission", "status", "score", "detail")
_LONGEST_DETAIL = 1000
# Where numbers have a decimal comma, spreadsheets begin a new cell after each semicolon.
_BEFORE_FORMULA = re.compile(r"""(?<=;)(?=[ "]*[=+@-])""")


class Grade(NamedTuple):
    submission: str
    status: Literal["ok", "error", "timeout"]
    score: float
    detail: str
    student: str = ""


def grade_answers(lab: Lab, submissions: Sequence[str]) -> Iterator[Grade]:
    right = cache(partial(right_answers, lab))
    for submission in submissions:
        try:
            answers = find_answers(lab, Path(submission))
            score, sentences = score_answers(lab, answers, right(answers.student))
        except WriteError:  # a full disk is not the student's fault
            raise
        except (InputError, OSError) as error:
            yield Grade(submission, "error", 0, str(error))
            continue
        yield Grade(submission, "ok", score, " ".join([f"Student {answers.student}.", *sentences]), answers.student)


def grade_controllers(lab: Lab, submissions: Sequence[str], seconds: float, variant: str | None) -> Iterator[Grade]:
    if sys.platform != "linux":
        raise InputError("controllers are isolated by means that only Linux has. Use the Vagrant machine.")
    from experiments.tools.labs.controllers import ControllerError, ControllerScorer
    from experiments.tools.labs.isolation import landlock_version

    if not landlock_version() and os.geteuid() != 0:
        message = "this kernel has no Landlock, so a controller could remove or rename your files; sudo prevents that"
        warnings.warn(message, FabriclabWarning, stacklevel=2)
    with official_runs(lab, variant) as runs:
        scorer = ControllerScorer(runs, seconds)
        for submission in submissions:
            try:
                name, text = find_controller(Path(submission))
            except (InputError, OSError) as error:
                yield Grade(submission, "error", 0, str(error))
                continue
            try:
                entry = scorer.score(name, text)
            except ControllerError as error:
                yield Grade(submission, "error", 0, str(error))
            except TimeoutError:
                yield Grade(submission, "timeout", 0, f"{name} was still running after {seconds:g} s")
            else:
                terms = f"link use {entry.link_use:.3f}, fairness {entry.fairness:.3f}"
                yield Grade(submission, "ok", entry.score, f"{name}: {terms}, short p99 {entry.short_p99_slowdown:.2f}")


def with_repeated_ids(grades: list[Grade]) -> list[Grade]:
    """Notes where submissions have one ID, as they do if a student hands in a copy of another's file."""
    counts = Counter(grade.student for grade in grades if grade.student)
    note = "{} submissions have this ID. {}"
    return [
        each._replace(detail=note.format(counts[each.student], each.detail)) if counts[each.student] > 1 else each
        for each in grades
    ]


def printable(text: str) -> str:
    """Returns a student's text on one line, without what would steer a terminal or could not be saved."""
    shown = "".join(each if each.isprintable() else " " if each.isspace() else "?" for each in text[:_LONGEST_DETAIL])
    return shown + "..." * (len(text) > _LONGEST_DETAIL)


def check_can_replace(out: Path) -> None:
    if out.exists():
        with out.open("rb") as file:
            if file.readline(100).strip() not in (",".join(COLUMNS).encode(), b""):
                raise InputError(f"--out {out}: is there already and is not as `grade` writes it; choose another name")


def write_grades(out: Path, grades: list[Grade]) -> None:
    rows = [(_cell(each.submission), each.status, round(each.score, 1), _cell(each.detail)) for each in grades]
    write_csv(out, COLUMNS, rows)


def _cell(text: str) -> str:
    return _BEFORE_FORMULA.sub("'", printable(text))
