"""Reads what `fabriclab perf` adds to its study's folder: a row for each size, and the verdict on a log."""

import json
from typing import Any

from experiments.results.files import Row, read_csv
from experiments.results.reading import StudyResult


def sweep_rows(study: StudyResult) -> list[Row]:
    """Returns the rows of perf.csv, or none if the study is not a sweep."""
    if not study.scenario or not (study.folder / "perf.csv").exists():  # a comparison has no scenario and no folder
        return []
    return read_csv(study.folder / "perf.csv", ["type", "redop", "algorithm"])


def verdict_of(study: StudyResult) -> dict[str, Any]:
    """Returns verdict.json, or nothing if the study was not judged against a log."""
    if not sweep_rows(study) or not (study.folder / "verdict.json").exists():
        return {}
    return dict(json.loads((study.folder / "verdict.json").read_bytes()))


def verdict_findings(study: StudyResult) -> list[str]:
    verdict = verdict_of(study)
    return [*verdict.get("sentences", ()), *verdict.get("notes", ())]
