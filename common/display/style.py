"""One look for every picture. The colours are Okabe and Ito's, which survive colour blindness."""

from __future__ import annotations

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure

from common import files

BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, RED, YELLOW = "#56B4E9", "#D55E00", "#F0E442"
INK, GREY, PALE = "#222222", "#777777", "#DDDDDD"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW)


class Picture(Figure):
    """A figure that a notebook shows once, with no pyplot, on white so that dark themes work."""

    def save(self, path: Path) -> None:
        with files.replacing(path) as draft:
            self.savefig(draft, dpi=130)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def canvas(title: str, height: float, note: str = "") -> tuple[Picture, Axes]:
    """`note` says where the figures come from."""
    picture = Picture(figsize=(9.5, height), layout="constrained", facecolor="white")
    axes = picture.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    picture.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=12)
    if note:
        picture.supxlabel(note, x=0.01, ha="left", fontsize=9, color="#555555")
    return picture, axes


def tint(colour: str, strength: float = 0.3) -> str:
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return to_hex((red, green, blue))
