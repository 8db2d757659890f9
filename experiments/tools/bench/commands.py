"""Measures the commands that a new user runs first: `--help` and the main job."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from experiments.results.reading import StudyResult
from experiments.tools.bench.cases import Measurement
from experiments.tools.bench.processes import FABRICLAB, Usage, measure, medians

_MAIN_JOB = "allreduce-congestion"


def _help(repeats: int) -> dict[str, str]:
    with TemporaryDirectory() as folder:
        usage = medians([measure([*FABRICLAB, "--help"], Path(folder)) for _ in range(repeats)])
    return {"fabriclab --help, CPU": f"{usage.cpu:.3f} s"}


def _run_main_job(jobs: int, plots: bool) -> tuple[Usage, float]:
    """Returns what the main job used, and the CPU seconds of its event loops."""
    flags = [f"--jobs={jobs}", "--out=out", *([] if plots else ["--no-plots"])]
    with TemporaryDirectory() as scratch:
        usage = measure([*FABRICLAB, "run", _MAIN_JOB, *flags], Path(scratch))
        return usage, sum(run.run["engine_cpu_s"] for run in StudyResult(Path(scratch, "out")).results)


def _main_job(repeats: int, plots: bool) -> dict[str, str]:
    name = f"{_MAIN_JOB} {'with' if plots else 'without'} plots"
    # In turn, so that a change in the machine's load touches both alike.
    rounds = [[_run_main_job(jobs, plots) for jobs in (1, 2)] for _ in range(repeats)]
    figures, walls = {}, []
    for label, runs in zip(("one job", "two jobs"), zip(*rounds, strict=True), strict=True):
        usage, loops = medians([usage for usage, _ in runs]), median(loops for _, loops in runs)
        figures[f"{name}, {label}, CPU"] = f"{usage.cpu:.2f} s, {usage.cpu / loops:.1f} times its loops' {loops:.2f} s"
        walls.append(usage.wall)
    one, two = walls
    return figures | {f"{name}, wall time of one job over two": f"{one:.2f} s over {two:.2f} s, {one / two:.2f}"}


CASES: dict[str, Measurement] = {
    "help": _help,
    "main-job": lambda repeats: _main_job(repeats, plots=False),
    "main-job-plots": lambda repeats: _main_job(repeats, plots=True),
}
