"""`fabriclab report`."""

from pathlib import Path

import click


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="A folder for page, plots and tables, or a .html file for the page alone.  [default: results/report-NAMES]",
)
@click.option("--title", help="The page's heading.  [default: the folders' names]")
@click.option("--each-run", is_flag=True, help="Add every run's own plots.")
@click.option("--plot", "plots", multiple=True, metavar="NAME", help="Also draw this plot. `all` draws every plot.")
@click.option(
    "--style",
    type=click.Choice(["screen", "paper"]),
    default="screen",
    help="With paper, figures are one column wide, have no titles, and embed their fonts.",
)
@click.option(
    "--animate",
    metavar="FILE.gif",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write an animation for slides, of one run or of two side by side.",
)
def report(
    folders: tuple[Path, ...],
    out: Path | None,
    title: str | None,
    each_run: bool,
    plots: tuple[str, ...],
    style: str,
    animate: Path | None,
) -> None:
    """Compare runs and studies in one HTML file.

    It also writes the plots as PNG, SVG and PDF files.

    \b
    Examples:
      fabriclab run incast --set cc.name=none --out pfc
      fabriclab run incast --out dcqcn
      fabriclab report pfc dcqcn
      fabriclab report dcqcn --style paper --plot link-load
      fabriclab report pfc dcqcn --animate incast.gif
    """
    from experiments.cli.display import show_report_files
    from experiments.reporting.combined import write_combined
    from experiments.reporting.plot_choice import PlotChoice

    if animate is not None and animate.suffix.lower() != ".gif":
        raise click.BadParameter(f"{animate}: the name must end in .gif", param_hint="--animate")
    page = write_combined(list(folders), out, title, each_run, PlotChoice(plots, style))
    if page != out:
        show_report_files(page.parent)
    click.echo(f"Report   {page}")
    if animate is not None:
        from experiments.reporting.explorer.animation import write_animation

        click.echo(f"GIF      {animate}, of {' beside '.join(write_animation(list(folders), animate))}")
