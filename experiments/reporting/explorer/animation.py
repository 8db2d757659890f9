"""`fabriclab report --animate`: the explorer's map and charts as a GIF, of one run or of two side by side."""

import io
from itertools import chain
from pathlib import Path
from warnings import catch_warnings, filterwarnings

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from experiments.reporting.comparison import Comparison, short_names
from experiments.reporting.escaping import shorten
from experiments.reporting.explorer.animated_charts import AnimatedCharts, share_scales
from experiments.reporting.explorer.animated_map import AnimatedMap, add_key
from experiments.reporting.explorer.replay import Replay
from experiments.reporting.explorer.section import most_paused_first
from experiments.reporting.report import numbered_runs
from experiments.reporting.wording import time_unit
from experiments.results.files import write_whole
from experiments.results.reading import Result, open_result
from experiments.support.errors import InputError

FRAMES = 80

_FRAME_MILLISECONDS = 100
_LAST_FRAME_MILLISECONDS = 1500
_COLOURS = 96
_SETTINGS = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
# Left, bottom, width and height of each run's map and charts, as shares of the figure.
_ONE_RUN = [((0.01, 0.1, 0.48, 0.8), (0.56, 0.17, 0.42, 0.74))]
_TWO_RUNS = [((x + 0.01, 0.54, 0.48, 0.4), (x + 0.06, 0.115, 0.42, 0.41)) for x in (0, 0.5)]


def write_animation(folders: list[Path], path: Path) -> list[str]:
    """Writes a GIF, and returns the names of its runs. Of more than two runs, it takes the one with the most pauses."""
    runs, names = _runs_in(folders)
    if not runs:
        raise InputError(f"{', '.join(map(str, folders))}: no run has results, so there is nothing to animate")
    chosen = list(runs) if len(runs) <= 2 else most_paused_first(runs)[:1]
    with matplotlib.rc_context(_SETTINGS), catch_warnings():  # type: ignore[arg-type]
        filterwarnings("ignore", "Glyph .* missing")
        frames = _draw([(names[number], Replay(runs[number])) for number in chosen])
    # One palette for all frames keeps what stands still from flickering, and lets a frame hold only its changes.
    sample = Image.fromarray(np.vstack([np.asarray(frame) for frame in frames[FRAMES // 16 :: FRAMES // 5]]))
    palette = sample.quantize(_COLOURS, Image.Quantize.FASTOCTREE)
    palette.putpalette([255 if value > 250 else value for value in palette.getpalette() or ()])  # white stays white
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    content, durations = io.BytesIO(), [_FRAME_MILLISECONDS] * len(rest) + [_LAST_FRAME_MILLISECONDS]
    first.save(content, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    write_whole(path, content.getvalue())
    return [names[number] for number in chosen]


def _runs_in(folders: list[Path]) -> tuple[dict[int, Result], dict[int, str]]:
    sources = [open_result(folder) for folder in folders]
    subject = sources[0] if len(sources) == 1 else Comparison(sources)
    return ({1: subject}, {1: short_names(folders)[0]}) if isinstance(subject, Result) else numbered_runs(subject)


def _draw(runs: list[tuple[str, Replay]]) -> list[Image.Image]:
    end = max(replay.end for _, replay in runs) or 1
    unit, unit_name = time_unit(end)
    figure = Figure(figsize=(9.6, 4.8 if len(runs) == 1 else 6.4), dpi=100)
    canvas = FigureCanvasAgg(figure)
    fullest = max(replay.fullest for _, replay in runs)
    times = np.linspace(0, end, FRAMES + 1)
    maps, charts, colours = [], [], dict[str, str]()
    for (name, replay), (map_box, charts_box) in zip(runs, _ONE_RUN if len(runs) == 1 else _TWO_RUNS, strict=True):
        figure.text(map_box[0] + 0.005, 0.98, shorten(name, 38), va="top", fontsize=12, fontweight="bold")
        maps.append(AnimatedMap(figure.add_axes(map_box), replay, fullest, times))
        charts.append(AnimatedCharts(figure, charts_box, replay, fullest, times, colours))
    share_scales(charts)
    add_key(figure, maps)
    clock = figure.text(0.99, 0.98, "", ha="right", va="top", fontsize=12, animated=True)
    canvas.draw()  # type: ignore[no-untyped-call]
    still = canvas.copy_from_bbox(figure.bbox)  # type: ignore[no-untyped-call]
    frames = []
    for frame, time in enumerate(times[1:]):
        canvas.restore_region(still)  # type: ignore[no-untyped-call]
        clock.set_text(f"{time / unit:,.{0 if end >= 200 * unit else 2}f} {unit_name}")
        moving = [each.move(frame) for each in maps] + [each.move(frame) for each in charts]
        for artist in chain(*moving, [clock]):
            figure.draw_artist(artist)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))  # type: ignore[no-untyped-call]
    return frames
