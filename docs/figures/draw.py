"""Draws the figures of the primer and the tutorial: ./fabriclab python docs/figures/draw.py [FOLDER]

They go beside this script unless a folder is given. The picture of the explorer needs chromium, chromedriver and the
test tools that `./fabriclab setup --dev` installs.
"""

import sys
from io import BytesIO
from pathlib import Path

import primer
import tutorial
from matplotlib.figure import Figure
from PIL import Image, ImageOps

DIAGRAMS = {
    "rdma": primer.rdma,
    "pfc": primer.pfc,
    "dcqcn": primer.dcqcn,
    "ecmp": primer.ecmp,
    "collectives": primer.collectives,
    "in-switch": primer.in_switch,
    "classes": primer.classes,
    "ultra-ethernet": primer.ultra_ethernet,
    "first-fabric": tutorial.fabric,
}


def _rendered(figure: Figure) -> Image.Image:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return Image.open(file)


def draw(folder: Path) -> None:
    pictures = {name: _rendered(diagram()) for name, diagram in DIAGRAMS.items()} | tutorial.pictures_of_the_run()
    for name, picture in pictures.items():
        # A palette makes the file about a third of the size.
        framed = ImageOps.expand(picture.convert("RGB"), 10, "white")
        framed.quantize(256, Image.Quantize.MAXCOVERAGE).save(folder / f"{name}.png", optimize=True)


if __name__ == "__main__":
    draw(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
