"""Diagrams of a kernel: its data flow, its memories, its warps over time, and grids of values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import FancyBboxPatch, Rectangle

from common.display.style import GREY, INK, SERIES, Picture, canvas, tint
from common.emulator.counters import Span
from common.sizes import ceil_div


class Box(NamedTuple):
    """A place where data rests: in which memory, on which row of the diagram, and what it holds."""

    memory: str
    row: float
    text: str


def flow(title: str, boxes: Mapping[str, Box], arrows: Sequence[tuple[str, str, str]]) -> Picture:
    """One column for each memory, in order of appearance. An arrow is (from, to, label)."""
    memories = list(dict.fromkeys(box.memory for box in boxes.values()))
    rows = max(box.row for box in boxes.values()) + 1
    picture, axes = canvas(title, 0.9 + 1.05 * rows)
    axes.set(xlim=(-0.36, len(memories) - 0.64), ylim=(rows - 0.5, -0.85))
    axes.axis("off")
    for column, memory in enumerate(memories):
        axes.text(column, -0.62, memory, ha="center", va="center", fontweight="bold", fontsize=10)

    half_width, half_height = 0.29, 0.33
    centres = {name: np.array([memories.index(box.memory), box.row]) for name, box in boxes.items()}
    for name, box in boxes.items():
        (x, y), colour = centres[name], SERIES[memories.index(box.memory)]
        corner, size = (x - half_width, y - half_height), (2 * half_width, 2 * half_height)
        axes.add_patch(FancyBboxPatch(corner, *size, "round,pad=0.01", fc=tint(colour), ec=colour))
        axes.text(x, y, box.text, ha="center", va="center", fontsize=8)
    for source, destination, label in arrows:
        start, end = centres[source], centres[destination]
        across, down = np.sign(end - start)
        margin = np.array([across * half_width, 0] if across else [0, down * half_height])
        start, end = start + margin, end - margin
        axes.annotate("", tuple(end), tuple(start), arrowprops={"arrowstyle": "-|>", "color": INK})
        x, y = (start + end) / 2
        place: dict[str, Any] = (
            {"ha": "center", "va": "bottom"} if across else {"ha": "left", "va": "center"}
        )
        lift = 0.04 + 0.1 * (start[1] != end[1])
        axes.text(x + 0.03 * (not across), y - lift * bool(across), label, fontsize=7.5, **place)
    return picture


class Part(NamedTuple):
    """A named stretch of a memory or of a block of threads, in `slots` equal pieces."""

    name: str
    span: range
    slots: int = 1


def strip(title: str, parts: Sequence[Part], total: int, unit: str) -> Picture:
    """Parts of a whole, to scale, with a legend because some are too thin to label."""
    legend_rows = ceil_div(len(parts), 3)
    picture, axes = canvas(title, 1.3 + 0.22 * legend_rows)
    for index, (name, span, slots) in enumerate(parts):
        colour, each = SERIES[index % len(SERIES)], len(span) // slots
        size = f"{slots} × {each:,}" if slots > 1 else f"{each:,}"
        for slot in range(slots):
            label = "" if slot else f"{name}: {size} {unit}"
            patch = Rectangle(
                (span.start + slot * each, 0), each, 1, fc=tint(colour, 0.6), ec=colour, label=label
            )
            axes.add_patch(patch)
    axes.add_patch(Rectangle((0, 0), total, 1, fill=False, ec=GREY))
    axes.set(xlim=(0, total), ylim=(0, 1), yticks=[])
    axes.xaxis.set_major_formatter("{x:,.0f}")
    picture.legend(loc="outside lower left", ncols=3, frameon=False, fontsize=9)
    return picture


def timeline(title: str, trace: Sequence[Span], units: Mapping[str, str], cta: int = 0) -> Picture:
    """When each of a CTA's units (by its name in the trace, with a label) was busy."""
    note = (
        "Counted in the emulator. Its clock is rough: read the order and the gaps, not the speed."
    )
    picture, axes = canvas(title, 1.4 + 0.36 * len(units), note)
    spans = [span for span in trace if span.cta == cta]
    for row, unit in enumerate(units):
        bars = [(span.start, span.end - span.start) for span in spans if span.unit == unit]
        axes.broken_barh(bars, (row - 0.35, 0.7), color=SERIES[row % len(SERIES)], linewidth=0.3)
    axes.set_yticks(range(len(units)), units.values())
    axes.set(xlabel="modelled cycles", ylim=(len(units) - 0.5, -0.5))
    return picture


def grid(
    title: str,
    groups: Any,
    labels: Any = None,
    *,
    across: str,
    down: str = "",
    rows: Sequence[str] = (),
    height: float | None = None,
) -> Picture:
    """A matrix of cells, coloured by `groups` (grey where it is negative), each with its label."""
    groups = np.asarray(groups)
    picture, axes = canvas(title, height or 1.2 + 0.3 * len(groups))
    colours = ListedColormap(["#F2F2F2", *(tint(colour, 0.5) for colour in SERIES)])
    shades = np.where(groups < 0, 0, groups % len(SERIES) + 1)
    x, y = (np.arange(side + 1) - 0.5 for side in groups.shape[::-1])
    axes.pcolormesh(x, y, shades, cmap=colours, vmin=0, vmax=len(SERIES), ec="white", linewidth=0.5)
    if labels is not None:
        for (row, column), label in np.ndenumerate(np.asarray(labels)):
            axes.text(column, row, str(label), ha="center", va="center", fontsize=8)
    if rows:
        axes.set_yticks(range(len(rows)), rows)
    axes.locator_params(axis="x" if rows else "both", integer=True)
    axes.set(xlabel=across, ylabel=down, xlim=x[[0, -1]], ylim=y[[-1, 0]])
    return picture
