"""The tables of a study: a row for each run, and means over seeds."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from experiments.reporting.run_tables import (
    ABOUT_FAIRNESS,
    ABOUT_TOTALS,
    COUNTER_COLUMNS,
    FABRIC,
    FAIRNESS,
    RETRANSMITS,
    TRIMS,
    about_collectives,
    about_flows,
    collective_columns,
    collective_row,
    collective_title,
    flow_columns,
    flow_row,
    run_tables,
    step_rows,
    training_table,
)
from experiments.reporting.switch_ports import switch_ports
from experiments.reporting.tables import Column, Table, with_values
from experiments.reporting.wording import background
from experiments.results.fairness import competing_fairness
from experiments.results.figures import group_by, grouped
from experiments.results.files import Row
from experiments.results.intervals import over_seeds
from experiments.results.reading import Result, StudyResult
from experiments.support.user_code import short_name

MEANS = ": means over seeds, with 95% confidence intervals"


def tables_of(result: Result | StudyResult) -> list[Table]:
    if isinstance(result, Result):
        return [table for table in run_tables(result) if table.rows]
    tables = [table for table in _study_tables(result) if table.rows]
    return tables + [_means(table) for table in tables if result.means]


def _means(table: Table) -> Table:
    names = [column for column in table.columns if not column.is_figure and column.key not in ("status", "recovery")]
    figures = [column for column in table.columns if column.is_figure and column.key != "seed"]
    rows = over_seeds(table.rows, [column.key for column in names], [column.key for column in figures])
    runs = [Column("complete", "complete\nruns", decimals=0)]
    return Table(table.title + MEANS, names + runs + figures, rows, table.caption)


def class_names(values: Iterable[object]) -> dict[str, str]:
    """Returns `Name` for each `file.py:Name`. Classes of one name get as much of their paths as tells them apart."""
    labels: dict[str, str] = {}
    paths = dict.fromkeys(value for value in values if isinstance(value, str) and short_name(value) != value)
    for name, own in grouped(paths, short_name).items():
        files = [path.removesuffix(f":{name}") for path in own]
        if len(short := [PurePosixPath(file).name for file in files]) == len(set(short)):
            files = short
        labels |= {path: f"{name} ({file})" if own[1:] else name for path, file in zip(own, files, strict=True)}
    return labels


def naming_columns(study: StudyResult, with_seed: bool = False) -> list[Column]:
    """Returns the columns that tell a study's runs apart. A heading is the key's last word if that is enough."""
    last_words = [key.rpartition(".")[2] for key in study.varied]
    columns = []
    for key in (key for key in study.varied if key != "seed"):
        table, _, word = key.rpartition(".")
        heading = table if word in ("kind", "name", "enabled") else word
        labels = class_names(row[key] for row in study.runs)
        columns.append(Column(key, key if last_words.count(word) > 1 else heading, labels=labels))
    if any(row["case"] for row in study.runs):
        columns.append(Column("case", "case"))
    if with_seed and (not columns or len({row["seed"] for row in study.runs}) > 1):
        columns.append(Column("seed", "seed", decimals=0))
    return columns


def factor_columns(study: StudyResult) -> list[Column]:
    """Returns the naming columns, with the case as two if the cases are each pair of two lists, as in "incast, UET"."""
    columns, parts = naming_columns(study), {row["case"]: row["case"].split(", ") for row in study.runs}
    if any(len(own) != 2 for own in parts.values()):
        return columns
    halves = [Column("case", "case", labels={case: own[side] for case, own in parts.items()}) for side in (0, 1)]
    firsts, seconds = (len(set(half.labels.values())) for half in halves)
    return columns[:-1] + halves if firsts * seconds == len(parts) and min(firsts, seconds) > 1 else columns


def results_by_folder(study: StudyResult) -> dict[str, Result]:
    return dict(zip((row["folder"] for row in study.runs if row["folder"]), study.results, strict=True))


def run_name(row: Row, columns: list[Column]) -> str:
    """Returns a run's name from its values in these columns. A number or flag comes with its key."""
    return ", ".join(
        f"{column.heading} {value}" if value in ("true", "false") or not isinstance(value, str) else column.show(row)
        for column in columns
        if (value := row[column.key]) not in ("", None)
    )


def complete_runs(rows: list[Row], columns: list[Column]) -> dict[str, list[Row]]:
    """Returns the complete runs of each combination, keyed by its name."""
    groups = group_by([row for row in rows if row["status"] == "complete"], *(column.key for column in columns))
    named: dict[str, list[Row]] = {}
    for own in groups.values():
        name = run_name(own[0], columns) or "all seeds"
        named[f"{name} ({len(named) + 1})" if name in named else name] = own
    return named


def run_rows(study: StudyResult) -> list[Row]:
    """Returns the rows of runs.csv. Those of older folders get the fairness that they lack."""
    results = results_by_folder(study)
    for row in study.runs:
        if FAIRNESS.key not in row:
            row[FAIRNESS.key] = competing_fairness(results[row["folder"]]) if row["folder"] else None
    return study.runs


def _study_tables(study: StudyResult) -> list[Table]:
    runs, names = run_rows(study), naming_columns(study, with_seed=True)
    if has_failures := any(row["status"] != "complete" for row in runs):
        names.append(Column("status", "status"))
    steps, tables = rows_by_job(study), []
    if collectives := [row for result in study.results for row in result.collectives]:
        rows = rows_by_traffic(study, "collectives", collective_row)
        recovery = [Column("recovery", "recovery")] if any(row["recovery"] for row in rows) else []
        columns = [*names, *traffic_column(rows), *collective_columns(rows), *recovery]
        tables.append(Table(collective_title(collectives), columns, rows, about_collectives(rows, study.results)))
    repeating = background(study.results)
    matter = any(x["traffic"] not in repeating or not run.collectives for run in study.results for x in run.flows)
    if matter or not (tables or steps):
        rows = rows_by_traffic(study, "flows", flow_row)
        columns = [*names, *traffic_column(rows), *flow_columns(rows)]
        tables.append(Table("Flows", columns, rows, about_flows(rows, study.results)))
    totals = _totals(runs)
    about = ABOUT_TOTALS if with_values(COUNTER_COLUMNS, runs) else ""
    if any(row.get("cnps") for row in runs) and any(row.get("ecn_marks") and not row["cnps"] for row in runs):
        about += " Switches mark packets even in a run whose hosts do not answer marks with CNPs."
    about += ABOUT_FAIRNESS if FAIRNESS in totals else ""
    training = training_table([*names, *traffic_column(steps)], steps)
    # A run's totals stand beside its figures only where it has one row. On each of several they would seem its own.
    if tables and len(tables[0].rows) == len(runs):
        first = replace(tables[0], columns=tables[0].columns + totals, caption=tables[0].caption + about)
        return [training, first, *map(_without_empty_rows, tables[1:])]
    fabric = Table(FABRIC, [*names, *totals], runs if totals or has_failures else [], about.strip())
    return [training, *map(_without_empty_rows, tables), fabric]


def _totals(runs: list[Row]) -> list[Column]:
    """Returns the columns of figures that belong to a whole run."""
    is_cut_short = any(row.get("stopped") and row["unfinished_flows"] for row in runs)
    return [
        *with_values([FAIRNESS], runs),
        *([Column("unfinished_flows", "unfinished\nflows", decimals=0)] if is_cut_short else []),
        *with_values(COUNTER_COLUMNS, runs),
        *(column for column in (RETRANSMITS, TRIMS) if any(row.get(column.key) for row in runs)),
    ]


def _without_empty_rows(table: Table) -> Table:
    return replace(table, rows=[row for row in table.rows if row["traffic"] is not None])


def rows_by_traffic(study: StudyResult, table: str, figures: Callable[[list[Row]], Row]) -> list[Row]:
    """Returns a row for each run and each traffic entry in that table of its results, since their times do not mix."""
    groups = {folder: group_by(getattr(own, table), "traffic") for folder, own in results_by_folder(study).items()}
    return [
        row | {"traffic": traffic, "recovery": own[-1].get("recovery") if own else ""} | figures(own)
        for row in study.runs
        for (traffic,), own in (groups.get(row["folder"]) or {(None,): []}).items()
    ]


def rows_by_job(study: StudyResult) -> list[Row]:
    """Returns a row for each run and training job, with its fabric's switch ports if those differ between runs."""
    results = results_by_folder(study)
    jobs = {folder: step_rows(result) for folder, result in results.items()}
    ports = switch_ports({folder: results[folder] for folder, own in jobs.items() if own})
    return [row | job | ports.get(row["folder"], {}) for row in study.runs for job in jobs.get(row["folder"], ())]


def traffic_column(rows: list[Row]) -> list[Column]:
    return [Column("traffic", "traffic")] if len({row["traffic"] for row in rows} - {None}) > 1 else []
