"""One look for every picture. The colours are Okabe and Ito's, which survive colour blindness."""

from __future__ import annotations

import io
import re
import textwrap
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from PIL import Image

from common import files
from common.display.alt_text import describe

BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, RED, YELLOW = "#56B4E9", "#D55E00", "#F0E442"
INK, GREY, PALE = "#222222", "#777777", "#DDDDDD"
INDIGO = "#5E4FA2"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW)
"""For things that are merely different. A part of a kernel takes its colour from `UNITS`."""

UNITS = {
    "scales": GREEN,
    "loads": BLUE,  # TMA, the warps that start it, and the codes that it brings.
    "tensor cores": ORANGE,  # With their MMAs and accumulators.
    "MMA warps": INDIGO,  # The instructions that feed the tensor cores.
    "epilogue": PINK,  # The drain, the stores and C.
    "memory": SKY,  # Shared memory, the L2 and DRAM.
    "look here": RED,  # Waste, a conflict, or whatever the picture is about.
    "idle": GREY,
}
"""Each part of a kernel has one colour, in every picture of every notebook."""

_UNIT_WORDS = {
    "scales": "scale",
    "epilogue": "drain|store|staging|epilogue",
    "loads": "tma|load|producer|codes|^[ab]$",
    "tensor cores": "tensor core|accumulator",
    "MMA warps": "mma warp|consumer|issue",
    "memory": "memory|l2|dram",
}


class Picture(Figure):
    """A figure that a notebook shows once, with no pyplot, on white so that dark themes work."""

    def save(self, path: Path) -> None:
        with files.replacing(path) as draft:
            self.savefig(draft, dpi=130)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return _with_palette(image)

    def __repr__(self) -> str:
        """A notebook stores this beside the image, and the site makes it the alt text."""
        return f"<Picture: {describe(self)}>"


def _with_palette(png: io.BytesIO) -> bytes:
    """256 colours look the same, and take a third of the room in a committed notebook."""
    smaller = io.BytesIO()
    Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(smaller, "png")
    return smaller.getvalue()


def canvas(title: str, height: float, note: str = "") -> tuple[Picture, Axes]:
    """`note` says where the figures come from."""
    picture = Picture(figsize=(9.5, height), layout="constrained", facecolor="white")
    axes = picture.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    picture.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=12, parse_math=False)
    if note:
        picture.supxlabel(note, x=0.01, ha="left", fontsize=9, color="#555555", parse_math=False)
    return picture, axes


def tint(colour: str, strength: float = 0.3) -> str:
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return to_hex((red, green, blue))


def fill(colour: str) -> str:
    """A tint to write on. What the reader should look at is stronger than its neighbours."""
    return tint(colour, 0.8 if colour == UNITS["look here"] else 0.45)


def colour_of(label: str, otherwise: str = GREY) -> str:
    """The colour of the unit that a label such as "load warp" or "A's scales" speaks of."""
    units = (unit for unit, words in _UNIT_WORDS.items() if re.search(words, label.lower()))
    return next((UNITS[unit] for unit in units), UNITS.get(label, otherwise))


def estimate_bar(colour: str) -> dict[str, Any]:
    """An estimate's bar is hollow and hatched, so that it never looks like a measurement."""
    return {"facecolor": "white", "edgecolor": colour, "hatch": "/////", "linewidth": 1}


def estimate_line(colour: str) -> dict[str, Any]:
    return {"color": colour, "linestyle": "--", "marker": "o", "markerfacecolor": "white"}


def wrapped(*paragraphs: str) -> str:
    """Each paragraph, wrapped to the width of a picture."""
    return "\n".join(textwrap.fill(text, 130) for text in paragraphs if text)


def panels(
    title: str, height: float, note: str, mosaic: Any, **options: Any
) -> tuple[Picture, dict[str, Axes]]:
    """A canvas with several panels, laid out as by matplotlib's `subplot_mosaic`."""
    picture, whole = canvas(title, height, note)
    whole.remove()
    found: dict[str, Axes] = picture.subplot_mosaic(mosaic, **options)
    for panel in found.values():
        panel.spines[["top", "right"]].set_visible(False)
    return picture, found
