"""Draws one plot of some results as a report would."""

from pathlib import Path

from experiments.reporting.chart import styled
from experiments.reporting.plot_files import save
from experiments.reporting.plots import plots_of


def drawn(result, name, style="screen"):
    """Saves the plot's files in the current folder, and returns its chart."""
    with styled(style):
        chart = plots_of(result)[name].draw()
        chart.finish("its case")
        save(chart, Path(f"{name}.png"))
    return chart
