"""Writes runs.csv, with a row for each run of a study, and means.csv over its seeds."""

from pathlib import Path

from experiments.results.fairness import competing_fairness
from experiments.results.figures import collective_figures, flow_figures, step_figures
from experiments.results.files import Row, write_csv
from experiments.results.intervals import over_seeds
from experiments.results.reading import Result
from experiments.results.record import COUNTERS
from experiments.scenario.plan import Plan
from experiments.scenario.study import Combination
from experiments.support.toml_files import as_text


def row(combination: Combination, plan: Plan, result: Result | None, crash: str) -> Row:
    """Returns a run's row. `result` is None if the run crashed, or an interruption kept it from starting."""
    without_result: Row = {"status": "failed" if crash else "interrupted", "cause": crash, "counters": {}}
    summary: Row = without_result if result is None else result.summary
    flows, collectives = ([], []) if result is None else (result.flows, result.collectives)
    return {
        "case": combination.case,
        **{key: as_text(value) for key, value in combination.varied.items()},
        "seed": plan.config.seed,
        "status": summary["status"],
        "end_ns": summary.get("end_ns"),
        **flow_figures(flows),
        **collective_figures(collectives),
        **step_figures([] if result is None else result.steps),
        **{name: summary["counters"].get(name) for name in COUNTERS},
        "folder": "" if result is None else result.folder.name,
        "cause": summary.get("cause"),
        "unfinished_flows": summary.get("unfinished_flows"),
        "stopped": summary.get("stopped"),
        "competing_fairness": None if result is None else competing_fairness(result),
        "worst_slowdown": max((x["slowdown"] for x in flows if x["slowdown"] is not None), default=None),
        "collective_worst_ns": max((x["time_ns"] for x in collectives), default=None),
    }


def write(folder: Path, rows: list[Row], varied: list[str]) -> None:
    names = ["case", *(key for key in varied if key != "seed")]
    figures = [key for key in rows[0] if key not in (*names, "seed", "status", "folder", "cause", "stopped")]
    means = over_seeds(rows, names, figures)
    # runs.csv comes last, since it marks the folder as whole.
    for name, table in (("means.csv", means if len(means) < len(rows) else []), ("runs.csv", rows)):
        if table:
            write_csv(folder / name, list(table[0]), [list(each.values()) for each in table])
