"""The scenarios that come with Fabriclab, and copies of them to edit."""

import os
from pathlib import Path

from experiments.support.errors import InputError, suggest

_FOLDER = Path(__file__).parent


def built_in_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}


def copies_to_edit(name: str, out: Path | None) -> dict[Path, bytes]:
    """Returns the new files with their content: the scenario, then each file that its keys or comments name."""
    scenarios = built_in_scenarios()
    if name not in scenarios:
        raise InputError(f"{name}: no such built-in scenario; {suggest(name, scenarios)}")
    out = out or Path(scenarios[name].name)
    if out.suffix != ".toml":
        raise InputError(f"--out {out}: the name must end in .toml")
    content = scenarios[name].read_bytes()
    named = [path for path in sorted(_FOLDER.iterdir()) if path.suffix != ".toml" and path.name.encode() in content]
    copies = {out: content} | {out.with_name(path.name): path.read_bytes() for path in named}
    check_are_new(list(copies))
    return copies


def check_are_new(paths: list[Path]) -> None:
    """Refuses to overwrite any of these files, the first of which is the scenario."""
    if taken := [str(path) for path in paths if os.path.lexists(path)]:
        remedy = f"use another folder, as in --out again/{paths[0].name}"
        raise InputError(f"{', '.join(taken)}: already there, so nothing was written; {remedy}")
