"""Finds the answers file or the controller in what a student handed in: a file, a folder or an archive."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, Any

from experiments.scenario.built_in import built_in_scenarios
from experiments.scenario.inputs import INPUTS_FOLDER
from experiments.support.errors import InputError
from experiments.support.text_tables import MIB, read_text
from experiments.tools.labs.answers import Answers, file_name, read_answers
from experiments.tools.labs.catalogue import STARTER
from experiments.tools.labs.lab import Lab

Wanted = Callable[[str], bool]  # whether a file of this name could be the one to grade

_TAR_OPENERS: dict[str, Callable[[Path, str], Any]] = {
    ".tar": open, ".gz": gzip.open, ".tgz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open,
}  # fmt: skip
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_MAX_FILES = 5000  # of those that are wanted; a checkout of Fabriclab has about a thousand Python files
_MAX_UNPACKED = 256 * MIB
_SKIPPED_FOLDERS = {"__MACOSX", "site-packages", INPUTS_FOLDER}  # the last has a result's copies of earlier attempts
_TOO_LARGE = f"it holds more than {_MAX_UNPACKED // MIB} MiB or {_MAX_FILES:,} files; hand in only the lab's own files"


@contextmanager
def _opened(submission: Path, wanted: Wanted) -> Iterator[Path]:
    """Yields the submission, or for an archive a folder with the wanted files in it."""
    if not (submission.is_file() or submission.is_dir()):
        raise InputError(f"{submission}: there is no such file or folder")
    if submission.is_dir() and not _files(submission, wanted):
        # A course's web site gives each student a folder, and puts whatever they uploaded into it.
        archives = [path for path in submission.iterdir() if _is_archive(path) and not path.is_symlink()]
        submission = archives[0] if len(archives) == 1 else submission
    if not _is_archive(submission):
        yield submission
        return
    with TemporaryDirectory(prefix="fabriclab-") as name:
        try:
            _unpack(submission, wanted, Path(name))
        except Exception as error:  # each format and each compression has errors of its own
            raise InputError(f"{submission}: cannot be unpacked: {error}") from None
        try:
            yield Path(name)
        except InputError as error:
            raise InputError(str(error).replace(name, str(submission))) from None


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_ARCHIVES) and path.is_file()


def _unpack(archive: Path, wanted: Wanted, folder: Path) -> None:
    """The archive chooses neither the folders nor the sizes. A file that is cut off here is refused later."""
    members, size = _zip_members if archive.suffix.lower() == ".zip" else _tar_members, 0
    for number, (member, file) in enumerate(members(archive, wanted)):
        copy = folder / str(number) / member.name
        copy.parent.mkdir()
        size += copy.write_bytes(file.read(4 * MIB + 4))
        if number == _MAX_FILES or size > _MAX_UNPACKED:
            raise ValueError(_TOO_LARGE)


def _zip_members(path: Path, wanted: Wanted) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            member = PurePosixPath(entry.filename.replace("\\", "/"))  # as Windows PowerShell writes them
            if not entry.is_dir() and _is_visible(member) and wanted(member.name):
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    # For the others, zipfile unpacks any amount at once.
                    raise ValueError("it uses an unusual compression; pack it as a plain zip file")
                yield member, archive.open(entry)


def _tar_members(path: Path, wanted: Wanted) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with _TAR_OPENERS[path.suffix.lower()](path, "rb") as packed:
        content = packed.read(_MAX_UNPACKED + 1)  # tarfile itself would unpack any amount to find the next file
    if len(content) > _MAX_UNPACKED:
        raise ValueError(_TOO_LARGE)
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
        for item in tar:
            member = PurePosixPath(item.name)
            if item.isfile() and _is_visible(member) and wanted(member.name) and (file := tar.extractfile(item)):
                yield member, file


def _is_visible(path: PurePosixPath) -> bool:
    """Leaves out what editors and file managers hide."""
    return not any(part.startswith(".") or part in _SKIPPED_FOLDERS for part in path.parts)


def _is_answers(name: str) -> bool:
    return "answers" in name.lower() and Path(name).suffix.lower() in (".txt", "")


def _is_script(name: str) -> bool:
    return name.lower().endswith(".py")


def _files(folder: Path, wanted: Wanted) -> list[Path]:
    """Follows no link, which could lead to another student's work or to any file that root can read."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names if wanted(name))
    visible = (path for path in paths if _is_visible(PurePosixPath(path.relative_to(folder).as_posix())))
    return sorted(path for path in visible if path.is_file() and not path.is_symlink())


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
        if place.is_file() and _is_answers(place.name):
            raise InputError(f"{place}: is an answers file and not a controller; add --answers to grade it")
        path = place if place.is_file() else _controller_in(place)
        return path.name, read_text(path, MIB)


def _controller_in(folder: Path) -> Path:
    """Compares the files as bytes, so that one which is not meant need not be readable as text."""
    contents = {path: _words(path) for path in _files(folder, _is_script)}
    own = {path: words for path, words in contents.items() if path.name == STARTER or b"protocols.cc" in words}
    starter = _words(built_in_scenarios()["lab05-controller"].with_name(STARTER))
    own = {path: words for path, words in own.items() if words != starter} or own
    own = {path: words for path, words in own.items() if path.name == STARTER} or own
    if not own:
        raise InputError(f"{folder}: has no {STARTER}, and no other Python file in UTF-8 that imports protocols.cc")
    if len(set(own.values())) > 1:
        raise InputError(f"{folder}: has several controllers ({_names(list(own))}); grade one of them")
    return next(iter(own))


def _words(path: Path) -> bytes:
    with path.open("rb") as file:
        return b" ".join(file.read(MIB).removeprefix(BOM_UTF8).split())


def _names(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths)
