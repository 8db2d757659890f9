"""Boxes, arrows and labels for the manual's diagrams, on a sheet that is 100 units wide."""

from collections.abc import Sequence
from itertools import pairwise

from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Rectangle

Point = tuple[float, float]

# These are Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PINK = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
INK, GREY, PALE = "#222222", "#666666", "#c4c4c4"


def tint(colour: str, strength: float = 0.16) -> tuple[float, ...]:
    return tuple(1 - strength * (1 - part) for part in to_rgb(colour))


class Canvas:
    def __init__(self, height: float) -> None:
        self.height = height
        self.figure = Figure(figsize=(9, 9 * height / 100))
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, 100), ylim=(0, height))
        self.axes.axis("off")

    def text(self, at: Point, text: str, colour: str = INK, align: str = "center", size: float = 10) -> None:
        self.axes.text(*at, text, color=colour, ha=align, va="center", fontsize=size, zorder=5, linespacing=1.3)

    def title(self, at: Point, text: str) -> None:
        self.axes.text(*at, text, color=INK, va="center", fontsize=11, weight="bold")

    def box(self, centre: Point, text: str = "", size: Point = (9, 4.5), colour: str = GREY) -> None:
        corner = (centre[0] - size[0] / 2, centre[1] - size[1] / 2)
        shape = "round,pad=0,rounding_size=0.8"
        self.axes.add_patch(FancyBboxPatch(corner, *size, shape, fc=tint(colour, 0.1), ec=colour, lw=1.1, zorder=2))
        self.text(centre, text)

    def cell(self, left: Point, size: Point, colour: str, text: str = "", strength: float = 0.3) -> None:
        """Draws a packet or a field of a header. `left` is the middle of its left edge."""
        corner = (left[0], left[1] - size[1] / 2)
        self.axes.add_patch(Rectangle(corner, *size, fc=tint(colour, strength), ec=colour, lw=0.9, zorder=4))
        self.text((left[0] + size[0] / 2, left[1]), text, size=9)

    def packets(self, left: Point, colours: Sequence[str], width: float = 2) -> None:
        for number, colour in enumerate(colours):
            self.cell((left[0] + number * (width + 0.4), left[1]), (width, 3), colour, strength=0.65)

    def line(self, *points: Point, colour: str = PALE, width: float = 1.3, dashed: bool = False) -> None:
        style = "--" if dashed else "-"
        self.axes.plot(*zip(*points, strict=True), color=colour, lw=width, ls=style, zorder=3 if dashed else 1)

    def arrow(self, *points: Point, colour: str = BLUE) -> None:
        *legs, last = pairwise(points)
        for leg in legs:
            self.line(*leg, colour=colour, width=1.7)
        head = {"arrowstyle": "-|>", "mutation_scale": 13, "shrinkA": 0, "shrinkB": 0}
        self.axes.add_patch(FancyArrowPatch(*last, color=colour, lw=1.7, zorder=3, **head))
