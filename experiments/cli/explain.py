"""`fabriclab explain`."""

import json
from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON, with the largest cause first.")
def explain(folder: Path, as_json: bool) -> None:
    """Say why a run was slow, from its result folder.

    Given the folder of a study, it explains each run.

    \b
    Example:
      fabriclab run incast --set cc.name=none && fabriclab explain results/incast
    """
    from experiments.analysis.explain.diagnosis import diagnose
    from experiments.cli.display import show_table
    from experiments.reporting import diagnosis_text
    from experiments.reporting.assumptions import assumptions
    from experiments.results.reading import Result, open_result

    opened = open_result(folder)
    results = [opened] if isinstance(opened, Result) else opened.results
    if as_json:
        runs = [diagnosis_text.as_json(diagnose(each)) for each in results]
        causes = [cause | {"run": run["run"]} for run in runs for cause in run["causes"]]
        study = {"causes": sorted(causes, key=lambda cause: -cause["lost_ns"]), "runs": runs}
        click.echo(json.dumps(runs[0] if isinstance(opened, Result) else study, indent=2))
        return
    for result in results:
        diagnosis = diagnose(result)
        click.secho(str(result.folder), bold=True)
        for finding in [
            *result.failures(),
            *diagnosis_text.findings(diagnosis),
            *assumptions([result], with_path=True),
        ]:
            click.echo(f"- {finding}")
        click.echo()
        for table in diagnosis_text.tables(diagnosis):
            show_table(table)
        if not diagnosis.pause_trees:
            continue
        path = result.folder / "plots/pause-tree.png"
        try:
            if not path.exists():
                from experiments.reporting.topology_plot import draw_pause_trees

                draw_pause_trees(diagnosis, path)
            click.echo(f"Pause tree  {path}\n")
        except OSError as error:
            click.echo(f"Pause tree  not drawn, since {path} cannot be written: {error.strerror}\n")
