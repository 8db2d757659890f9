"""Reads a scenario file, applies overrides, and validates every run that it describes."""

import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from experiments.scenario.built_in import built_in_scenarios
from experiments.scenario.inputs import InputFiles, from_current_folder
from experiments.scenario.kinds import CONTROLLERS
from experiments.scenario.letter_case import dotted_key, in_lower_case
from experiments.scenario.limits import check_memory, study_warnings
from experiments.scenario.overrides import apply, flatten
from experiments.scenario.plan import NO_TRAFFIC, Plan, make_plan
from experiments.scenario.python_values import plain
from experiments.scenario.registry import Choice
from experiments.scenario.schema import Config
from experiments.scenario.study import MAX_RUNS, Combination, Study
from experiments.scenario.validation import validate
from experiments.support.errors import FabriclabWarning, InputError, NoTrafficWarning, suggest
from experiments.support.toml_files import read_toml

_WITHOUT_RUNNING = {"traffic": [], "fault": [], "fidelity": "packet", "limits": {"memory": "1TiB"}}


@dataclass(frozen=True)
class Scenario:
    """A validated scenario: one run, or a study of several."""

    name: str
    runs: list[tuple[Combination, Plan]]
    is_study: bool
    document: dict[str, Any]  # as it is saved with the results
    files: InputFiles

    def __repr__(self) -> str:
        return f"<Scenario {self.name!r}: {len(self.runs)} run{'s' * (len(self.runs) > 1)}>"


def load(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | None = None,
) -> Scenario:
    """Loads a TOML file, a built-in name, or a dict whose `topology` may be a Mininet Topo or a networkx graph.

    `overrides`, `vary` and `seeds` are `--set`, `--vary` and `--seeds`.
    """
    if not isinstance(source, str | os.PathLike | Mapping):
        raise InputError(
            f'load takes a file, a built-in name or a dict such as {{"topology": ...}}, not {source!r:.60}'
        )
    overrides = {key: plain(value, key) for key, value in flatten(overrides or {}).items()}
    vary = {key: plain(values, f"vary.{key}") for key, values in (vary or {}).items()}
    return load_edited(source, lambda document: document, overrides, vary, seeds)


def load_edited(
    source: str | os.PathLike[str] | Mapping[str, Any],
    edit: Callable[[dict[str, Any]], dict[str, Any]],
    overrides: Mapping[str, Any] | None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | None = None,
) -> Scenario:
    if isinstance(source, Mapping):
        # It stands for a file in the current folder, and the files that it names are found there.
        place, path, document = "", Path.cwd() / "scenario.toml", in_lower_case(plain(source))
    else:
        place, (path, document) = f"{os.fspath(source)}: ", read_document(os.fspath(source))
    try:
        varied = {dotted_key(key): values for key, values in (vary or {}).items()}
        scenario, messages = _load(path, edit(document), flatten(overrides or {}), varied, seeds)
    except InputError as error:
        raise InputError(f"{place}{error}") from None
    for message in dict.fromkeys(messages):
        warnings.warn(f"{place}{message}", FabriclabWarning, stacklevel=3)
    if not all(plan.has_traffic for _, plan in scenario.runs):
        warnings.warn(f"{place}{NO_TRAFFIC}", NoTrafficWarning, stacklevel=3)
    return scenario


def load_fabrics(source: str, overrides: Mapping[str, Any]) -> list[Plan]:
    """Returns the plan of each run without its traffic and faults, and so without the limits on a run."""
    path, document = read_document(source)
    try:
        return [plan for _, plan in _load(path, document, flatten(overrides), {}, None, _WITHOUT_RUNNING)[0].runs]
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _find(source: str) -> Path:
    built_in = built_in_scenarios()
    if Path(source).is_dir() and source not in built_in:
        raise InputError(f"{source}: this is a folder; name a scenario file, such as {Path(source, 'scenario.toml')}")
    if Path(source).exists() and not Path(source).is_dir():
        return Path(source)
    if source not in built_in:
        raise InputError(f"{source}: no such file or built-in scenario; {suggest(source, built_in)}")
    return built_in[source]


def read_document(source: str) -> tuple[Path, dict[str, Any]]:
    """Parses a file or a built-in scenario without validating it, and gives each traffic entry a name."""
    path = _find(source)
    document = read_toml(path)
    try:
        document = in_lower_case(document)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    _name_traffic(document)
    return path, document


def load_document(path: Path, document: dict[str, Any]) -> tuple[Scenario, list[str]]:
    """Validates what is yet to be saved at `path`, and returns its warnings too."""
    scenario, messages = _load(path, document, {}, {}, None)
    return scenario, messages + ([] if all(plan.has_traffic for _, plan in scenario.runs) else [NO_TRAFFIC])


def _load(
    path: Path,
    document: dict[str, Any],
    overrides: dict[str, Any],
    vary: Mapping[str, Sequence[Any]],
    seeds: int | None,
    replaced: Mapping[str, Any] | None = None,
) -> tuple[Scenario, list[str]]:
    _name_traffic(document)
    # A file may keep tables for the built-in controllers and for the plug-ins that it names, whichever a run chooses.
    named = set(re.findall(r"\.py:(\w+)", str([document, overrides, vary])))
    expected = {*CONTROLLERS, *named} - {key.split(".")[-2] for key in (*overrides, *vary) if "." in key}
    document = apply(document, from_current_folder(overrides))
    _name_traffic(document)
    known = [*Config.model_fields, *Study.model_fields]
    for key in document:
        if key not in known:
            raise InputError(f"{key}: unknown key; {suggest(key, known)}")
    in_file = validate(Study, {key: document.pop(key) for key in Study.model_fields if key in document})
    as_typed, messages = _with_arguments(in_file, overrides, vary, seeds)
    study = as_typed.model_copy(
        update={"vary": as_typed.vary | from_current_folder({key: as_typed.vary[key] for key in vary})}
    )
    # Runs are named by the values as they were typed.
    combinations = [
        replace(each, varied=typed.varied)
        for each, typed in zip(study.combinations(), as_typed.combinations(), strict=True)
    ]
    documents, plans, kept = [], [], 0.0
    for each in combinations:
        own, plan = _plan(document, each, path.parent, replaced or {})
        documents.append(own)
        plans.append(plan)
        if study and not each.seed_offset:  # the first seed stands for the others, which take as long to load
            kept += plan.size.kept_bytes * (study.seeds or 1)
            subject = "to hold the flows and iterations of all its runs, this study"
            check_memory(subject, kept, plan.config.limits.memory, "")
    runs = list(zip(combinations, plans, strict=True))
    messages += [message for _, plan in runs for message in plan.warnings]
    messages += _unused_plugin_tables(documents, plans, named, expected)
    if not study:
        plan = runs[0][1]
        return Scenario(path.stem, runs, False, plan.document(), plan.files), messages
    messages += study_warnings([plan.size for plan in plans], plans[0].config.limits)
    files = InputFiles(path.parent)
    for _, plan in runs:
        files.include(plan.files)
    saved = files.pointing_at_copies(document | study.model_dump(exclude_defaults=True))
    return Scenario(path.stem, runs, True, saved, files), messages


def _unused_plugin_tables(
    documents: list[dict[str, Any]], plans: list[Plan], named: set[str], expected: set[str]
) -> list[str]:
    """Warns of the plug-in tables that no run uses, unless their names are `expected`.

    Outside [cc], a table in lower case is taken for a misplaced one, unless a `file.py:Name` has `named` it.
    """
    given: dict[str, set[str]] = {}
    chosen: dict[str, list[Choice]] = {}
    for document, plan in zip(documents, plans, strict=True):
        sections = {name: document.get(name, {}) for name in ("cc", "switch", "ecn", "nic", "topology")}
        sections |= {f"traffic.{entry['name']}": entry for entry in document.get("traffic", [])}
        for name, section in sections.items():
            given.setdefault(name, set()).update(key for key, value in section.items() if isinstance(value, dict))
            chosen.setdefault(name, []).extend(choice for choice in plan.choices if choice.section == name)
    messages = []
    for name, tables in given.items():
        in_use = sorted({choice.table_name for choice in chosen[name]})
        for table in sorted(tables - {"dscp_map", *in_use}):
            if name != "cc" and table not in named and (table.islower() or not in_use):
                hint = (
                    f"[{table}] is a table of its own" if table in Config.model_fields else "no plug-in has this name"
                )
                raise InputError(f"{name}.{table}: unknown key; {hint}")
            if table not in expected and in_use:
                messages.append(
                    f"{name}.{table}: has no effect, since the {chosen[name][0].noun} is {' or '.join(in_use)}"
                )
    return messages


def _name_traffic(document: dict[str, Any]) -> None:
    """Names each entry that has no name after its kind: `flow`, `flow-2` and so on."""
    entries = document.get("traffic")
    tables = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    taken = {str(entry["name"]) for entry in tables if "name" in entry}
    numbers: dict[str, int] = {}  # the last one of each kind
    for entry in tables:
        if "name" not in entry:
            kind = name = str(entry.get("kind", "unnamed"))
            while name in taken:
                numbers[kind] = numbers.get(kind, 1) + 1
                name = f"{kind}-{numbers[kind]}"
            entry["name"] = name
            taken.add(name)


def _with_arguments(
    study: Study, overrides: dict[str, Any], vary: Mapping[str, Sequence[Any]], seeds: int | None
) -> tuple[Study, list[str]]:
    """Merges the caller's arguments into a study. They win over the file's cases and `[vary]`."""
    for key in vary.keys() & overrides.keys():
        raise InputError(f"{key}: is both set and varied; choose one")
    varied = {key: values for key, values in study.vary.items() if key not in overrides}
    varied |= {key: values if isinstance(values, str) else list(values) for key, values in vary.items()}
    messages = [
        f'{key}: case "{case.name}" sets this too, and is overruled'
        for case in study.case
        for key in case.set
        if key in overrides or key in varied
    ]
    cases = [
        {"name": case.name, "set": {key: value for key, value in case.set.items() if key not in overrides}}
        for case in study.case
    ]
    study = validate(Study, {"case": cases, "vary": varied, "seeds": study.seeds if seeds is None else seeds})
    if study.size() > MAX_RUNS:
        raise InputError(f"a study has at most {MAX_RUNS} runs, and this one has {study.size()}")
    return study, messages


def _plan(
    document: dict[str, Any], combination: Combination, folder: Path, replaced: Mapping[str, Any]
) -> tuple[dict[str, Any], Plan]:
    """Returns the scenario of one run of a study, and its plan. The `replaced` keys win over all others."""
    try:
        document = apply(document, combination.overrides) | dict(replaced)
        _name_traffic(document)
        seed = document.get("seed", Config.model_fields["seed"].default)
        if combination.seed_offset and type(seed) is int:
            document["seed"] = seed + combination.seed_offset
        return document, make_plan(document, folder)
    except InputError as error:
        words = combination.words()
        raise InputError(f"{error} (in the run {', '.join(words)})" if words else str(error)) from None
