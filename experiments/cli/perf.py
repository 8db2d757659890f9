"""`fabriclab perf`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from experiments.cli.options import (
    EXISTING_FILE,
    FILE,
    FOLDER,
    backend_option,
    complete_scenario,
    fidelity_option,
    overrides,
    set_option,
)
from experiments.cli.run import run_with_progress
from experiments.cli.without_sudo import become_root_for_mininet
from experiments.support.errors import InputError, suggest

if TYPE_CHECKING:
    from experiments.results.reading import StudyResult
    from experiments.scenario.plan import Plan
    from experiments.tools.perf.comparison import Comparison
    from experiments.tools.perf.logged_test import LoggedTest
    from experiments.tools.perf.sweep import Sweep
    from experiments.tools.perf.verdict import Verdict

_POSITIVE = click.IntRange(min=1)


@click.command()
@click.argument("collective")
@click.argument("scenario", required=False, shell_complete=complete_scenario)
@click.option("-b", "--minbytes", metavar="SIZE", help="The smallest size. Default: 32M, or the log's.")
@click.option("-e", "--maxbytes", metavar="SIZE", help="The largest size. Default: 32M, or the log's.")
@click.option("-i", "--stepbytes", metavar="SIZE", help="The step between sizes. Default: 1M.")
@click.option(
    "-f", "--stepfactor", type=click.IntRange(min=2), help="Multiply each size by this, in place of adding -i."
)
@click.option("-g", "--ngpus", type=_POSITIVE, help="Use only the first so many GPUs. Default: all.")
@click.option("-t", "--nthreads", type=_POSITIVE, help="Multiplies -g, as in nccl-tests. Default: 1.")
@click.option("-n", "--iters", type=_POSITIVE, default=1, help="Timed iterations. Default: 1.")
@click.option(
    "-w", "--warmup_iters", type=click.IntRange(min=0), default=0, help="Untimed iterations before those. Default: 0."
)
@click.option("-d", "--datatype", help="float (the default), double, half, bfloat16, f8e4m3, f8e5m2, int8 or int32.")
@click.option(
    "-o", "--op", type=click.Choice(["sum", "min", "max", "avg"]), default="sum", help="The reduction. Default: sum."
)
@click.option(
    "-r", "--root", type=click.IntRange(min=0), help="The root of a broadcast or reduce. Default: 0, or the log's."
)
@click.option(
    "-c",
    "--check",
    type=click.IntRange(min=0),
    default=1,
    help="With 0, the run carries no values and does not check the result. Default: 1.",
)
@click.option("-J", "--output_file", type=FILE, help="Also write JSON here.")
@click.option("--algorithm", default="nccl", help="nccl, the default, or a textbook algorithm such as ring.")
@click.option("--against", type=EXISTING_FILE, help="A log or -J file of nccl-tests, to compare with and judge.")
@click.option(
    "--test",
    "test_number",
    type=_POSITIVE,
    help="Which test to take if the log has several of this collective. Default: 1.",
)
@fidelity_option
@set_option
@backend_option
@click.option("--out", type=FOLDER, help="The result folder. Default: results/perf-COLLECTIVE.")
@click.option("--force", is_flag=True, help="Replace another scenario's results.")
@click.option("--no-plots", is_flag=True, help="Skip the plots.")
def perf(collective: str, scenario: str | None, against: Path | None, **flags: Any) -> int:
    """Time a collective at many sizes, as nccl-tests does.

    The collective runs alone on the fabric of SCENARIO. Without one, the fabric is one server of 8 H100s.

    With --against, the default fabric is a guess at the cluster that wrote the log. The command then says whether that
    cluster is healthy, and if it is slow, which causes would explain that.

    \b
    Examples:
      fabriclab perf all_reduce -b 8 -e 64M -f 2
      fabriclab perf all_gather dgx-4pod -b 1M -e 64M -f 4
      fabriclab perf all_reduce --against all_reduce.log
    """
    become_root_for_mininet(flags["backend"])
    from experiments.cli.display import show_assumptions, show_failures, show_files
    from experiments.reporting.escaping import one_line
    from experiments.results.reading import StudyResult
    from experiments.tools.perf.comparison import within_reach
    from experiments.tools.perf.sweep import collective_named

    sweep, comparison = _sweep(collective_named(collective), scenario, against, flags)
    sizes = _sizes(sweep, comparison.test if comparison else None, flags)
    if comparison:
        needs_frames, may_shorten = flags["backend"] == "mininet", not flags["maxbytes"]
        try:
            sweep, sizes = within_reach(sweep, sizes, needs_frames, may_shorten, comparison.notes)
        finally:  # an error may come from what was taken from the log
            for note in comparison.notes:
                click.echo(f"note: {one_line(note)}", err=True)
    study = sweep.study(sizes)
    options = {key: flags[key] for key in ("backend", "out", "force")}
    result, interruption = run_with_progress(study, [f"{size} bytes" for size in sizes], no_plots=True, **options)
    if interruption:
        click.echo(interruption, err=True)
    assert isinstance(result, StudyResult)
    log_name = "" if against is None else against.name
    verdict = _save_and_show(sweep, study.runs[0][1], result, comparison, log_name, bool(interruption), flags)
    show_assumptions(result)
    show_files(result)
    if verdict:
        _show_verdict(verdict)
    status = show_failures(result.failures())
    return 130 if interruption else status


def _sweep(
    collective: str, scenario: str | None, log: Path | None, flags: dict[str, Any]
) -> "tuple[Sweep, Comparison | None]":
    from experiments.scenario.overrides import flatten
    from experiments.tools.perf.comparison import set_up
    from experiments.tools.perf.nccl_log import find_test
    from experiments.tools.perf.sweep import DATATYPES, DEFAULT_SCENARIO, Sweep, fabric_of, first_gpus, type_like

    datatype, root, source = flags["datatype"], flags["root"], scenario or DEFAULT_SCENARIO
    if datatype not in (None, *DATATYPES):
        raise InputError(f"-d {datatype}: unknown type; {suggest(datatype, DATATYPES)}")
    keys = flatten(overrides(flags["settings"], None, flags["fidelity"]))
    count = (flags["ngpus"] or 1) * (flags["nthreads"] or 1) if flags["ngpus"] or flags["nthreads"] else None
    if log is None:
        if flags["test_number"]:
            raise InputError("--test picks one of a log's tests; name the log with --against")
        comparison, groups = None, [first_gpus(source, fabric_of(source, keys), count)]
    else:
        test = find_test(log, collective, flags["test_number"], datatype)
        comparison = set_up(test, collective, scenario, keys, count)
        keys, groups, datatype = comparison.overrides, comparison.groups, datatype or type_like(test.rows[0].datatype)
        root = max(0, *(row.root or 0 for row in test.rows)) if root is None else root
    if (root or 0) >= (ranks := min(map(len, groups))):
        raise InputError(f"-r {root}: there are only {ranks} ranks, which count from 0")
    timing = flags["iters"], flags["warmup_iters"], bool(flags["check"])
    sweep = Sweep(
        collective, datatype or "float", flags["op"], root or 0, *timing, flags["algorithm"], source, keys, groups
    )
    return sweep, comparison


def _sizes(sweep: "Sweep", test: "LoggedTest | None", flags: dict[str, Any]) -> list[int]:
    from experiments.tools.perf.sweep import MAX_SIZES, parse_size, stepped_sizes

    ends = [str(test.rows[end].size) if test else "32M" for end in (0, -1)]
    smallest, largest = parse_size("-b", flags["minbytes"] or ends[0]), parse_size("-e", flags["maxbytes"] or ends[1])
    if test is None or flags["stepfactor"] or flags["stepbytes"]:
        step = parse_size("-i", flags["stepbytes"] or "1M")
        return sweep.rounded(stepped_sizes(smallest, largest, flags["stepfactor"], step))
    # nccl-tests rounds some sizes down a little, and its old versions by other rules than ours.
    sizes = [row.size for row in test.rows if 0.999 * smallest <= row.size <= largest]
    if not 0 < len(sizes) <= MAX_SIZES:
        raise InputError(
            f"the log's sizes run from {ends[0]} to {ends[1]} B, and this would take {len(sizes)} of them; "
            f"choose 1 to {MAX_SIZES} with -b and -e"
        )
    return sweep.rounded(sizes, sweep.element)


def _save_and_show(
    sweep: "Sweep",
    plan: "Plan",
    result: "StudyResult",
    comparison: "Comparison | None",
    log_name: str,
    was_interrupted: bool,
    flags: dict[str, Any],
) -> "Verdict | None":
    from experiments.cli.display import show_table
    from experiments.reporting.perf_tables import against_table
    from experiments.reporting.report import write_report
    from experiments.results.files import write_csv, write_whole
    from experiments.tools.perf.output import as_json, as_nccl_tests_prints, devices_of, rows_of
    from experiments.tools.perf.verdict import judge

    rows = rows_of(sweep, result, comparison.test if comparison else None)
    algorithm = result.scenario["traffic"][0]["algorithm"]
    groups = f"{len(sweep.groups)} groups of " * (len(sweep.groups) > 1)
    title, devices = f"{sweep.collective}, {groups}{len(sweep.groups[0])} ranks, {algorithm}", devices_of(sweep, plan)
    click.echo(f"# Collective test starting: {sweep.collective}_perf\n# Fabriclab, in virtual time: {title}\n#")
    click.echo(as_nccl_tests_prints(rows, devices, any(each.is_flow_model for each in result.results)) + "\n")
    if comparison:
        show_table(against_table(log_name, rows))
    if rows:
        write_csv(result.folder / "perf.csv", list(rows[0]), [list(row.values()) for row in rows])
    verdict, document = None, as_json(sweep, rows, devices)
    (result.folder / "verdict.json").unlink(missing_ok=True)
    if comparison and not was_interrupted:
        both = [row for row in rows if row["log_time_us"]]
        expected, logged = ({row["size_bytes"]: row[key] for row in both} for key in ("time_us", "log_time_us"))
        verdict = judge(sweep, comparison, expected, logged, lambda: click.echo("Trying single causes", err=True))
        document["verdict"] = verdict.as_json() | {"notes": comparison.notes}
        write_whole(result.folder / "verdict.json", json.dumps(document["verdict"], indent=2) + "\n")
    if (path := flags["output_file"]) is not None:
        write_whole(path, json.dumps(document, indent=2) + "\n")
    if rows:
        write_report(result, title, plots=not (flags["no_plots"] or was_interrupted))
    return verdict


def _show_verdict(verdict: "Verdict") -> None:
    from experiments.cli.display import show_table
    from experiments.reporting.escaping import one_line
    from experiments.reporting.perf_tables import bands_table, causes_table

    click.echo()
    for table in (bands_table(verdict.bands), causes_table(verdict.causes())):
        if table.rows:
            show_table(table)
    click.echo("Verdict: " + "\n".join(map(one_line, verdict.sentences)))
