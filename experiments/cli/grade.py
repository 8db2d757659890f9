"""`fabriclab grade`."""

from collections import Counter
from pathlib import Path

import click

from experiments.cli.options import FILE, complete_scenario
from experiments.support.errors import InputError

_DEFAULT_TIMEOUT = "10s"


@click.command()
@click.argument("lab", shell_complete=complete_scenario)
@click.argument("submissions", metavar="SUBMISSION...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--out", type=FILE, default="grades.csv", show_default=True, help="Where the grades go.")
@click.option("--timeout", metavar="TIME", help=f"The wall time for each controller. Default: {_DEFAULT_TIMEOUT}.")
@click.option("--variant", metavar="ID", help="Lab 5: run all controllers on the variant of this ID.")
@click.option("--answers", is_flag=True, help="Lab 5: grade the answers files, and not the controllers.")
def grade(
    lab: str, submissions: tuple[str, ...], out: Path, timeout: str | None, variant: str | None, answers: bool
) -> int:
    """Grade what students handed in for a lab, into one CSV file.

    A submission is a student's folder, an archive of it, an answers file, or for lab 5 a controller's file.

    \b
    Examples:
      fabriclab grade lab02-incast handed-in/* --out lab02.csv
      fabriclab grade lab05-controller controllers/*.py --timeout 30s
    """
    from experiments.tools.labs import grading
    from experiments.tools.labs.catalogue import CONTROLLER_LAB, find_lab
    from experiments.tools.labs.lab import student_id

    chosen, seconds = find_lab(lab), _seconds(timeout or _DEFAULT_TIMEOUT)
    grading.check_can_replace(out)
    if chosen.name == CONTROLLER_LAB and not answers:
        rows = grading.grade_controllers(chosen, submissions, seconds, None if variant is None else student_id(variant))
    elif variant is not None:
        raise InputError("--variant is for lab 5's controllers; an answers file names its own variant")
    else:
        if timeout:
            click.echo("note: --timeout has no effect here, since no code of the students' is run", err=True)
        rows = grading.grade_answers(chosen, submissions)
    grades = []
    for row in rows:
        grades.append(row)
        grading.write_grades(out, grading.with_repeated_ids(grades))  # each time, so that Ctrl-C loses none
        click.echo(f"{row.score:5.1f}  {row.status:7}  {grading.printable(f'{row.submission}  {row.detail}')}")
    for student, count in Counter(row.student for row in grades if row.student).items():
        if count > 1:
            click.echo(f"warning: {count} submissions have the ID {student}", err=True)
    counts = Counter(row.status for row in grades)
    click.echo(f"wrote: {out} ({', '.join(f'{count} {status}' for status, count in counts.items())})")
    return 0


def _seconds(text: str) -> float:
    from protocols.units import SECOND, TIME

    try:
        seconds = TIME.parse(text) / SECOND
    except ValueError as error:
        raise InputError(f"--timeout: {str(error).replace(TIME.example, _DEFAULT_TIMEOUT)}") from None
    if seconds < 0.1:
        raise InputError(f"--timeout {text}: is time on the wall clock, so give at least 100ms")
    return seconds
