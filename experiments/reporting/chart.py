"""A figure before it is saved: its panels, caption and data, and the layout that fits them into the style's width."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from textwrap import fill
from typing import Any
from warnings import catch_warnings, filterwarnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Annotation, Text

from experiments.reporting.escaping import one_line, shorten
from experiments.results.files import Row
from experiments.support.errors import InputError, suggest


@dataclass(frozen=True)
class Style:
    width: float  # in inches, like all lengths here
    font_size: float
    dpi: int
    scale: float  # of heights and of the widths of lines
    has_titles: bool
    settings: dict[Any, Any] = field(default_factory=dict)

    @property
    def line(self) -> float:
        """The height of a line of text."""
        return 1.3 * self.font_size / 72

    def characters(self, length: float) -> int:
        """Returns about how many characters fit into this length."""
        return max(8, int(length * 72 / (0.56 * self.font_size)))


STYLES = {
    # As wide as the text on a sheet of A4 or Letter, so that a printed report has it at its own size.
    "screen": Style(7.2, 9, 130, 1, True, {"svg.fonttype": "none"}),
    # One column of an ACM or USENIX paper. Type 42 embeds TrueType, where publishers refuse Matplotlib's Type 3.
    "paper": Style(3.33, 7, 300, 0.65, False, {"pdf.fonttype": 42, "svg.fonttype": "path", "lines.markersize": 3}),
}
_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a user's name is text
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 8),
    "axes.linewidth": 0.6,
    "axes.titley": 1.0,  # for a title without a place, Matplotlib would lay out all ticks once more
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "hatch.linewidth": 0.7,
    "lines.markersize": 4,
    "savefig.bbox": "standard",
    "svg.hashsalt": "fabriclab",
}
_STYLE = ContextVar("style", default=STYLES["screen"])
_EDGE = 0.04
_LEADER = 0.12  # the width of the line from a level to its label
_TICK = 0.1  # a tick and the gap to its label


def current_style() -> Style:
    return _STYLE.get()


@contextmanager
def styled(name: str = "screen") -> Iterator[None]:
    """Makes and saves charts in this style within the block."""
    if name not in STYLES:
        raise InputError(f"unknown style {name!r}; {suggest(name, STYLES)}")
    style = STYLES[name]
    token = _STYLE.set(style)
    settings: dict[Any, Any] = {**_SETTINGS, "font.size": style.font_size, **style.settings}
    try:
        with matplotlib.rc_context(settings), catch_warnings():
            filterwarnings("ignore", "Glyph .* missing")
            yield
    finally:
        _STYLE.reset(token)


class Chart:
    """Panels one above the other, each `height` high, with one title, one legend and one label on each axis.

    Make it within `styled`. Its layout measures a few texts, since a layout engine would double the time to draw.
    """

    def __init__(
        self, title: str, x_label: str, y_label: str, height: float = 2.3, panels: Sequence[str] = ("",)
    ) -> None:
        self.style, self.title, self.x_label, self.y_label = current_style(), title, x_label, y_label
        self.caption = ""  # what is drawn, and of which traffic
        self.data: list[Row] | None = None  # for the CSV file, which otherwise gets the points of each line
        self.y_column = y_label  # the heading of those points' values
        self.has_one_x_axis = True
        self.names = list(panels)
        self.heights = [height * self.style.scale] * len(panels)
        self.figure = Figure(figsize=(self.style.width, 4), dpi=self.style.dpi)
        FigureCanvasAgg(self.figure)
        self.panels = [self.figure.add_axes((0.1, 0.1, 0.8, 0.8)) for _ in panels]
        self._in_margin: dict[Axes, list[Annotation]] = {}
        self._at_ends: list[Annotation] = []

    @property
    def axes(self) -> Axes:
        return self.panels[0]

    def label_level(self, axes: Axes, text: str, level: float) -> None:
        """Names a level in the right margin. Labels that would overlap move apart, and point to their level."""
        place: dict[str, Any] = {"xycoords": axes.get_yaxis_transform(), "textcoords": "offset points"}
        label = axes.annotate(text, (1, level), (0, 0), va="center", fontsize="small", annotation_clip=False, **place)
        self._in_margin.setdefault(axes, []).append(label)

    def label_end(self, text: str, end: float, row: float) -> None:
        """Writes after the end of a bar. The axis grows until all such labels fit."""
        place: dict[str, Any] = {"textcoords": "offset points", "va": "center", "annotation_clip": False}
        self._at_ends.append(self.axes.annotate(text, (end, row), (6 * self.style.scale, 0), **place))

    def finish(self, case: str = "") -> Figure:
        """Writes the title, which ends with `case`, lays everything out and returns the figure."""
        style, width = self.style, self.style.width
        title, top = self._write_title(case)
        keys_at = top
        top += sum(keys.get_window_extent().height / style.dpi + 0.06 for keys in self.figure.legends)
        tops = []
        for axes, name, height in zip(self.panels, self.names, self.heights, strict=True):
            top += 1.25 * style.line if name else 0.5 * style.line
            tops.append(top)
            has_ticks = axes.axison and (axes is self.panels[-1] or not self.has_one_x_axis)
            top += height + (_TICK + _tick_lines(axes) * style.line if has_ticks else 0.06)
            if not has_ticks:
                axes.tick_params(labelbottom=False)
        x_label = _wrapped(self.x_label, style.characters(0.75 * width))
        y_label = _wrapped(self.y_label, style.characters(1.15 * (top - tops[0])))
        total = top + len(x_label.splitlines()) * style.line + _EDGE
        self.figure.set_size_inches(width, total)
        self._place(tops, 0.1 * width, 0.1 * width)  # the ticks depend on a panel's height
        left = self._left_margin() + len(y_label.splitlines()) * style.line
        in_margin = [self._width(label) + _LEADER + 0.06 for labels in self._in_margin.values() for label in labels]
        right = max(in_margin, default=2.2 * style.line if self.axes.axison else _EDGE)
        self._place(tops, left, right)
        self._fit_end_labels(width - left - right)
        for axes, name, height in zip(self.panels, self.names, self.heights, strict=True):
            self._spread(axes, width - left - right, height)
            name = shorten(name, int(0.85 * style.characters(width - left)))
            axes.set_title(name, loc="left", pad=3, fontsize="medium", fontweight="bold")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_label_coords(0, 0)  # like a title, a label without a place is slow
        self.panels[-1].set_xlabel(x_label)
        self.panels[-1].xaxis.set_label_coords(
            (1 + (left - right) / width) / 2, 1 - top / total, self.figure.transFigure
        )
        self.axes.set_ylabel(y_label, va="top")
        middle = (tops[0] + tops[-1] + self.heights[-1]) / 2
        self.axes.yaxis.set_label_coords(_EDGE / width, 1 - middle / total, self.figure.transFigure)
        if title is not None:
            title.set_position((_EDGE / width, 1 - _EDGE / total))
        for keys in self.figure.legends:
            keys.set_bbox_to_anchor((_EDGE / width, 1 - keys_at / total))
        return self.figure

    def _write_title(self, case: str) -> tuple[Text | None, float]:
        """Returns the title if the style has one, and the height that it takes."""
        if not (self.title and self.style.has_titles):
            return None, _EDGE
        text = f"{one_line(self.title)}: {shorten(case, 72)}" if case else one_line(self.title)
        text = fill(text, int(0.78 * self.style.characters(self.style.width)))
        title = self.figure.text(0, 1, text, va="top", fontweight="bold", fontsize=1.12 * self.style.font_size)
        return title, _EDGE + (1.12 * len(text.splitlines()) + 0.3) * self.style.line

    def _place(self, tops: list[float], left: float, right: float) -> None:
        width, total = self.figure.get_size_inches()
        for axes, top, height in zip(self.panels, tops, self.heights, strict=True):
            axes.set_position((left / width, 1 - (top + height) / total, 1 - (left + right) / width, height / total))

    def _width(self, text: Text) -> float:
        return text.get_window_extent().width / self.style.dpi

    def _left_margin(self) -> float:
        labels = [label for axes in self.panels if axes.axison for label in axes.get_yticklabels()]
        widest = max(map(self._width, labels), default=0)
        return min(0.6 * self.style.width, widest + _TICK + 2 * _EDGE) if self.axes.axison else _EDGE

    def _fit_end_labels(self, length: float) -> None:
        if self._at_ends:
            scale = self.axes.xaxis.get_transform()
            low, high, *ends = scale.transform([*self.axes.get_xlim(), *(label.xy[0] for label in self._at_ends)])
            room = [max(0.25, 1 - (self._width(label) + 0.08) / length) for label in self._at_ends]
            high = max(high, *(low + (end - low) / share for end, share in zip(ends, room, strict=True)))
            self.axes.set_xlim(right=scale.inverted().transform([high])[0])

    def _spread(self, axes: Axes, width: float, height: float) -> None:
        labels = sorted(self._in_margin.get(axes, ()), key=lambda label: label.xy[1])
        to_inches = axes.transData + axes.transAxes.inverted()
        wanted = [height * to_inches.transform((1, label.xy[1]))[1] for label in labels]
        places, step = list(wanted), 0.85 * self.style.line
        for number in range(1, len(places)):
            places[number] = max(places[number], places[number - 1] + step)
        for number, (label, at) in enumerate(zip(labels, wanted, strict=True)):
            place = min(places[number], height - (len(places) - 1 - number) * step)
            label.xyann = 72 * (_LEADER + 0.02), 72 * (place - at)
            if label.xy[1] < axes.get_ylim()[1]:  # a level above the panel has no line to point to
                ends = [1, 1 + _LEADER / width], [at / height, place / height]
                self.figure.add_artist(Line2D(*ends, transform=axes.transAxes, color="#444444", linewidth=0.5))


def _wrapped(text: str, most: int) -> str:
    """Breaks a text into lines of up to `most` characters, and of about even lengths."""
    lines = -(-len(text) // most) or 1
    return fill(one_line(text), min(most, len(text) // lines + 6))


def _tick_lines(axes: Axes) -> int:
    """Returns the lines of the tallest label on the x axis, which are several only where they were set by hand."""
    formatter = axes.xaxis.get_major_formatter()
    return max((len(str(label).splitlines()) for label in getattr(formatter, "seq", ())), default=1)


@dataclass(frozen=True)
class Plot:
    """A plot that some results have. Nothing is drawn until it is wanted."""

    name: str
    draw: Callable[[], Chart]
    by_default: bool = True
