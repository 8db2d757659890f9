"""Draws one plot of some results as a report would, and looks for texts that collide."""

from itertools import combinations
from pathlib import Path

from matplotlib.text import Text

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


def texts_of(figure):
    """Returns each text that the figure really draws, with its box in pixels."""
    seen, draw = [], Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            seen.append((text.get_text(), Text.get_window_extent(text, renderer)))

    Text.draw = record
    try:
        figure.draw_without_rendering()
    finally:
        Text.draw = draw
    return seen


def collisions(figure):
    """Returns the texts that reach over the figure's edge, and the pairs that overlap."""
    texts = [(text, box.padded(-figure.dpi / 100)) for text, box in texts_of(figure)]
    cut = [text for text, box in texts if figure.bbox.count_contains(box.corners()) < 4]
    return cut + [(a, b) for (a, first), (b, second) in combinations(texts, 2) if first.overlaps(second)]
