"""Options that several commands take."""

import shlex
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from experiments.scenario.built_in import built_in_scenarios
from experiments.support.errors import InputError

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a scenario key, as in ecn.kmin=50kB."
)
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="How many processes run and plot at once. Default: one for each core.",
)
fidelity_option = click.option(
    "--fidelity", type=click.Choice(["packet", "flow"]), help="Simulate each packet, or use the fast flow model."
)
onto_option = click.option(
    "--onto",
    multiple=True,
    type=EXISTING_FILE,
    help="Apply the scenario's changes to this config_db.json of a switch. Repeat it for several files.",
)
backend_option = click.option(
    "--backend",
    type=click.Choice(["sim", "mininet"]),
    default="sim",
    help="sim, the default, simulates in one process. mininet sends real frames, and gives the same results.",
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Send a study's runs to this Dask cluster.")


def complete_scenario(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Offers built-in names and the TOML files here, or else any path: Click's script for bash cannot offer both."""
    if not any(name.startswith(typed) for name in built_in_scenarios()):
        return [CompletionItem(typed, type="file")]
    # That script does not quote what it inserts, either.
    files = sorted(path.name for path in Path().glob("*.toml") if shlex.quote(path.name) == path.name)
    return [CompletionItem(name) for name in [*built_in_scenarios(), *files] if name.startswith(typed)]


def assignments(option: str, texts: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{option} {text}: write KEY=VALUE, as in {option} ecn.kmin=50kB")
        if option == "--vary" and key.strip() in found:
            raise InputError(f"--vary {key}: is given twice; list all its values in one --vary")
        found[key.strip()] = value
    return found


def overrides(settings: tuple[str, ...], seed: int | None = None, fidelity: str | None = None) -> dict[str, object]:
    from experiments.scenario.overrides import parse_value

    values = {key: parse_value(value) for key, value in assignments("--set", settings).items()}
    return values | {key: value for key, value in (("seed", seed), ("fidelity", fidelity)) if value is not None}
