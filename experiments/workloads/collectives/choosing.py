"""Finds the algorithm that a scenario names for a collective."""

from experiments.scenario.entries import Context
from experiments.scenario.kinds import ALGORITHMS
from experiments.scenario.registry import Choice
from experiments.support.errors import InputError
from experiments.workloads.collectives.algorithm import Algorithm
from experiments.workloads.collectives.algorithms import AsNccl
from fabric.settings.fields import Table


def algorithms_for(collective: str) -> list[str]:
    """Returns the names of the built-in algorithms that can run a kind of collective."""
    return [name for name, cls in ALGORITHMS.items() if collective in cls.collectives]


def algorithm_class(name: str) -> type[Algorithm]:
    """Returns a built-in algorithm's class. The base class stands in for a user's, which is not loaded yet."""
    cls: type[Algorithm] = ALGORITHMS.get(name.lower(), Algorithm)
    return cls


def choose_algorithm(key: str, name: str, collective: str, entry: Table, context: Context) -> Choice:
    choice = ALGORITHMS.choose(key, name, entry, context.files)
    if collective not in choice.cls.collectives:
        kinds = ", ".join(choice.cls.collectives)
        raise InputError(f"{key}: {choice.table_name} runs {kinds}, and not {collective}; see its `collectives`")
    if collective == "all-to-all" and choice.cls.chunks is Algorithm.chunks and choice.cls is not AsNccl:
        raise InputError(f"{key}: an all-to-all has no trees, so it cannot use {choice.table_name}")
    context.choices.append(choice)
    return choice
