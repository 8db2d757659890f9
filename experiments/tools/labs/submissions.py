"""Finds the answers file or the controller in what a student handed in: a file, a folder or an archive."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from experiments.scenario.built_in import built_in_scenarios
from experiments.scenario.inputs import INPUTS_FOLDER
from experiments.support.errors import InputError
from experiments.support.text_tables import MIB, read_text
from experiments.tools.labs.answers import Answers, file_name, read_answers
from experiments.tools.labs.archives import Wanted, is_archive, unpack
from experiments.tools.labs.catalogue import STARTER
from experiments.tools.labs.lab import Lab

_SKIPPED_FOLDERS = {"__MACOSX", "site-packages", INPUTS_FOLDER}  # the last has a result's copies of earlier attempts


@contextmanager
def _opened(submission: Path, wanted: Wanted) -> Iterator[Path]:
    """Yields the submission, or for an archive a folder with the wanted files in it."""
    if not (submission.is_file() or submission.is_dir()):
        raise InputError(f"{submission}: there is no such file or folder")
    if submission.is_dir() and not _files(submission, wanted):
        # A course's web site gives each student a folder, and puts whatever they uploaded into it.
        archives = [path for path in submission.iterdir() if is_archive(path) and not path.is_symlink()]
        submission = archives[0] if len(archives) == 1 else submission
    if not is_archive(submission):
        yield submission
        return
    with TemporaryDirectory(prefix="fabriclab-") as name:
        try:
            unpack(submission, wanted, Path(name))
        except Exception as error:  # each format and each compression has errors of its own
            raise InputError(f"{submission}: cannot be unpacked: {error}") from None
        try:
            yield Path(name)
        except InputError as error:
            raise InputError(str(error).replace(name, str(submission))) from None


def _is_visible(path: PurePosixPath) -> bool:
    """Leaves out what editors and file managers hide."""
    return not any(part.startswith(".") or part in _SKIPPED_FOLDERS for part in path.parts)


def _is_answers(path: PurePosixPath) -> bool:
    return _is_visible(path) and _is_named_answers(path.name)


def _is_named_answers(name: str) -> bool:
    return "answers" in name.lower() and Path(name).suffix.lower() in (".txt", "")


def _is_script(path: PurePosixPath) -> bool:
    return _is_visible(path) and path.suffix.lower() == ".py"


def _files(folder: Path, wanted: Wanted) -> list[Path]:
    """Follows no link, which could lead to another student's work or to any file that root can read."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    own = (path for path in paths if wanted(PurePosixPath(path.relative_to(folder).as_posix())))
    return sorted(path for path in own if path.is_file() and not path.is_symlink())


def find_answers(lab: Lab, submission: Path) -> Answers:
    with _opened(submission, _is_answers) as place:
        paths = [place] if place.is_file() else _files(place, _is_answers)
        # One folder may hold the files of several labs, and the damage in another lab's does not matter.
        named = [path for path in paths if file_name(lab).partition("-")[0] in path.name.lower()] or paths
        found, errors = {}, []
        for path in paths:
            try:
                found[path] = read_answers(path)
            except InputError as error:
                errors += [error] if path in named else []
        ours = {path: each for path, each in found.items() if each.lab == lab.name or (not each.lab and path in named)}
        filled = {path: answers for path, answers in ours.items() if answers.given}
        if errors and not filled:  # otherwise it was a report with such a name
            raise errors[0]
        if not ours:
            others = "".join(f"; {path.name} is for {answers.lab}" for path, answers in found.items())
            raise InputError(f"{place}: has no {file_name(lab)}{others}")
        first, *rest = (filled or ours).values()
        if any(answers != first for answers in rest):
            raise InputError(f"{place}: has answers files that differ ({_names(list(ours))}); grade one of them")
        return first


def find_controller(submission: Path) -> tuple[str, str]:
    """Returns the name and the text of the controller's file."""
    with _opened(submission, _is_script) as place:
        if place.is_file() and _is_named_answers(place.name):
            raise InputError(f"{place}: is an answers file and not a controller; add --answers to grade it")
        path = place if place.is_file() else _controller_in(place)
        return path.name, read_text(path, MIB)


def _controller_in(folder: Path) -> Path:
    texts = {path: _to_compare(path) for path in _files(folder, _is_script)}
    own = {path: text for path, text in texts.items() if path.name == STARTER or "protocols.cc" in text}
    starter = read_text(built_in_scenarios()["lab05-controller"].with_name(STARTER))
    own = {path: text for path, text in own.items() if text.split() != starter.split()} or own
    own = {path: text for path, text in own.items() if path.name == STARTER} or own
    if not own:
        raise InputError(f"{folder}: has no {STARTER}, and no other Python file in UTF-8 that imports protocols.cc")
    if len(set(own.values())) > 1:
        raise InputError(f"{folder}: has several controllers ({_names(list(own))}); grade one of them")
    return next(iter(own))


def _to_compare(path: Path) -> str:
    """Reads a file in any case, since only the one that is graded has to be valid text."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MIB)


def _names(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths)
