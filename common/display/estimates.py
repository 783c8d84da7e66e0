"""How an estimate is drawn: hollow and hatched, so that it never looks like a measurement."""

from __future__ import annotations

import textwrap
from typing import Any

from matplotlib.axes import Axes

from common.display.style import Picture, canvas


def bar(colour: str) -> dict[str, Any]:
    return {"facecolor": "white", "edgecolor": colour, "hatch": "/////", "linewidth": 1}


def line(colour: str) -> dict[str, Any]:
    return {"color": colour, "linestyle": "--", "marker": "o", "markerfacecolor": "white"}


def note(*paragraphs: str) -> str:
    """Each paragraph, wrapped to the width of a picture."""
    return "\n".join(textwrap.fill(text, 130) for text in paragraphs if text)


def panels(
    title: str, height: float, note: str, mosaic: Any, **options: Any
) -> tuple[Picture, dict[str, Axes]]:
    picture, whole = canvas(title, height, note)
    whole.remove()
    found: dict[str, Axes] = picture.subplot_mosaic(mosaic, **options)
    for panel in found.values():
        panel.spines[["top", "right"]].set_visible(False)
    return picture, found
