"""Finds the answers file or the controller in what a student handed in: a file, a folder or an archive."""

import os
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

from experiments.scenario.built_in import built_in_scenarios
from experiments.scenario.inputs import INPUTS_FOLDER
from experiments.support.errors import InputError
from experiments.support.text_tables import MIB, read_text
from experiments.tools.labs.answers import Answers, file_name, read_answers
from experiments.tools.labs.catalogue import STARTER
from experiments.tools.labs.lab import Lab

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_MAX_FILES = 200  # of those that could be answers or a controller
_SKIPPED_FOLDERS = {"__MACOSX", "site-packages", INPUTS_FOLDER}  # the last has a result's copies of earlier attempts


@contextmanager
def opened(submission: Path) -> Iterator[Path]:
    """Yields the submission, or for an archive a folder with the files in it that could matter."""
    if not (submission.is_file() or submission.is_dir()):
        raise InputError(f"{submission}: there is no such file or folder")
    if submission.is_dir() and not _files(submission):
        # A course's web site gives each student a folder, and puts whatever they uploaded into it.
        archives = [path for path in submission.iterdir() if _is_archive(path) and not path.is_symlink()]
        submission = archives[0] if len(archives) == 1 else submission
    if not _is_archive(submission):
        yield submission
        return
    with TemporaryDirectory(prefix="fabriclab-") as name:
        try:
            for number, (member, file) in enumerate(_members(submission)):
                if number == _MAX_FILES:
                    raise ValueError(f"it has more than {_MAX_FILES} answers files and Python files")
                # The archive chooses neither the folder nor the size. A file that is cut off is refused later.
                copy = Path(name, str(number), member.name)
                copy.parent.mkdir()
                copy.write_bytes(file.read(4 * MIB + 4))
        except Exception as error:  # each format and each compression has errors of its own
            raise InputError(f"{submission}: cannot be unpacked: {error}") from None
        try:
            yield Path(name)
        except InputError as error:
            raise InputError(str(error).replace(name, str(submission))) from None


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_ARCHIVES) and path.is_file()


def _members(path: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                member = PurePosixPath(entry.filename.replace("\\", "/"))  # as Windows PowerShell writes them
                if not entry.is_dir() and _could_matter(member):
                    yield member, archive.open(entry)
        return
    with tarfile.open(path) as tar:
        for item in tar:
            if item.isfile() and _could_matter(PurePosixPath(item.name)) and (file := tar.extractfile(item)):
                yield PurePosixPath(item.name), file


def _could_matter(path: PurePosixPath) -> bool:
    """Leaves out what editors and file managers hide, and their backups, whose names end differently."""
    is_hidden = any(part.startswith(".") or part in _SKIPPED_FOLDERS for part in path.parts)
    return not is_hidden and (_is_answers(path.name) or path.suffix.lower() == ".py")


def _is_answers(name: str) -> bool:
    return "answers" in name.lower() and Path(name).suffix.lower() in (".txt", "")


def _files(folder: Path) -> list[Path]:
    """Follows no link, which could lead to another student's work or to any file that root can read."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    wanted = (path for path in paths if _could_matter(PurePosixPath(path.relative_to(folder).as_posix())))
    return sorted(path for path in wanted if path.is_file() and not path.is_symlink())


def find_answers(lab: Lab, submission: Path) -> Answers:
    if submission.is_file():
        paths = [submission]
    else:
        paths = [path for path in _files(submission) if _is_answers(path.name)]
        # One folder may hold the files of several labs, and the damage in another lab's does not matter.
        paths = [path for path in paths if file_name(lab).partition("-")[0] in path.name.lower()] or paths
    found, errors = {}, []
    for path in paths:
        try:
            found[path] = read_answers(path)
        except InputError as error:
            errors.append(error)
    ours = {path: answers for path, answers in found.items() if answers.lab in (lab.name, "")}
    if errors and not any(answers.given for answers in ours.values()):  # otherwise it was a report with such a name
        raise errors[0]
    if not ours:
        others = "".join(f"; {path.name} is for {answers.lab}" for path, answers in found.items())
        raise InputError(f"{submission}: has no {file_name(lab)}{others}")
    first, *rest = ({path: answers for path, answers in ours.items() if answers.given} or ours).values()
    if any(answers != first for answers in rest):
        raise InputError(f"{submission}: has answers files that differ ({_names(list(ours))}); grade one of them")
    return first


def find_controller(submission: Path) -> tuple[str, str]:
    """Returns the name and the text of the controller's file."""
    if submission.is_file():
        if _is_answers(submission.name):
            raise InputError(f"{submission}: is an answers file and not a controller; add --answers to grade it")
        return submission.name, read_text(submission, MIB)
    scripts = [path for path in _files(submission) if path.suffix.lower() == ".py"]
    texts = {path: read_text(path, MIB) for path in scripts if path.name == STARTER or _imports_controller(path)}
    starter = read_text(built_in_scenarios()["lab05-controller"].with_name(STARTER))
    texts = {path: text for path, text in texts.items() if text.split() != starter.split()} or texts
    texts = {path: text for path, text in texts.items() if path.name == STARTER} or texts
    if not texts:
        raise InputError(f"{submission}: has no {STARTER}, and no other Python file that imports protocols.cc")
    if len(set(texts.values())) > 1:
        raise InputError(f"{submission}: has several controllers ({_names(list(texts))}); grade one of them")
    path, text = next(iter(texts.items()))
    return path.name, text


def _imports_controller(path: Path) -> bool:
    with path.open("rb") as file:
        return b"protocols.cc" in file.read(MIB)


def _names(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths)
