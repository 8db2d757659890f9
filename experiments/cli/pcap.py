"""`fabriclab pcap`."""

import json
import sys
from io import BufferedReader
from itertools import islice
from pathlib import Path

import click

from experiments.support.errors import InputError

_LOWEST_RATE = 1000


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print only JSON. Plots are then drawn only with --out.")
@click.option(
    "--rate", default="100Gbps", show_default=True, help="The link's rate, which sets how long a pause lasts."
)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="The plots' folder.  [default: results/pcap-NAME]"
)
@click.option("--no-plots", is_flag=True, help="Skip the plots.")
def pcap(file: Path, as_json: bool, rate: str, out: Path | None, no_plots: bool) -> None:
    """Summarise a capture's RoCE and UET traffic, and its pauses.

    FILE is a pcap or pcapng file, which may be gzipped. Give - to read standard input.

    \b
    Example:
      fabriclab run incast --pcap
      fabriclab pcap results/incast/pcap/h0-s0.pcap
    """
    from experiments.analysis.captures.analysis import CaptureAnalysis
    from experiments.results.files import file_name

    link_rate = _parse_rate(rate)
    if no_plots and out is not None:
        raise InputError("--out is the folder for the plots, which --no-plots turns off; drop one of them")
    piped = str(file) == "-"
    name = "standard input" if piped else click.format_filename(file)
    with open(sys.stdin.fileno() if piped else file, "rb", buffering=1 << 18, closefd=not piped) as stream:
        assert isinstance(stream, BufferedReader)
        analysis = CaptureAnalysis(stream, name, link_rate)
    summary = analysis.summary()
    for warning in summary["warnings"]:
        click.echo(f"warning: {name}: {warning}", err=True)

    if as_json:
        # In pieces, since the text for many QPs would take more memory than the analysis.
        pieces = json.JSONEncoder(indent=2).iterencode(summary)
        while text := "".join(islice(pieces, 10_000)):
            click.echo(text, nl=False)
        click.echo()
    else:
        from experiments.cli.display import show_table
        from experiments.reporting.capture_tables import capture_tables

        for table in capture_tables(name, summary):
            show_table(table)
        for note in analysis.notes():
            click.echo(f"note: {note}")

    if no_plots or (as_json and out is None):
        return
    if not analysis.timeline.bins:
        click.echo("note: there are no RoCE, UET or pause frames to plot", err=True)
        return
    from experiments.reporting.capture_plots import draw_capture

    folder = out or Path("results", f"pcap-{file_name(Path(Path(name).name.removesuffix('.gz')).stem)}")
    for number, path in enumerate(draw_capture(analysis, folder)):
        click.echo(f"{'' if number else 'Plots':6} {path}", err=as_json)


def _parse_rate(text: str) -> int:
    from protocols.units import RATE

    try:
        rate = RATE.parse(text)
    except ValueError as error:
        raise InputError(f"--rate: {error}") from None
    if rate < _LOWEST_RATE:
        raise InputError(f"--rate: {text!r} is below the lowest rate, {RATE.format(_LOWEST_RATE)}")
    return rate
