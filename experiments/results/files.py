"""Writes files atomically, and CSV that a spreadsheet will not run as formulas."""

import csv
import errno
import io
import os
import re
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from operator import call
from pathlib import Path
from typing import Any, TextIO

from protocols.units import NS

Row = dict[str, Any]
Content = str | bytes | Callable[[TextIO], None]  # a function writes a text that is too long to hold in memory

MANIFEST = ".written"  # the digest of the scenario, then each file that its run wrote

_NEEDS_GUARD = ("=", "+", "-", "@", "\t", "\r", "'")
_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT], "free some space, or write to another disk"),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], "choose a folder that you can write to"),
}


class WriteError(OSError):
    """Results could not be written. This ends a study, since its next run would fail too."""


class Number(str):
    """A number that is already formatted as text."""


def nanoseconds(picoseconds: int) -> float | Number:
    if 0 <= picoseconds < 10**15:  # a float holds those 15 digits exactly, and is written much faster
        return picoseconds / NS
    whole, rest = divmod(picoseconds, NS)
    return Number(f"{whole}.{rest:03d}".rstrip("0") if rest else f"{whole}.0")


def file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:60] or "unnamed"


def give_to_sudo_caller(path: Path) -> None:
    """Hands a new file or folder to the user who ran sudo, so that even a killed run leaves nothing owned by root."""
    user, group = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if sys.platform != "win32" and os.geteuid() == 0 and user.isdecimal() and group.isdecimal():
        with suppress(OSError):  # a virtual machine's shared folder has no owners to change
            os.chown(path, int(user), int(group), follow_symlinks=False)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns any OSError into a WriteError that names `path` and a remedy."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        reason = "; ".join(filter(None, [error.strerror, _REMEDIES.get(error.errno)]))
        raise WriteError(error.errno, reason, str(path)) from None


def make_folder(folder: Path) -> None:
    with writing(folder):
        if folder.is_dir():
            return
        new_folders = [each for each in (folder, *folder.parents) if not each.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    for each in new_folders:
        give_to_sudo_caller(each)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def discard_partial(path: Path) -> None:
    """Removes what a failure or a kill left of an attempt to write `path`."""
    shutil.rmtree(_partial(path), ignore_errors=True)
    with suppress(OSError):
        _partial(path).unlink()


def _write(path: Path, content: Content) -> None:
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        content(file)


def write_together(contents: Mapping[Path, Content]) -> None:
    """Writes all files before it replaces any. The last one, which names the others, exists only when all are new."""
    *others, last = contents
    try:
        for path, content in contents.items():
            make_folder(path.parent)
            with writing(path):
                _partial(path).unlink(missing_ok=True)
                _write(_partial(path), content)
            give_to_sudo_caller(_partial(path))
        if others:
            with writing(last):
                last.unlink(missing_ok=True)
        for path in contents:
            with writing(path):
                _partial(path).replace(path)
    except BaseException:
        for path in contents:
            discard_partial(path)
        raise


def write_whole(path: Path, content: Content) -> None:
    write_together({path: content})


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder for files that grow during a run, and moves them to `folder` on success."""
    stage = _partial(folder)
    make_folder(stage)
    try:
        yield stage
        make_folder(folder)
        for path in sorted(stage.iterdir()):
            list_in_manifest(folder / path.name)
            path.replace(folder / path.name)
    except OSError as error:
        if Path(str(error.filename)).parent != stage:
            raise
        with writing(folder / Path(error.filename).name):
            raise
    finally:
        discard_partial(folder)


def list_in_manifest(path: Path) -> None:
    """Lists a file in its result folder's manifest, so that a later run may remove it."""
    for folder in (path.parent, path.parent.parent):
        if (folder / MANIFEST).exists():
            with writing(path), (folder / MANIFEST).open("a", encoding="utf-8") as manifest:
                manifest.write(f"{path.relative_to(folder).as_posix()}\n")
            return


def write_result(path: Path, content: Content) -> None:
    list_in_manifest(path)
    write_whole(path, content)


def _guarded(cells: Sequence[object]) -> list[object]:
    return [f"'{cell}" if type(cell) is str and cell.startswith(_NEEDS_GUARD) else cell for cell in cells]


def csv_cells(cells: Sequence[object]) -> str:
    """Returns cells as `write_csv` writes them, for a caller that repeats them in many lines of its own."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(_guarded(cells))
    return text.getvalue().removesuffix("\n")


def write_lines(path: Path, columns: Sequence[str], lines: Iterable[str]) -> None:
    """Writes a CSV file whose rows are already text, without their line endings."""
    write_result(path, "\n".join([csv_cells(columns), *lines, ""]))


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def write_rows(file: TextIO) -> None:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(map(_guarded, rows))

    write_result(path, write_rows)


def read_csv(path: Path, text_columns: Collection[str]) -> list[Row]:
    """Returns a file's rows. Cells outside `text_columns` become numbers where they can, and None where empty."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.reader(file)
        columns = next(rows, [])
        # Most cells repeat an earlier one of their column, and can then share its value.
        parsers = [lru_cache(1024)(_text if name in text_columns else _parse) for name in columns]
        return [dict(zip(columns, map(call, parsers, row), strict=True)) for row in rows if row]


def read_heading(path: Path) -> list[str]:
    with path.open(newline="", encoding="utf-8") as file:
        return next(csv.reader(file), [])


def read_cells(path: Path, columns: Sequence[str]) -> Iterator[list[str]]:
    """Yields each row's cells in these columns as text. For a large file that is far cheaper than `read_csv`."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.reader(file)
        places = list(map(next(rows, []).index, columns))
        for row in rows:
            yield [row[place].removeprefix("'") for place in places]


def _text(cell: str) -> str:
    return cell.removeprefix("'")


def _parse(cell: str) -> object:
    if not cell:
        return None
    try:
        return int(cell) if cell.isdecimal() else float(cell)
    except ValueError:
        return _text(cell)
