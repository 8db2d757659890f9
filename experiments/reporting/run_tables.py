"""The tables of one run, which the terminal and the report both show."""

from collections.abc import Sequence
from statistics import fmean

from experiments.reporting.tables import Column, Table, with_values
from experiments.reporting.tails import MIN_FOR_P95, MIN_FOR_P99, tail_columns, tail_figures
from experiments.reporting.wording import named_traffic
from experiments.results.fairness import competing_fairness
from experiments.results.figures import collective_figures, flow_figures, group_by, grouped, step_figures
from experiments.results.files import Row
from experiments.results.reading import Result
from experiments.support.measurements import STEP_PARTS
from protocols.units import SIZE

FABRIC = "Fabric"
FAIRNESS = Column("competing_fairness", "Jain's while\ncompeting", 1, 3)
ABOUT_FAIRNESS = " Jain's while competing compares the mean rates of the long flows that share a link, and 1 is fair."
ABOUT_TOTALS = " Marks, CNPs, pauses and drops are totals of the whole run, over all its traffic."
_STEP = [
    Column("gpus", "GPUs", decimals=0),
    Column("step_ns", "step\n(ms)", 1e6, 3),
    Column("full_step_ns", "at full\nscale (s)", 1e9, 3),
    Column("tokens_per_s", "tokens/s", decimals=0),
]
_STEP_COLLECTIVES = [
    *(Column(key, key) for key in ("traffic", "group", "collective", "algorithm")),
    Column("ranks", "ranks", decimals=0),
    Column("size_bytes", "size\n(MB)", 1e6, 3),
    Column("calls", "calls\nof a GPU", decimals=0),
]
_EVENTS = [
    Column("time_ns", "first at\n(µs)", 1000, 1),
    Column("event", "event"),
    Column("count", "count", decimals=0),
    Column("where", "where"),
    Column("detail", "detail"),
]
_FABRIC = [
    Column("status", "status"),
    Column("end_ns", "end\n(µs)", 1000, 1),
    Column("peak_queue_bytes", "peak queue\n(kB)", 1000, 1),
]
_DROPS = [Column("reason", "reason"), Column("frames", "frames", decimals=0)]
_REASONS = {
    "buffer": "full buffer",
    "no_route": "no route",
    "ttl": "TTL expired",
    "watchdog": "PFC watchdog",
    "marker": "dropped by the marker",
    "nic": "refused by a NIC",
    "link_down": "link down",
    "loss": "lost on a link that was up",
}
RETRANSMITS = Column("retransmits", "retransmits", decimals=0)
TRIMS = Column("trims", "trims", decimals=0)
_PRIORITIES = [
    Column("priority", "priority", decimals=0),
    Column("traffic", "traffic"),
    Column("tx_bytes", "sent by hosts\n(MB)", 10**6, 2),
    Column("peak_queue_bytes", "peak queue\n(kB)", 1000, 1),
    Column("ecn_marks", "marks", decimals=0),
    Column("pauses_sent", "pauses", decimals=0),
    Column("drops", "drops in\nswitches", decimals=0),
    TRIMS,
]
COUNTER_COLUMNS = [
    Column("ecn_marks", "marks", decimals=0),
    Column("cnps", "CNPs", decimals=0),
    Column("pfc_pauses", "pauses", decimals=0),
    Column("drops", "drops", decimals=0),
]


def collective_row(iterations: list[Row]) -> Row:
    return collective_figures(iterations) | tail_figures([row["time_ns"] for row in iterations])


def collective_columns(rows: list[Row]) -> list[Column]:
    tails = tail_columns(rows, "(µs)", 1000, 1)
    return [Column("collective_ns", "median\n(µs)", 1000, 1), *tails, Column("busbw_GBps", "busbw\n(GB/s)", 1, 2)]


def about_collectives(rows: list[Row], results: Sequence[Result]) -> str:
    traffic = named_traffic(results, (row["traffic"] for row in rows if row["samples"]))
    counts = {row["samples"] for row in rows} - {0}
    over = f" over its {max(counts):,} iterations" if len(counts) == 1 and counts != {1} else ""
    return f"The time and bus bandwidth (busbw) of {traffic}{over}."


def flow_row(flows: list[Row]) -> Row:
    row = flow_figures(flows) | tail_figures([flow["slowdown"] for flow in flows if flow["fct_ns"] is not None])
    return row | {"jain_fairness": None} if row["samples"] == 1 else row  # one flow is always fair to itself


def flow_columns(rows: list[Row]) -> list[Column]:
    means = [Column("mean_fct_ns", "mean FCT\n(µs)", 1000, 1), Column("mean_slowdown", "mean\nslowdown", 1, 2)]
    fairness = with_values([Column("jain_fairness", "Jain's\nindex", 1, 3)], rows)
    return [*means, *tail_columns(rows, "slowdown", 1, 2), *fairness]


def about_flows(rows: list[Row], results: Sequence[Result]) -> str:
    traffic = named_traffic(results, (row["traffic"] for row in rows if row["traffic"] is not None))
    caption = f"The flows of {traffic}. Slowdown is a flow's completion time (FCT) over its time alone."
    if any(row["jain_fairness"] for row in rows):
        caption += " Jain's index says how even the slowdowns within a row are."
    return caption


def _by_size(result: Result) -> Table:
    rows = [
        row
        | {"sizes": f"up to {SIZE.format(row['up_to_bytes'])}", "samples": row["flows"]}
        | {"p95": row["p95"] if row["flows"] >= MIN_FOR_P95 else None}
        | ({"worst": None} if row["flows"] >= MIN_FOR_P99 else {"p99": None, "worst": row["p99"]})
        for own in group_by(result.slowdown_by_size, "traffic").values()
        if len(own) > 1
        for row in own
    ]
    columns = [Column("traffic", "traffic"), Column("sizes", "sizes"), Column("flows", "flows", decimals=0)]
    columns += with_values([Column(key, key, decimals=2) for key in ("median", "p95")], rows)
    caption = f"A p95 takes {MIN_FOR_P95} flows and a p99 takes {MIN_FOR_P99}. Of fewer, the worst is given."
    return Table("Slowdown by size", columns + tail_columns(rows, "", 1, 2), rows, caption)


def run_tables(result: Result) -> list[Table]:
    collectives = [
        rows[0] | collective_row(rows) | {"iterations": len(rows), "check": _check(rows)}
        for rows in group_by(result.collectives, "traffic", "recovery", "collective", "algorithm", "ranks").values()
    ]
    flows = [
        rows[0] | flow_row(rows) | {"finished": f"{sum(row['fct_ns'] is not None for row in rows)} of {len(rows)}"}
        for rows in group_by(result.flows, "traffic").values()
    ]
    events = [rows[0] | {"count": len(rows)} for rows in grouped(result.events, _kind_of_event).values()]
    by_reason = result.summary.get("drops_by_reason", {})
    drops = [{"reason": _REASONS[reason], "frames": count} for reason, count in by_reason.items() if count]
    names = [Column(key, key) for key in ("traffic", "algorithm")]
    if len(group_by(collectives, "traffic", "collective")) > len(
        group_by(collectives, "traffic")
    ):  # a replay has several
        names.insert(1, Column("collective", "collective"))
    counts = [Column(key, key, decimals=0) for key in ("ranks", "iterations")]
    columns = [*names, *counts, *collective_columns(collectives), *_outcomes(collectives)]
    fabric = [result.summary | result.summary["counters"] | {FAIRNESS.key: competing_fairness(result)}]
    counters = [FAIRNESS, *COUNTER_COLUMNS, RETRANSMITS, *([TRIMS] if fabric[0].get("trims") else [])]
    about_fabric = "The whole run, over all its traffic." + (ABOUT_FAIRNESS if fabric[0][FAIRNESS.key] else "")
    of_flows = [Column("traffic", "traffic"), Column("finished", "finished"), *flow_columns(flows)]
    priorities = _priority_rows(result)
    return [
        training_table([Column("traffic", "traffic")], step_rows(result)),
        Table(collective_title(collectives), columns, collectives, about_collectives(collectives, [result])),
        Table("Collectives of a step", _STEP_COLLECTIVES, result.step_collectives),
        Table("Flows", of_flows, flows, about_flows(flows, [result])),
        _by_size(result),
        Table("Events", _EVENTS, events),
        Table(FABRIC, with_values([*_FABRIC, *counters], fabric), fabric, about_fabric),
        Table("Priorities", with_values(_PRIORITIES, priorities), priorities),
        Table("Drops by reason", _DROPS, drops),
    ]


def _priority_rows(result: Result) -> list[Row]:
    """Returns a row for each priority, if the ports had several classes to serve."""
    if not (result.folder / "series/priorities.csv").exists() and not (
        result.is_flow_model and len(group_by(result.priorities, "priority")) > 1
    ):
        return []
    hosts, traffic = (
        {row["node"] for row in result.ports if row["role"] == "host"},
        group_by(result.connections, "priority"),
    )
    rows = []
    for key, own in sorted(group_by(result.priorities, "priority").items()):
        names = ", ".join(dict.fromkeys(str(row["traffic"]) for row in traffic.get(key, ()))) or "control packets"
        sent = sum(row["tx_bytes"] for row in own if row["node"] in hosts)
        figures = {
            name: None if result.is_flow_model else (max if name == "peak_queue_bytes" else sum)(x[name] for x in own)
            for name in ("peak_queue_bytes", "ecn_marks", "pauses_sent", "drops", "trims")
        }
        rows.append({"priority": key[0], "traffic": names, "tx_bytes": sent} | figures)
    return rows


def _kind_of_event(event: Row) -> tuple[str, str]:
    """Returns what the events of one row have in common. A watchdog's detail is its priority."""
    return event["event"], event["detail"] if event["event"].startswith("watchdog") else ""


def collective_title(rows: list[Row]) -> str:
    return "All-reduce" if all(row["collective"] == "allreduce" for row in rows) else "Collective"


def _outcomes(collectives: list[Row]) -> list[Column]:
    columns = [Column("check", "tensors")]
    if any(row["relative_error"] for row in collectives):
        columns.append(Column("relative_error", "error against\nfloat64", right=True))
    return [*columns, Column("recovery", "recovery")] if any(row["recovery"] for row in collectives) else columns


def step_rows(result: Result) -> list[Row]:
    """Returns a row for each training job, with the share of its steps that each part takes."""
    rows = []
    for steps in group_by(result.steps, "traffic").values():
        row, total = steps[0] | step_figures(steps), fmean(step["time_ns"] for step in steps)
        shares = {part: 100 * fmean(step.get(f"{part}_ns", 0) for step in steps) / total for part in STEP_PARTS}
        rows.append(row | shares | {"full_step_ns": row["step_ns"] / row["scale"]})
    return rows


def training_table(names: list[Column], rows: list[Row]) -> Table:
    parts = [Column(part, f"{part}\n(%)", decimals=1) for part in STEP_PARTS if any(row[part] for row in rows)]
    figures = [column for column in _STEP if column.key != "full_step_ns" or any(row["scale"] != 1 for row in rows)]
    if rows and not any(row["tokens_per_s"] for row in rows):  # a trace does not record its tokens
        figures = [column for column in figures if column.key != "tokens_per_s"]
    if any("switch_ports" in row for row in rows):
        figures.insert(1, Column("switch_ports", "switch\nports", decimals=0))
    caption = f"Means over the steps of {named_traffic([], (row['traffic'] for row in rows))}, and over the GPUs."
    return Table("Training: a step, and where a GPU's time goes", [*names, *figures, *parts], rows, caption)


def _check(iterations: list[Row]) -> str:
    if iterations[0]["wrong"] is None:
        return "not carried"
    wrong = sum(row["wrong"] for row in iterations)
    return f"{wrong} wrong" if wrong else "correct"
