"""The tables that set a sweep beside an nccl-tests log."""

from experiments.reporting.perf_results import sweep_rows, verdict_of
from experiments.reporting.tables import Column, Table
from experiments.results.files import Row
from experiments.results.reading import StudyResult

_BANDWIDTHS = [
    Column("busbw_GBps", "our busbw\n(GB/s)", decimals=2),
    Column("log_busbw_GBps", "log's busbw\n(GB/s)", decimals=2),
]


def sweep_tables(study: StudyResult) -> list[Table]:
    """Returns a page's tables for a sweep that was set beside a log."""
    rows, verdict = sweep_rows(study), verdict_of(study)
    tables = [bands_table(verdict["bands"]), causes_table(verdict["causes"])] if verdict else []
    if any(row["log_time_us"] for row in rows):
        tables.append(against_table("the log", rows))
    return [table for table in tables if table.rows]


def against_table(log_name: str, rows: list[Row]) -> Table:
    columns = [
        Column("size_bytes", "size\n(B)", decimals=0),
        Column("time_us", "ours\n(µs)", decimals=1),
        Column("log_time_us", "log\n(µs)", decimals=1),
        Column("time_error", "error\n(%)", 0.01, 1),
        *_BANDWIDTHS,
        Column("algorithm", "our algorithm"),
    ]
    return Table(f"Against {log_name}", columns, rows)


def bands_table(bands: list[Row]) -> Table:
    columns = [
        Column("band", "band"),
        Column("sizes", "sizes", decimals=0),
        *_BANDWIDTHS,
        Column("time_ratio", "log's time\nover ours", decimals=2),
        Column("healthy_up_to", "healthy\nup to", decimals=2),
        Column("status", "status"),
    ]
    return Table("Medians by band", columns, bands)


def causes_table(causes: list[Row]) -> Table:
    columns = [Column("misfit", "misfit", decimals=2), Column("cause", "cause")]
    return Table("Single causes that give such a curve, from the best fit", columns, causes)
