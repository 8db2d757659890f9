"""The answers file: how `new` writes it, how it is read once a student has filled it in, and its score."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from experiments.support.errors import InputError, suggest
from experiments.support.text_tables import MIB, content_lines, headings_with_units
from experiments.tools.labs.lab import QUOTES, Lab, Question, student_id
from protocols.units import RATE, SIZE, TIME

_LINE = re.compile(r"""\W*?(\w+)["']?\s*[=:](.*)""")
_ANSWER = re.compile(r"(?:~|\u2248|about)? ?\+?((?:\d[\d,.' _]*|[.,]\d+)(?:e[+-]?\d{1,3})?)(\D*)", re.IGNORECASE)
_REMARK = re.compile(r"[#(].*")
_BYTES_A_SECOND = {f"{prefix}B{rest}": f"8{prefix}bps" for prefix in "kMG" for rest in ("/s", "ps")}
_LONGEST_ANSWER = 80
_MAX_LINES = 1000


@dataclass(frozen=True)
class Answers:
    lab: str  # empty if the file does not say
    student: str
    given: dict[str, list[str]]  # for each name, the different texts that the file has
    stray_lines: list[int]


def file_name(lab: Lab) -> str:
    return f"{lab.name.partition('-')[0]}-answers.txt"


def blank_file(lab: Lab, student: str) -> str:
    lines = [
        f"# Your answers for {lab.name}.toml as you got it, without changes.",
        "# Write a number after each equals sign, such as 1234.5. Leave the next two lines as they are.",
        f"lab = {lab.name}",
        f"student = {student}",
    ]
    for question in lab.questions:
        unit = f"Give it in {question.unit}, " if question.unit else "Give it "
        margin = f"to within {100 * question.tolerance:g}%." if question.tolerance else "exactly."
        lines += ["", f"# {question.text}", f"# {unit}{margin}", f"{question.name} = "]
    return "\n".join([*lines, ""])


def read_answers(path: Path) -> Answers:
    given: dict[str, list[str]] = {}
    stray_lines = []
    for number, line in content_lines(path, MIB):
        if number > _MAX_LINES:
            raise InputError(f"{path}: has more than {_MAX_LINES} lines, so it is no answers file")
        if (match := _LINE.match(unicodedata.normalize("NFKC", line))) is None:
            stray_lines.append(number)
        elif (text := match[2].strip(f"{QUOTES} \t")) and text not in given.get(match[1].lower(), ()):
            given.setdefault(match[1].lower(), []).append(text)
    students = given.pop("student", [])
    if len(students) != 1:
        raise InputError(f"{path}: needs one line `student = ID`, as `fabriclab new` wrote it, and has {len(students)}")
    return Answers(given.pop("lab", [""])[0].lower(), student_id(students[0]), given, stray_lines)


def score_answers(lab: Lab, answers: Answers, right: dict[str, float]) -> tuple[float, list[str]]:
    """Returns the percentage of right answers, and sentences on the others and on what could not be read."""
    faults = [_fault(each, answers.given.get(each.name, []), right[each.name]) for each in lab.questions]
    correct = faults.count(None)
    sentences = [f"Right answers: {correct} of {len(faults)}.", *filter(None, faults)]
    sentences += [
        f'"{name}" is not a question ({suggest(name, right)}).' for name in answers.given if name not in right
    ]
    if answers.stray_lines:
        sentences.append(f"These lines are not `name = answer`: {', '.join(map(str, answers.stray_lines))}.")
    return 100 * correct / len(faults), sentences


def _fault(question: Question, texts: list[str], right: float) -> str | None:
    """Returns what is wrong with an answer, or None if it is right."""
    texts = [text for text in (_REMARK.sub("", each).strip(f"{QUOTES} \t;,") for each in texts) if text]
    try:
        if len(texts) != 1:
            raise ValueError("has several answers" if texts else "is blank")
        readings = read_number(texts[0], question.unit)
        if any(abs(each - right) <= (question.tolerance + 1e-9) * abs(right) for each in readings):
            return None
        problem = f'is "{texts[0]}"'
    except ValueError as error:
        problem = str(error)
    expected = f"{right:.0f}" if right >= 1e5 else f"{right:.6g}"
    return f"{question.name} {problem}, and should be {expected} {question.unit}".rstrip() + "."


def read_number(text: str, unit: str) -> list[float]:
    """Returns what an answer can mean, in the question's unit.

    1,234 has two readings. They differ a thousandfold, so no student gains by that, and either one counts.
    """
    match = _ANSWER.fullmatch(text) if len(text) <= _LONGEST_ANSWER else None
    digits = re.sub(r"[' _](?=\d{3}(?!\d))", "", match[1]).rstrip(" .") if match else ""
    readings = set()
    for point, separator in [(".", ",")] + [(",", ".")] * ("," in digits or digits.count(".") > 1):
        whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{separator}]\d{{3}})+)"
        if digits and re.fullmatch(rf"{whole}(?:[{point}]\d+)?(?:[eE][+-]?\d+)?", digits):
            readings.add(float(digits.replace(separator, "").replace(point, ".")))
    if match is None or not readings:
        raise ValueError(f'is "{text[:_LONGEST_ANSWER]}", which is not one number')
    typed_unit = match[2].strip(" .")
    if not unit or not typed_unit:  # a count may be followed by what it counts
        return sorted(readings)
    (dimension, wanted), (typed_dimension, typed) = _scale(unit), _scale(typed_unit)
    if typed_dimension != dimension:
        raise ValueError(f'is "{text}", whose unit is not one of {dimension}')
    return sorted(each * typed / wanted for each in readings)


def _scale(unit: str) -> tuple[str, int]:
    """Returns what a unit measures and how large it is. An unknown unit measures nothing."""
    for dimension in (TIME, SIZE, RATE):
        spelled_out = headings_with_units([""], dimension).get(f"_{unit.lower()}") if len(unit) > 3 else None
        with suppress(ValueError):
            return dimension.name, dimension.parse(_BYTES_A_SECOND.get(unit) or f"1{spelled_out or unit}")
    return "", 0
