"""Reads result folders. Tables are lists of dicts, with numbers as numbers and None for an empty cell."""

import json
import os
import tomllib
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from experiments.results import FORMAT
from experiments.results.files import Row, read_cells, read_csv, read_heading
from experiments.support.errors import InputError, suggest

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_NODE_COLUMNS = {"src", "dst", "node", "peer", "host", "where", "path", "slowest_gpu", "last_to_start"}
_NAME_COLUMNS = {"traffic", "collective", "algorithm", "case", "folder", "variable", "name"}
_STATUS_COLUMNS = {
    "status",
    "cause",
    "stopped",
    "recovery",
    "event",
    "detail",
    "role",
    "state",
    "limit",
    "bottleneck",
    "held_by",
}
_TEXT_COLUMNS = _NODE_COLUMNS | _NAME_COLUMNS | _STATUS_COLUMNS

# Each table's file, by its name in Python.
_RUN_FILES = {
    "flows": "flows.csv",
    "collectives": "collectives.csv",
    "steps": "steps.csv",
    "step_collectives": "step_collectives.csv",
    "timeline": "timeline.csv",
    "slowdown_by_size": "slowdown.csv",
    "events": "events.csv",
    "packets": "packets.csv",
    "ports": "ports.csv",
    "priorities": "priorities.csv",
    "hosts": "hosts.csv",
    "connections": "connections.csv",
    "hops": "hops.csv",
    "ideal_times": "ideal.csv",
    "host_limits": "host_limits.csv",
    "port_series": "series/ports.csv",
    "priority_series": "series/priorities.csv",
    "sender_series": "series/senders.csv",
    "controller_series": "series/controllers.csv",
}
_STUDY_FILES = {"runs": "runs.csv", "means": "means.csv"}
_FILES = _STUDY_FILES | _RUN_FILES


class _Folder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scenario: dict[str, Any] = tomllib.loads((folder / "scenario.toml").read_text(encoding="utf-8"))

    def _table(self, name: str, optional: bool = False) -> list[Row]:
        return [] if optional and not (self.folder / name).exists() else read_csv(self.folder / name, _TEXT_COLUMNS)

    def _frame(self, name: str) -> "DataFrame":
        from experiments.results.frames import frame_of

        path = self.folder / _FILES[name]
        return frame_of(self._table(_FILES[name], True), read_heading(path) if path.exists() else [], _TEXT_COLUMNS)

    def _check_table_name(self, name: str, known: Collection[str]) -> None:
        if name not in known:
            raise InputError(f"{self.folder}: has no table named {name!r}; {suggest(str(name), known)}")

    def plot(self, name: str | None = None, style: str = "screen") -> "Figure":
        """Returns a plot as a Matplotlib figure, and without a name the report's main one.

        The style "paper" makes it one column wide, without a title.
        """
        from experiments.reporting.notebook import shown_figure

        return shown_figure(cast("Result | StudyResult", self), name, style)

    def _repr_html_(self) -> str:
        from experiments.reporting.notebook import summary_html

        return summary_html(cast("Result | StudyResult", self))


def _lazy_table(name: str, optional: bool = False) -> cached_property[list[Row]]:
    """Returns a property that reads a table on first use. An optional file that is missing has no rows."""
    return cached_property(lambda folder: folder._table(_FILES[name], optional))


class Result(_Folder):
    """The results of one run."""

    ports = _lazy_table("ports")
    priorities = _lazy_table("priorities", optional=True)
    hosts = _lazy_table("hosts", optional=True)
    connections = _lazy_table("connections")
    hops = _lazy_table("hops")
    port_series = _lazy_table("port_series")
    priority_series = _lazy_table("priority_series", optional=True)
    sender_series = _lazy_table("sender_series")
    controller_series = _lazy_table("controller_series")
    slowdown_by_size = _lazy_table("slowdown_by_size")
    events = _lazy_table("events")
    packets = _lazy_table("packets", optional=True)
    step_collectives = _lazy_table("step_collectives", optional=True)
    ideal_times = _lazy_table("ideal_times", optional=True)
    host_limits = _lazy_table("host_limits", optional=True)

    def __init__(self, folder: Path) -> None:
        self.summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
        if self.summary["format"] > FORMAT:
            raise InputError(f"{folder}: these results have format {self.summary['format']}; upgrade Fabriclab")
        super().__init__(folder)
        self.run: dict[str, Any] = json.loads((folder / "run.json").read_bytes())
        self.flows = self._table("flows.csv")
        self.collectives = self._table("collectives.csv")

    @cached_property
    def steps(self) -> list[Row]:
        return self._table("steps.csv") if self._has_training() else []

    @cached_property
    def timeline(self) -> list[Row]:
        return self._table("timeline.csv") if self._has_training() else []

    def __repr__(self) -> str:
        return f"<Result in {str(self.folder)!r}: {self.summary['status']}>"

    def table(self, name: str) -> "DataFrame":
        """Returns a table, such as "flows" or "port_series", as a new pandas DataFrame."""
        self._check_table_name(name, _RUN_FILES)
        return self._frame(name)

    def table_names(self) -> list[str]:
        """Returns the names of the tables that have rows."""
        return [name for name, file in _RUN_FILES.items() if (self.folder / file).exists() and self.count_rows(file)]

    def cells(self, name: str, *columns: str) -> Iterator[list[str]]:
        """Yields some columns of a CSV file as text, without keeping its rows in memory."""
        return read_cells(self.folder / name, columns)

    def count_rows(self, name: str) -> int:
        """Returns the number of lines below a CSV file's heading, without parsing them."""
        with (self.folder / name).open("rb") as file:
            return sum(1 for _ in file) - 1

    def _has_training(self) -> bool:
        return any(
            entry["kind"] in ("training", "trace") and entry["enabled"] for entry in self.scenario.get("traffic", ())
        )

    @property
    def is_flow_model(self) -> bool:
        """Whether the flow model made it. Every figure that only packets have is then None."""
        return bool(self.run.get("fidelity") == "flow")

    @property
    def ran_to_its_end(self) -> bool:
        """Whether all its traffic ended. A run that `stop_time` cut short is complete, but did not."""
        return self.summary["status"] == "complete" and not self.summary.get("stopped")

    def stops(self) -> list[str]:
        """Returns a sentence on what `stop_time` cut short, if it did."""
        return [self.summary["stopped"]] if self.summary.get("stopped") else []

    def failures(self) -> list[str]:
        return [f"the run failed: {self.summary['cause']}"] if self.summary["status"] == "failed" else []


class StudyResult(_Folder):
    """The results of a study: `runs` is runs.csv, and `results` opens each run that has a folder."""

    means = _lazy_table("means", optional=True)

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.runs = self._table("runs.csv")
        self.varied: list[str] = list(self.scenario.get("vary", {}))

    @cached_property
    def results(self) -> list[Result]:
        return [Result(self.folder / row["folder"]) for row in self.runs if row["folder"]]

    def __repr__(self) -> str:
        return f"<StudyResult in {str(self.folder)!r}: {len(self.runs)} runs>"

    def table(self, name: str) -> "DataFrame":
        """Returns "runs", "means", or a table of all runs together, as a new pandas DataFrame.

        In the last, each row begins with its run's case, varied keys, seed and folder.
        """
        from experiments.results.frames import stacked

        self._check_table_name(name, _FILES)
        if name in _STUDY_FILES:
            return self._frame(name)
        columns = list(self.runs[0])
        labels = [*columns[: columns.index("status")], "folder"]
        rows = [row for row in self.runs if row["folder"]]
        return stacked(zip(rows, (result.table(name) for result in self.results), strict=True), labels)

    def table_names(self) -> list[str]:
        """Returns the names of the tables that have rows."""
        of_runs = {name for result in self.results for name in result.table_names()}
        return ["runs", *(["means"] if self.means else []), *(name for name in _RUN_FILES if name in of_runs)]

    def stops(self) -> list[str]:
        count = sum(bool(row.get("stopped")) for row in self.runs)
        note = f"stop_time cut {count} of the {len(self.runs)} runs short, and their figures cover only what finished"
        return [note] if count else []

    def failures(self) -> list[str]:
        return [
            f"{row['folder'] or f'run {number}'} failed: {row['cause']}"
            for number, row in enumerate(self.runs, 1)
            if row["status"] == "failed"
        ]


def open_result(folder: str | os.PathLike[str]) -> Result | StudyResult:
    path = Path(folder)
    try:
        if (path / "runs.csv").exists():
            return StudyResult(path)
        if (path / "summary.json").exists():
            return Result(path)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: these results are damaged: {error}") from None
    raise InputError(f"{path}: holds no finished results: there is neither a summary.json nor a runs.csv")
