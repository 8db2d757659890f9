"""Reads result folders. Tables are lists of dicts, with numbers as numbers and None for an empty cell."""

import json
import os
import tomllib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from experiments.results import FORMAT
from experiments.results.files import Row, read_cells, read_csv
from experiments.support.errors import InputError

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


class _Folder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scenario: dict[str, Any] = tomllib.loads((folder / "scenario.toml").read_text(encoding="utf-8"))

    def _table(self, name: str, optional: bool = False) -> list[Row]:
        return [] if optional and not (self.folder / name).exists() else read_csv(self.folder / name, _TEXT_COLUMNS)


def _lazy_table(name: str, optional: bool = False) -> cached_property[list[Row]]:
    """Returns a property that reads a CSV file on first use. An optional file that is missing has no rows."""
    return cached_property(lambda folder: folder._table(name, optional))


class Result(_Folder):
    """The results of one run."""

    ports = _lazy_table("ports.csv")
    priorities = _lazy_table("priorities.csv", optional=True)
    hosts = _lazy_table("hosts.csv", optional=True)
    connections = _lazy_table("connections.csv")
    hops = _lazy_table("hops.csv")
    port_series = _lazy_table("series/ports.csv")
    priority_series = _lazy_table("series/priorities.csv", optional=True)
    sender_series = _lazy_table("series/senders.csv")
    controller_series = _lazy_table("series/controllers.csv")
    slowdown_by_size = _lazy_table("slowdown.csv")
    packets = _lazy_table("packets.csv", optional=True)
    events = _lazy_table("events.csv")
    step_collectives = _lazy_table("step_collectives.csv", optional=True)
    ideal_times = _lazy_table("ideal.csv", optional=True)
    host_limits = _lazy_table("host_limits.csv", optional=True)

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

    means = _lazy_table("means.csv", optional=True)

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.runs = self._table("runs.csv")
        self.varied: list[str] = list(self.scenario.get("vary", {}))

    @cached_property
    def results(self) -> list[Result]:
        return [Result(self.folder / row["folder"]) for row in self.runs if row["folder"]]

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
