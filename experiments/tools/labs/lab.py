"""What a lab is: a built-in scenario, the rule that varies it for each student, and questions with computed answers."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING

from experiments.scenario.built_in import built_in_scenarios
from experiments.support.errors import InputError

if TYPE_CHECKING:
    from experiments.tools.labs.runs import Runs

MAX_ID_LENGTH = 100
QUOTES = "\"'\u2018\u2019\u201c\u201d"

# Draws a number from the first to the second argument, in steps of the third.
Draw = Callable[[float, float, float], float]


@dataclass(frozen=True)
class Question:
    name: str
    text: str
    unit: str
    answer: Callable[["Runs"], float]
    tolerance: float = 0.01  # as a share of the right answer


@dataclass(frozen=True)
class Lab:
    name: str
    edits: Callable[[Draw], dict[str, str]]  # texts of the built-in scenario, and what a variant has in their place
    questions: Sequence[Question]

    def scenario_text(self, student: str | None) -> str:
        """Returns a student's variant, or without one the built-in scenario. Editing the text keeps its comments."""
        text = built_in_scenarios()[self.name].read_text(encoding="utf-8")
        if student is None:
            return text
        # Python promises the same numbers in every version only for `random()`.
        generator = Random(f"{self.name} {student}")

        def draw(lowest: float, highest: float, step: float) -> float:
            return round(lowest + step * int(generator.random() * (round((highest - lowest) / step) + 1)), 6)

        edits = self.edits(draw)
        assert all(old in text for old in edits), f"{self.name} no longer has a text that its variants replace"
        varied = re.sub("|".join(map(re.escape, edits)), lambda old: edits[old[0]], text)
        return f"# The variant of student {student}.\nseed = {draw(1, 999_999, 1)}\n{varied}"


def student_id(typed: str) -> str:
    """Returns an ID in the one form from which a variant is drawn, whatever its letter case, spaces and quotes."""
    student = " ".join(unicodedata.normalize("NFKC", typed).casefold().split()).strip(f"{QUOTES} ")
    if not student or len(student) > MAX_ID_LENGTH or not student.isprintable():
        raise InputError(f"a student's ID must have 1 to {MAX_ID_LENGTH} printable characters, and is {typed[:120]!r}")
    return student
