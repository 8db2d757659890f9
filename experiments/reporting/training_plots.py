"""Plots that compare training jobs: their step times, and how they scale."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from matplotlib.ticker import NullLocator

from experiments.reporting.bar_plots import INTERVAL, INTERVAL_NAME, row_names
from experiments.reporting.chart import Chart, Plot
from experiments.reporting.flow_plots import mean_curve
from experiments.reporting.line_styles import distinguish, nth_style
from experiments.reporting.study_styles import StudyStyles
from experiments.reporting.study_tables import complete_runs, naming_columns, rows_by_job, traffic_column
from experiments.reporting.style import legend, line_of, needs_log, row_chart
from experiments.reporting.tables import Column
from experiments.reporting.timeline_plot import PARTS
from experiments.reporting.wording import named_traffic, rounded
from experiments.results.figures import group_by
from experiments.results.files import Row
from experiments.results.intervals import half_width
from experiments.results.reading import StudyResult
from experiments.support.measurements import STEP_PARTS


def training_study_plots(study: StudyResult, styles: StudyStyles) -> Iterator[Plot]:
    if rows := [row for row in rows_by_job(study) if row["status"] == "complete"]:
        columns = traffic_column(rows) + naming_columns(study)
        traffic = named_traffic(study.results, (row["traffic"] for row in rows))
        yield Plot("step-time", partial(_step_times, rows, _case_first(rows, columns), traffic))
        if any(len({row["gpus"] for row in own}) > 1 for own in group_by(rows, "traffic").values()):
            yield Plot("scaling-efficiency", partial(_scaling, rows, columns, styles, traffic))


def _case_first(rows: list[Row], columns: list[Column]) -> list[Column]:
    """Where fabrics differ, returns the columns with the case first, and without the job if the case tells which."""
    if "switch_ports" not in rows[0]:
        return columns
    cases = group_by(rows, "case").values()
    if len(cases) > 1 and all(len({row["traffic"] for row in own}) == 1 for own in cases):
        columns = [column for column in columns if column.key != "traffic"]
    return sorted(columns, key=lambda each: each.key != "case")


def _step_times(all_rows: list[Row], columns: list[Column], traffic: str) -> Chart:
    has_ports = "switch_ports" in all_rows[0]
    in_order = [row for own in group_by(all_rows, "case").values() for row in own] if has_ports else all_rows
    runs = complete_runs(in_order, columns)
    parts = [part for part in STEP_PARTS if any(row[part] for row in all_rows)]
    data: list[Row] = [
        {"run": name, "seeds": len(rows)}
        | {f"{part} (s)": fmean(row[part] / 100 * row["full_step_ns"] / 1e9 for row in rows) for part in parts}
        | {"ci95 of the sum (s)": half_width([row["full_step_ns"] / 1e9 for row in rows])}
        | ({"switch ports": rows[0]["switch_ports"], "rates": rows[0]["port_rates"]} if has_ports else {})
        for name, rows in runs.items()
    ]
    totals = [sum(row[f"{part} (s)"] for part in parts) for row in data]
    in_shares = needs_log(totals)  # parts do not add up on a logarithmic axis
    factor, unit = (1000, "ms") if max(totals) < 1 else (1, "s")
    is_scaled = any(row["scale"] != 1 for row in all_rows)
    axis = "share of the step (%)" if in_shares else f"time{' at full scale' if is_scaled else ''} ({unit})"
    chart, places = row_chart("Step time", axis, row_names(runs, columns))
    factors = [100 / total if in_shares else factor for total in totals]
    keys, ends = {part: PARTS[part] for part in parts}, [0.0] * len(data)
    for part in parts:
        lengths = [row[f"{part} (s)"] * own for row, own in zip(data, factors, strict=True)]
        chart.axes.barh(places, lengths, 0.74, ends, **PARTS[part].area)
        ends = [end + length for end, length in zip(ends, lengths, strict=True)]
    for row, place, total, own in zip(data, places, totals, factors, strict=True):
        if spread := row["ci95 of the sum (s)"] or 0:
            keys[INTERVAL_NAME] = INTERVAL
            chart.axes.plot([(total - spread) * own, (total + spread) * own], [place] * 2, **line_of(INTERVAL))
        ports = f", {row['switch ports']:,} ports" if has_ports else ""
        ports += f" of {row['rates']}" if len({each.get("rates") for each in data}) > 1 else ""
        chart.label_end(f"{rounded(total * factor)} {unit}{ports}", (total + spread) * own, place)
    chart.axes.set_xlim(0, max(ends))
    legend(chart.axes, keys)
    chart.data = data
    chart.caption = f"The mean step of {traffic} in each run, split into a GPU's compute and what it waits for."
    chart.caption += " The number of the fabric's switch ports stands for its cost." if has_ports else ""
    return chart


def _scaling(rows: list[Row], columns: list[Column], study_styles: StudyStyles, traffic: str) -> Chart:
    """Plots scaling efficiency, with a curve for each value of the keys that do not fix the number of GPUs."""
    apart = [x for x in columns if any(len({row["gpus"] for row in own}) > 1 for own in group_by(rows, x.key).values())]
    curves = complete_runs(rows, apart)
    styles = {
        name: study_styles.of(own[0]) if len(set(map(study_styles.of, own))) == 1 else nth_style(number)
        for number, (name, own) in enumerate(curves.items())
    }
    styles = {name: own.with_marker() for name, own in distinguish(styles).items()}
    chart = Chart("Scaling efficiency", "GPUs (number)", "scaling efficiency (%)")
    axes = chart.axes
    for name, own in curves.items():
        sizes = sorted(group_by(own, "gpus").items())
        rates = [[row["tokens_per_s"] / gpus for row in runs] for (gpus,), runs in sizes]
        samples = [[100 * rate / fmean(rates[0]) for rate in each] for each in rates]
        mean_curve(axes, name, [gpus for (gpus,), _ in sizes], samples, styles[name])
    counts = sorted({row["gpus"] for row in rows})
    axes.set_xscale("log")
    axes.set_xticks(counts, map(str, counts))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_ylim(0, max(105, axes.get_ylim()[1]))
    if apart:
        legend(axes, styles)
    axes.grid()
    chart.caption = f"The tokens a second for each GPU of {traffic}, as a percentage of those in the smallest job."
    return chart
