"""Pictures of the L2's two sides: the probe's readings, and orders of tiles."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from common.bench.l2_model import waves_of
from common.bench.survey import Survey
from common.display.style import BLUE, INK, ORANGE, Picture, canvas, tint
from ladder.step09.orders import Grid, Order

_SIDES = (BLUE, ORANGE)


def latencies(survey: Survey) -> Picture:
    note = f"Measured on {survey.gpu}, {survey.date}."
    picture, axes = canvas("One atomic, from each SM to each 4 KB segment", 3.6, note)
    image = axes.imshow(survey.cycles.T, aspect="auto", cmap="cividis", interpolation="nearest")
    picture.colorbar(image, label="cycles", pad=0.01)
    axes.set(xlabel="SM (%smid)", ylabel="segment")
    return picture


def homes(survey: Survey, segments: int = 192) -> Picture:
    note = f"Measured on {survey.gpu}, {survey.date}."
    picture, axes = canvas("The home of each segment at the start of four 2 MB slabs", 2.5, note)
    colours = np.array([to_rgb(colour) for colour in _SIDES])
    axes.imshow(colours[survey.homes[:, :segments]], aspect="auto", interpolation="nearest")
    axes.hlines(np.arange(len(survey.homes)) + 0.5, -0.5, segments - 0.5, color="white", lw=3)
    axes.set(xlabel="4 KB segment", ylabel="slab", yticks=range(len(survey.homes)))
    _side_legend(picture, "homed on")
    return picture


def orders(grid: Grid, shown: Sequence[Order], marked_wave: int = 1) -> Picture:
    """Which side computes each tile, and which tiles run together in one wave."""
    title = f"{grid.rows}×{grid.columns} tiles on {grid.split[0]} + {grid.split[1]} clusters"
    picture, whole = canvas(title, 3.3, f"Wave {marked_wave + 1} is in full colour.")
    whole.remove()
    for index, order in enumerate(shown):
        image = np.ones((grid.rows, grid.columns, 3))
        for wave, visits in enumerate(waves_of(order(grid), grid.split[0])):
            for row, column, side in visits:
                image[row, column] = to_rgb(tint(_SIDES[side], 1 if wave == marked_wave else 0.25))
        axes = picture.add_subplot(1, len(shown), index + 1)
        axes.imshow(image, interpolation="nearest")
        axes.set_title(order.__name__, fontsize=10, color=INK)
        axes.set(xlabel="panel of B", ylabel="" if index else "panel of A", xticks=[], yticks=[])
    _side_legend(picture, "computed on")
    return picture


def _side_legend(picture: Picture, verb: str) -> None:
    patches = [Patch(color=c, label=f"{verb} side {side}") for side, c in enumerate(_SIDES)]
    picture.legend(handles=patches, loc="upper right", ncols=2, frameon=False, fontsize=9)
