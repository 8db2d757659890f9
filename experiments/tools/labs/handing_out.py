"""The files that `new --student` gives a student."""

from pathlib import Path

from experiments.scenario.built_in import check_are_new, copies_to_edit
from experiments.tools.labs.answers import blank_file, file_name
from experiments.tools.labs.catalogue import find_lab
from experiments.tools.labs.lab import student_id


def student_copies(name: str, typed_id: str, out: Path | None) -> dict[Path, bytes]:
    """Returns the new files with their content: the variant, the files that it names, and the answers file."""
    lab, student = find_lab(name), student_id(typed_id)
    copies = copies_to_edit(lab.name, out)
    scenario = next(iter(copies))
    copies[scenario] = lab.scenario_text(student).encode()
    copies[scenario.with_name(file_name(lab))] = blank_file(lab, student).encode()
    check_are_new(list(copies))
    return copies
