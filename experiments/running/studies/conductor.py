"""Hands out the runs that a study still lacks, and writes its tables."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from experiments.results.files import list_in_manifest
from experiments.results.reading import Result, StudyResult
from experiments.running import folders, study_table
from experiments.running.execution import IDEALS_INTERRUPTED, Options
from experiments.running.studies.task import Pool, Supervisor, Task
from experiments.scenario.loading import Scenario
from experiments.support.installation import launcher


def conduct(
    scenario: Scenario, claim: folders.Claim, options: Options, pool: Pool, supervisor: Supervisor
) -> StudyResult:
    runs = scenario.runs
    places = [claim.folder / folders.run_folder_name(number, len(runs), *run) for number, run in enumerate(runs)]
    results = {place: Result(place) for place in claim.finished}
    crashes: dict[Path, str] = {}
    for number, place in enumerate(places):
        if place in claim.finished:
            supervisor.on_progress(number, 1.0)

    def tasks() -> Iterator[Task]:
        for number, ((combination, plan), place) in enumerate(zip(runs, places, strict=True)):
            if place not in claim.finished and not supervisor.should_stop():
                supervisor.on_progress(number, 0.0)
                list_in_manifest(place)
                # From the study's own copies, so that editing a file meanwhile changes no run.
                copies = {claim.folder / scenario.files.copies[path]: copy for path, copy in plan.files.copies.items()}
                folders.save_scenario(place, plan.document(), copies)
                title = ", ".join([scenario.name, *combination.words()])
                originals = {copy: str(path) for path, copy in plan.files.copies.items()}
                yield Task(number, place, title, options, plan.warnings, originals, launcher(), len(runs))

    with closing(pool(tasks(), supervisor)) as outcomes:
        for outcome in outcomes:
            place = outcome.task.folder
            if outcome.crash:
                crashes[place] = outcome.crash
            elif (place / "summary.json").exists():
                result = results[place] = Result(place)
                if result.summary["status"] != "interrupted" and IDEALS_INTERRUPTED not in result.run:
                    claim.mark_finished(place)
            supervisor.on_progress(outcome.task.number, 1.0)
    rows = [
        study_table.row(*run, results.get(place), crashes.get(place, ""))
        for run, place in zip(runs, places, strict=True)
    ]
    study_table.write(claim.folder, rows, list(runs[0][0].varied))
    study = StudyResult(claim.folder)
    study.results = [results[place] for place in places if place in results]  # so that they are not read again
    return study
