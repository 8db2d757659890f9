"""Unpacks some files of a student's archive, which chooses neither where they go nor how much is unpacked."""

import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from experiments.support.text_tables import MIB

Wanted = Callable[[PurePosixPath], bool]  # gets a file's path within a submission

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_MAX_FILES = 5000  # of those that are wanted; a checkout of Fabriclab has about a thousand Python files
_MAX_UNPACKED = 256 * MIB
_TOO_LARGE = f"it holds more than {_MAX_UNPACKED // MIB} MiB or {_MAX_FILES:,} files; hand in only the lab's own files"


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def unpack(archive: Path, wanted: Wanted, folder: Path) -> None:
    """Gives each wanted file a subfolder of its own. One that is cut off here is refused when it is read."""
    members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    size = 0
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
            if not entry.is_dir() and wanted(member):
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    # For the others, zipfile unpacks any amount at once.
                    raise ValueError("it uses an unusual compression; pack it as a plain zip file")
                yield member, archive.open(entry)


class _BoundedTar(tarfile.TarFile):
    """Is given the decompressed stream by `open`. A plain TarFile would read any amount of it to find a file."""

    def __init__(self, name: None, mode: Literal["r"], fileobj: IO[bytes]) -> None:
        content = fileobj.read(_MAX_UNPACKED + 1)
        if len(content) > _MAX_UNPACKED:
            raise ValueError(_TOO_LARGE)
        super().__init__(name, mode, io.BytesIO(content))


def _tar_members(path: Path, wanted: Wanted) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with path.open("rb") as packed, _BoundedTar.open(fileobj=packed) as tar:
        for item in tar:
            member = PurePosixPath(item.name)
            if item.isfile() and wanted(member) and (file := tar.extractfile(item)):
                yield member, file
