"""Runs the official scenario of a lab, as far as its questions need it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from experiments.results.reading import Result
from experiments.running import folders
from experiments.running.execution import Options, execute
from experiments.scenario.built_in import copies_to_edit
from experiments.scenario.loading import Scenario, load
from experiments.scenario.plan import Plan
from experiments.support.errors import InputError
from experiments.tools.labs.lab import Lab


class Runs:
    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self.scenario = scenario
        self.folder = folder
        self._results: dict[int, Result] = {}

    def plan(self, *words: str) -> Plan:
        return self.scenario.runs[self._number(words)][1]

    def result(self, *words: str) -> Result:
        """Returns the result of the run that has this case and these varied values, in any order."""
        number = self._number(words)
        if number not in self._results:
            self._results[number] = run_plan(self.scenario.runs[number][1], self.folder / f"run-{number}")
        if failures := self._results[number].failures():
            raise InputError(f"this ID's variant has no answers, since {failures[0]}; give the student another ID")
        return self._results[number]

    def _number(self, words: tuple[str, ...]) -> int:
        return [set(combination.words()) for combination, _ in self.scenario.runs].index(set(words))


def run_plan(plan: Plan, folder: Path) -> Result:
    """Runs a plan and writes its tables, without a report."""
    folders.save_scenario(folder, plan.document(), {})
    execute(plan, folder, Options("sim", "fast", pcap=False, plots=False), lambda done: True, None)
    return Result(folder)


@contextmanager
def official_runs(lab: Lab, student: str | None) -> Iterator[Runs]:
    """Yields the runs of a student's variant. It is made again from the ID, so no file of theirs has a part in it."""
    with TemporaryDirectory(prefix="fabriclab-") as name:
        scenario = Path(name, f"{lab.name}.toml")
        for path, content in copies_to_edit(lab.name, scenario).items():
            path.write_bytes(content)
        scenario.write_text(lab.scenario_text(student), encoding="utf-8")
        yield Runs(load(scenario), Path(name))


def right_answers(lab: Lab, student: str) -> dict[str, float]:
    with official_runs(lab, student) as runs:
        return {question.name: question.answer(runs) for question in lab.questions}
