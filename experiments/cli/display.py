"""Progress and tables in the terminal. Users' names are never read as markup."""

import shutil
import sys
from datetime import timedelta
from pathlib import Path
from time import monotonic
from typing import Self

import click
from rich.cells import cell_len

from experiments.reporting.assumptions import assumptions
from experiments.reporting.escaping import one_line
from experiments.reporting.study_tables import tables_of
from experiments.reporting.tables import Table
from experiments.results.reading import Result, StudyResult

_SECONDS_BETWEEN_LINES = 10


class ProgressDisplay:
    """Shows progress: a bar on a terminal, and elsewhere a line for each run and one every ten seconds."""

    def __init__(self, labels: list[str]) -> None:
        self._labels = list(map(one_line, labels))
        self._shares: dict[int, float] = {}
        self._done = 0.0
        self._kept = 0  # runs that had finished earlier
        self._started = self._shown = monotonic()
        self._bar = None
        if sys.stderr is not None and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
            # With no thread of its own, since a study forks.
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
            self._task = self._bar.add_task("", total=len(labels))

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()
        if self._kept:
            click.echo(f"note: kept {self._kept} finished runs; --force would run them again", err=True)

    def update(self, number: int, done: float) -> None:
        is_new, label = number not in self._shares, self._labels[number]
        self._kept += is_new and done == 1
        self._done += done - self._shares.get(number, 0.0)
        self._shares[number] = done
        if self._bar is not None:
            self._bar.update(self._task, completed=self._done, description=f"{self._time_left()}  {label}")
            if monotonic() > self._shown + 0.1:
                self._shown = monotonic()
                self._bar.refresh()
        elif is_new and done < 1 and len(self._labels) > 1:
            click.echo(label, err=True)
        elif monotonic() > self._shown + _SECONDS_BETWEEN_LINES:
            self._shown = monotonic()
            click.echo(f"{self._done / len(self._labels):.0%} done, {self._time_left()}", err=True)

    def _time_left(self) -> str:
        if self._done - self._kept < 1e-6:
            return "starting"
        seconds = (monotonic() - self._started) * (len(self._labels) - self._done) / (self._done - self._kept)
        return f"about {timedelta(seconds=round(seconds))} left"


def show_table(table: Table) -> None:
    """Prints a table. A narrow terminal may wrap its lines, but no figure is ever cut short.

    It is laid out here, since importing and using Rich's tables takes longer than a small run.
    """
    height = max((column.heading.count("\n") + 1 for column in table.columns), default=0)
    columns = []
    for column in table.columns:
        heading = column.heading.split("\n")
        cells = [*[""] * (height - len(heading)), *heading, *(one_line(column.show(row)) for row in table.rows)]
        width = max(map(cell_len, cells))
        justify = str.rjust if column.is_figure else str.ljust
        columns.append([justify(cell, width + len(cell) - cell_len(cell)) for cell in cells])
    widest = sum(cell_len(cells[0]) + 2 for cells in columns) - 1
    gap = " " if sys.stdout.isatty() and widest > shutil.get_terminal_size().columns else "  "
    lines = [gap.join(cells) for cells in zip(*columns, strict=True)]
    rule = "─" if (sys.stdout.encoding or "utf-8").lower().startswith("utf") else "-"
    click.secho("\n".join([one_line(table.title), *lines[:height]]), bold=True)
    click.echo("\n".join([rule * max(map(cell_len, lines[:1]), default=0), *lines[height:], ""]))


def show_result(result: Result | StudyResult) -> None:
    for table in tables_of(result):
        show_table(table)
    for note in result.stops():
        click.echo(f"note: {one_line(note)}\n")
    show_assumptions(result)
    show_files(result)


def show_assumptions(result: Result | StudyResult) -> None:
    for note in assumptions([result] if isinstance(result, Result) else result.results, with_path=True):
        click.echo(f"note: {one_line(note)}\n")


def show_failures(failures: list[str]) -> int:
    """Prints each failure, and returns the exit status."""
    for failure in failures:
        click.echo(f"error: {failure}", err=True)
    return 1 if failures else 0


def show_files(result: Result | StudyResult) -> None:
    click.echo(f"Results  {result.folder}")
    show_report_files(result.folder)
    if (result.folder / "timeline.json").exists():
        click.echo(f"Trace    {result.folder / 'timeline.json'}")
    click.echo(f"Report   {result.folder / 'report.html'}")


def show_report_files(folder: Path) -> None:
    plots = sorted(folder.glob("plots/*.png"))
    for number, path in enumerate(plots):
        click.echo(f"{'' if number else 'Plots':8} {path}")
    if plots:
        click.echo(f"{'':8} each also as SVG and PDF, with its data as CSV")
    if (folder / "tables").is_dir():
        click.echo(f"Tables   {folder / 'tables'} (Markdown and LaTeX)")
