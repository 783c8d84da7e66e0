"""Rows of labelled stretches along one axis, such as stages against MMAs along K."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.patches import Patch, Rectangle

from common.display.style import BLUE, INK, Picture, canvas, fill


class Stretch(NamedTuple):
    start: int
    end: int
    label: str = ""
    colour: str = BLUE


def tiled(length: int, size: int, label: str, colour: str = BLUE, start: int = 0) -> list[Stretch]:
    """Equal stretches. A `{}` in the label takes each one's number."""
    starts = range(start, start + length, size)
    return [Stretch(at, at + size, label.format(i), colour) for i, at in enumerate(starts)]


def draw(
    title: str,
    rows: Mapping[str, Sequence[Stretch]],
    axis: str,
    ticks: Sequence[int] = (),
    line: tuple[int, str] | None = None,
    key: Mapping[str, str] | None = None,
) -> Picture:
    """`line` marks one place on the axis, with a label. `key` says what each colour means."""
    picture, axes = canvas(title, 1.15 + 0.5 * len(rows) + 0.2 * bool(line) + 0.3 * bool(key))
    for y, stretches in enumerate(rows.values()):
        for start, end, label, colour in stretches:
            box = Rectangle((start, y - 0.4), end - start, 0.8, fc=fill(colour), ec=colour)
            axes.add_patch(box)
            text = axes.text((start + end) / 2, y, label, ha="center", va="center", fontsize=8.5)
            text.set_bbox({"fc": box.get_facecolor(), "ec": "none", "pad": 1})  # Over the line.
    edges = [edge for stretches in rows.values() for part in stretches for edge in part[:2]]
    if line:
        axes.axvline(line[0], color=INK, linestyle="--", linewidth=1.2)
        axes.text(line[0], -0.55, line[1], ha="center", va="bottom", fontsize=9)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlabel=axis, xlim=(min(edges), max(edges)), ylim=(len(rows) - 0.5, -0.5))
    if ticks:
        axes.set_xticks(ticks)
    if key:
        patches = [Patch(fc=fill(c), ec=c, label=meaning) for meaning, c in key.items()]
        picture.legend(
            handles=patches, loc="outside lower left", ncols=4, frameon=False, fontsize=9
        )
    return picture
