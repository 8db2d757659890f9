"""`fabriclab tune`."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from experiments.cli.options import (
    assignments,
    complete_scenario,
    fidelity_option,
    jobs_option,
    onto_option,
    overrides,
    scheduler_option,
    set_option,
)
from experiments.support import installation
from experiments.support.errors import InputError

if TYPE_CHECKING:
    from experiments import Scenario, StudyResult
    from experiments.tools.tuning.search import Search


@click.command(context_settings={"show_default": True})
@click.argument("scenario", shell_complete=complete_scenario)
@click.option(
    "--objective",
    type=click.Choice(["allreduce-p99", "step-time", "p99-slowdown"]),
    help="What to minimise. By default the scenario's traffic decides.",
)
@click.option(
    "--max-drops", type=click.IntRange(min=0), default=0, help="The most packets that full buffers may drop in any run."
)
@click.option(
    "--max-paused",
    type=click.FloatRange(0, 100),
    default=5.0,
    help="The most that any port may be paused, in percent of a run.",
)
@click.option(
    "--search",
    "ranges",
    multiple=True,
    metavar="KEY=LOW..HIGH",
    help="Search this range, or the values KEY=A,B,..., in place of the usual keys. It may be repeated.",
)
@click.option("--trials", type=click.IntRange(1, 10_000), default=48, help="How many settings to try.")
@click.option("--seeds", type=click.IntRange(1, 100), default=2, help="How many seeds each trial runs with.")
@click.option(
    "--confirm", type=click.IntRange(2, 1000), default=10, help="How many fresh seeds check the best setting."
)
@onto_option
@fidelity_option
@set_option
@jobs_option
@scheduler_option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The result folder. Default: results/SCENARIO-tuning.",
)
@click.option("--force", is_flag=True, help="Replace another scenario's results.")
def tune(scenario: str, **flags: Any) -> None:
    """Search for better ECN, PFC and controller settings.

    It then checks the best settings on seeds that the search did not use.

    \b
    Example:
      fabriclab tune tune-me --max-paused 2
    """
    if find_spec("optuna") is None:
        raise InputError(f"tune needs Optuna; install it with: {installation.pip_command('optuna')}")
    from experiments.results.files import file_name
    from experiments.running import folders
    from experiments.scenario.loading import load
    from experiments.tools.importers.sonic_export import export
    from experiments.tools.tuning.goal import Goal, choose_objective
    from experiments.tools.tuning.search import Search
    from experiments.tools.tuning.space import check_space, default_space, parse_space

    loaded = load(scenario, overrides(flags["settings"], None, flags["fidelity"]))
    if loaded.is_study:
        raise InputError(f"{scenario}: is a study; run it, and tune the scenario.toml in one of its runs' folders")
    plan = loaded.runs[0][1]
    has_packets = plan.config.fidelity != "flow"
    if not has_packets:
        _refuse_packet_flags()
    goal = Goal(choose_objective(plan, flags["objective"]), flags["max_drops"], flags["max_paused"], has_packets)
    check_space(space := parse_space(assignments("--search", flags["ranges"])), plan)
    space = space or default_space(plan)
    if not space or not all(getattr(each, "values", True) for each in space.values()):
        raise InputError(f"{scenario}: there is nothing to search; name keys and their ranges with --search")
    onto = list(flags["onto"])
    if onto:
        export(plan, onto)  # so that a bad file is refused before the search
        for path in onto:
            folder = flags["out"] or folders.DEFAULT_PARENT / file_name(f"{loaded.name}-tuning")
            if path.resolve() == (folder / "sonic.json").resolve():
                raise InputError(f"--onto {path}: this tuning would replace that file; choose another --out")
    # Its rounds stay out of the manifest, so that a rerun finds their finished runs.
    with folders.claim(replace(loaded, name=f"{loaded.name}-tuning"), flags["out"], flags["force"]) as claim:
        run_study = partial(_run, claim.folder / "studies", flags)
        search = Search(claim.folder / "scenario.toml", plan, goal, flags["seeds"], run_study)
        search.explore(space, flags["trials"])
        _conclude(search, flags["confirm"], onto)


def _refuse_packet_flags() -> None:
    for name in ("max_drops", "max_paused", "onto"):
        if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"{flag}: the flow model has no drops, pauses or thresholds; add --fidelity packet")


def _run(studies: Path, flags: dict[str, Any], study: "Scenario", name: str) -> "StudyResult":
    import tomli_w

    from experiments.results.reading import StudyResult
    from experiments.running import runner

    folder = studies / name
    click.echo(f"{folder.name}: {len(study.runs)} runs", err=True)
    jobs, saved = flags["jobs"] or runner.default_jobs(study), folder / "scenario.toml"
    is_stale = saved.exists() and saved.read_bytes() != tomli_w.dumps(study.document).encode()  # from other flags
    result = runner.run(study, out=folder, plots=False, force=is_stale, jobs=jobs, scheduler=flags["scheduler"])
    assert isinstance(result, StudyResult)
    if failures := result.failures():
        click.echo(f"  {len(failures)} failed; the first: {failures[0]}", err=True)
    return result


def _conclude(search: "Search", fresh_seeds: int, onto: list[Path]) -> None:
    from experiments.reporting.assumptions import assumptions
    from experiments.tools.tuning.advice import DISCLAIMER, judge, write_advice
    from experiments.tools.tuning.trade_off import draw_trade_off

    winner = search.winner()
    confirmation = None if winner is None else search.confirm(winner, fresh_seeds)
    verdict = judge(search.goal, confirmation)
    settings = winner.overrides if winner and verdict.advises_change else {}
    draw_trade_off(search, plot := search.source.parent / "plots/trade-off.png")
    paths, notes = write_advice(search, confirmation, verdict, settings, onto)
    notes += assumptions(search.last_runs, with_path=True)
    if search.refused:
        notes.append(f"{len(search.refused)} draws were not run; the first: {search.refused[0]}")
    lines = [verdict.text, *(f"  {key} = {value}" for key, value in settings.items()), DISCLAIMER, ""]
    for line in [*lines, *(f"note: {note}" for note in notes), *(f"Wrote  {path}" for path in [*paths, plot])]:
        click.echo(line)
