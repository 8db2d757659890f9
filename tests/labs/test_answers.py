"""Variants, answers files, and their grading."""

import csv
import gzip
import os
import re
import shutil
import tomllib
from itertools import permutations
from pathlib import Path
from statistics import fmean

import pytest

from experiments import InputError, load, run
from experiments.tools.labs.answers import blank_file, read_number
from experiments.tools.labs.catalogue import LABS
from experiments.tools.labs.grading import grade_answers
from experiments.tools.labs.handing_out import student_copies
from experiments.tools.labs.runs import right_answers
from support import cli, tshark

WIRE = LABS["lab01-wire"]


def rows(path="grades.csv"):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def filled(student, **changes):
    """The text of lab 1's answers file with the right answers, or with these in their place."""
    text = student_copies(WIRE.name, student, Path("unwritten/lab.toml"))[Path("unwritten/lab01-answers.txt")].decode()
    for name, answer in (right_answers(WIRE, student.lower()) | changes).items():
        text = text.replace(f"\n{name} = \n", f"\n{name} = {answer}\n")
    return text


def hand_in(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def graded(submission):
    (grade,) = grade_answers(WIRE, [submission])
    return grade


def test_a_student_who_works_from_the_variant_gets_full_marks_and_one_who_copies_does_not():
    for student in ("s01", "s02"):
        assert cli("new", "lab01-wire", "--student", student, "--out", f"{student}/lab01-wire.toml").returncode == 0
    scenario = tomllib.loads(Path("s01/lab01-wire.toml").read_text())
    result = run(load("s01/lab01-wire.toml"), plots=False, pcap=True)
    # By hand: 58 bytes of headers around each payload, 16 more in the first, and 24 of FCS, preamble and gap.
    full, rest = divmod(scenario["traffic"][0]["size"], 1024)
    last = 58 + rest + -rest % 4
    on_wire = 2 * (1082 + 16 + 24) + (full - 1) * (1082 + 24) + last + 24 + 2 * 86
    answers = {
        "last_frame": last,
        "hello_fct": round(on_wire * 0.08 + 4 * int(scenario["topology"]["delay"].removesuffix("ns"))),
        "burst_fct": f"{fmean(flow['fct_ns'] for flow in result.flows if flow['traffic'] == 'burst'):.0f} ns",
        "marks": len(tshark(result.folder / "pcap/h2-s0.pcap", "frame.number", where="ip.dsfield.ecn == 3")),
        "peak_queue": max(port["peak_queue_bytes"] for port in result.ports) / 1000,
    }
    for student in ("s01", "s02"):
        file = Path(student, "lab01-answers.txt")
        file.write_text(re.sub(r"(\w+) = \n", lambda line: f"{line[1]} = {answers[line[1]]}\n", file.read_text()))
    shutil.copy("s01/lab01-wire.toml", "s02")  # which has no part in the grade
    assert cli("grade", "lab01-wire", "s01", "s02", "nobody").returncode == 0
    assert [list(row.values())[:3] for row in rows()] == [
        ["s01", "ok", "100.0"], ["s02", "ok", "0.0"], ["nobody", "error", "0"],
    ]  # fmt: skip
    assert list(rows()[0]) == ["submission", "status", "score", "detail"]


@pytest.mark.parametrize("lab", LABS.values(), ids=list(LABS))
def test_an_id_always_gives_its_own_scenario(lab):
    def scenario(student):
        return student_copies(lab.name, student, None)[Path(f"{lab.name}.toml")].decode()

    assert scenario(" Zoë7 ") == scenario("zoe\N{COMBINING DIAERESIS}7")
    documents = [tomllib.loads(scenario(f"s{number}")) | {"seed": 0} for number in range(60)]
    assert len(set(map(str, documents))) > 50


@pytest.mark.slow
@pytest.mark.parametrize("lab", LABS.values(), ids=list(LABS))
def test_another_students_answers_earn_little(lab):
    answers = [right_answers(lab, f"s{number}") for number in range(3)]
    right = [
        abs(copied[each.name] - own[each.name]) <= each.tolerance * own[each.name]
        for own, copied in permutations(answers, 2)
        for each in lab.questions
    ]
    assert fmean(right) < 1 / 3


@pytest.mark.parametrize(
    ("text", "unit", "readings"),
    [
        ("6690.5", "us", [6690.5]), ("6690,5", "us", [6690.5]), ("6,690.5 us", "us", [6690.5]),
        ("6.690,5", "us", [6690.5]), ("6 690.5", "us", [6690.5]), ("6'690.5", "us", [6690.5]),
        ("6.69e3", "us", [6690]), ("6.69 ms", "us", [6690]), ("~6.69 milliseconds", "us", [6690]),
        ("12\N{GREEK SMALL LETTER MU}s", "ns", [12_000]), ("1.5 MB", "kB", [1500]), ("2 KiB", "bytes", [2048]),
        ("514 B", "bytes", [514]), ("100 Gb/s", "GB/s", [12.5]), ("12.5 GB/s", "GB/s", [12.5]),
        ("17 packets", "", [17]), ("1,234,567", "", [1234567]), ("1,234", "", [1.234, 1234]), ("1.234", "", [1.234]),
        ("0,125", "", [0.125]), (".5", "", [0.5]),
    ],
)  # fmt: skip
def test_numbers_are_read_as_people_type_them(text, unit, readings):
    assert read_number(text, unit) == pytest.approx(readings)


@pytest.mark.parametrize("text", ["nan", "inf", "10 or 12", "10-12", "10 12", "1,2,3", "5 kB", "5 furlongs", "9" * 500])
def test_what_is_not_one_number_of_the_right_kind_is_refused(text):
    with pytest.raises(ValueError, match=r"not one number|not one of time"):
        read_number(text, "us")


def test_the_tolerance_is_the_stated_one():
    right = right_answers(WIRE, "a")
    hand_in(
        "a.txt", filled("a", burst_fct=right["burst_fct"] * 1.009, peak_queue=right["peak_queue"] * 0.989, marks="")
    )
    assert "to within 1%" in Path("a.txt").read_text()
    grade = graded("a.txt")
    assert (grade.score, "marks is blank" in grade.detail, "peak_queue is" in grade.detail) == (60, True, True)


def test_files_as_they_are_saved_and_handed_in_get_the_clean_ones_score():
    text = filled("A1")
    hand_in("windows/lab01-answers.txt.txt", b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    hand_in("nested/lab 1/doe_17_Lab01-Answers (1).txt", re.sub(r"(?m)^(\w+) = (.*)", r"  \1: “\2”  ", text).upper()
            .replace("BYTES", "bytes"))  # fmt: skip
    hand_in("nested/__MACOSX/._lab01-answers.txt", b"\0\5\x16\7\xff")
    hand_in("nested/lab02-answers.txt", b"\xff")
    hand_in("nested/lab01-answers.txt~", filled("A1", marks=1))
    hand_in("remarks/lab01-answers.txt", "My answers\n" + re.sub(r"(?m)(= [\d.]+)$", r"\1  # from run 2", text))
    archives = [shutil.make_archive("packed", kind, "nested") for kind in ("zip", "gztar")]
    hand_in("remarks/lab01-answers-to-the-questions.txt", "The last frame is padded.")
    hand_in("uploaded/work.zip", Path("packed.zip").read_bytes())
    hand_in("uploaded/plot.py", "")
    hand_in("renamed/lab01-answers.txt", blank_file(WIRE, "A1"))
    hand_in("renamed/my-answers.txt", text)
    for number in range(300):
        hand_in(f"checkout/sources/{number}.py", "")
    hand_in("checkout/lab01-answers.txt", text)
    archives.append(shutil.make_archive("checkout", "zip", "checkout"))
    archives.append(shutil.copy("packed.tar.gz", "compressed.tar"))  # as from `tar czf compressed.tar`
    folders = ["windows", "nested", "remarks", "uploaded", "renamed"]
    grades = list(grade_answers(WIRE, [*folders, "windows/lab01-answers.txt.txt", *archives]))
    assert [(each.status, each.score) for each in grades] == [("ok", 100)] * 10
    assert "not `name = answer`: 1." in grades[2].detail


def test_what_cannot_be_graded_says_why():
    text = filled("a")
    hand_in("utf16/lab01-answers.txt", text.encode("utf-16"))
    hand_in("other/answers.txt", text.replace("lab = lab01-wire", "lab = lab02-incast"))
    hand_in("nameless/lab01-answers.txt", text.replace("student = a", ""))
    hand_in("two/lab01-answers.txt", text)
    hand_in("two/lab01-answers-final.txt", filled("a", marks=1))
    hand_in("broken.zip", b"PK")
    hand_in("endless.tar.gz", gzip.compress(bytes(2**20)) * 300)
    Path("link").mkdir()
    Path("link/lab01-answers.txt").symlink_to("../two/lab01-answers.txt")
    os.mkfifo("link/answers.txt")
    causes = {
        "utf16": "save it as UTF-8", "other": "is for lab02-incast", "nameless": "student = ID", "two": "that differ",
        "broken.zip": "cannot be unpacked", "link": "has no lab01-answers.txt", "endless.tar.gz": "more than 256 MiB",
    }  # fmt: skip
    for grade in grade_answers(WIRE, list(causes)):
        assert (grade.status, grade.score, causes[grade.submission] in grade.detail) == ("error", 0, True)
    hand_in("guesses.txt", f"{text}marks = 1\n")
    assert (graded("guesses.txt").score, "marks has several answers" in graded("guesses.txt").detail) == (80, True)


def test_students_text_stays_text_and_a_repeated_id_is_pointed_out():
    text = filled("a", marks='=1+1,"x"\x1b[2J')
    names = ["=SUM(A1);=B1", 'b, "c"\nd', os.fsdecode(b"caf\xe9")]
    for name in names:
        hand_in(f"{name}/lab01-answers.txt", text)
    done = cli("grade", "lab01-wire", *names)
    assert [row["submission"] for row in rows()] == ["'=SUM(A1);'=B1", 'b, "c" d', "caf?"]
    assert all(row["detail"].startswith("3 submissions have this ID") and "=1+1" in row["detail"] for row in rows())
    assert "\x1b" not in done.stdout + Path("grades.csv").read_text() and "3 submissions" in done.stderr


def test_nothing_of_the_users_is_overwritten():
    Path("lab01-answers.txt").write_text("an evening's work")
    with pytest.raises(InputError, match=r"lab01-answers\.txt: already there"):
        student_copies("lab01-wire", "a", None)
    done = cli("grade", "lab01-wire", ".", "--out", "lab01-answers.txt")
    assert (done.returncode, Path("lab01-answers.txt").read_text()) == (2, "an evening's work")


@pytest.mark.parametrize(
    ("name", "student", "message"), [("incast", "a", "no such lab"), ("lab01-wire", " ", "printable characters")]
)
def test_a_variant_needs_a_lab_and_an_id(name, student, message):
    with pytest.raises(InputError, match=message):
        student_copies(name, student, None)
