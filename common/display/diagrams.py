"""Diagrams of a kernel: its data flow, its memories, its warps over time, and grids of values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import FancyBboxPatch, Patch, Rectangle

from common.display.style import GREY, INK, SERIES, UNITS, Picture, canvas, colour_of, fill, tint
from common.emulator.counters import Span
from common.sizes import ceil_div

_EMPTY: dict[str, Any] = {"fc": "white", "ec": UNITS["look here"], "hatch": "////", "lw": 0.5}


class Box(NamedTuple):
    """A place where data rests: in which memory, on which row of the diagram, and what it holds."""

    memory: str
    row: float
    text: str
    unit: str = ""
    """One of `style.UNITS`. With none, the box has the colour of its column."""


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
        x, y = centres[name]
        colour = UNITS[box.unit] if box.unit else SERIES[memories.index(box.memory)]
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


class Area(NamedTuple):
    """A labelled rectangle, placed by its top left corner. With no unit, it is a frame."""

    x: float
    y: float
    width: float
    height: float
    text: str
    unit: str = ""


def plan(title: str, areas: Sequence[Area], height: float) -> Picture:
    """A floor plan: of a chip, or of how matrices are divided."""
    picture, axes = canvas(title, height)
    for x, y, across, down, text, unit in areas:
        if unit:
            axes.add_patch(Rectangle((x, y), across, down, fc=tint(UNITS[unit]), ec=UNITS[unit]))
            axes.text(x + across / 2, y + down / 2, text, ha="center", va="center", fontsize=9)
        else:
            axes.add_patch(Rectangle((x, y), across, down, fill=False, ec=GREY, linestyle="--"))
            axes.text(x + across / 2, y, text, ha="center", va="bottom", fontweight="bold")
    axes.margins(0.02, 0.04)
    axes.autoscale_view()
    axes.invert_yaxis()
    axes.axis("off")
    return picture


class Part(NamedTuple):
    """A named stretch of a memory or of a block of threads, in `slots` equal pieces."""

    name: str
    span: range
    slots: int = 1
    filled: float = 1.0
    """The share of each slot that holds anything."""


def strip(title: str, parts: Sequence[Part], total: int, unit: str) -> Picture:
    """Parts of a whole, to scale, with a legend because some are too thin to label."""
    picture, axes = canvas(title, 1.5 + 0.22 * ceil_div(len(parts) + 1, 3))
    key, uses = [], Counter[str]()
    for name, span, slots, filled in parts:
        colour, each = colour_of(name), len(span) // slots
        shade = tint(colour, (0.65, 0.3)[uses[colour] % 2])  # A and B differ in shade alone.
        uses[colour] += 1
        for left in range(span.start, span.start + slots * each, each):
            axes.add_patch(Rectangle((left, 0), each, filled, fc=shade, ec=colour))
            if filled < 1:
                axes.add_patch(Rectangle((left, filled), each, 1 - filled, **_EMPTY))
        size = f"{slots} × {each:,}" if slots > 1 else f"{each:,}"
        key.append(Patch(fc=shade, ec=colour, label=f"{name}: {size} {unit}"))
    if empty := sum(len(part.span) * (1 - part.filled) for part in parts):
        key.append(Patch(**_EMPTY, label=f"reserved, but empty: {empty:,.0f} {unit}"))
    axes.add_patch(Rectangle((0, 0), total, 1, fill=False, ec=GREY))
    axes.set(xlim=(0, total), ylim=(0, 1), yticks=[])
    axes.xaxis.set_major_formatter("{x:,.0f}")
    picture.legend(handles=key, loc="outside lower left", ncols=3, frameon=False, fontsize=9)
    return picture


def timeline(title: str, trace: Sequence[Span], units: Mapping[str, str], cta: int = 0) -> Picture:
    """When each of a CTA's units (by its name in the trace, with a label) was busy."""
    return timelines(title, {"": trace}, units, cta)


def timelines(
    title: str, traces: Mapping[str, Sequence[Span]], units: Mapping[str, str], cta: int = 0
) -> Picture:
    """Several runs, one under another on the same clock. A row's label decides its colour."""
    note = (
        "Counted in the emulator. Its clock is rough: read the order and the gaps, not the speed."
    )
    picture, whole = canvas(title, 1.1 + len(traces) * (0.3 + 0.34 * len(units)), note)
    whole.remove()
    panels = picture.subplots(len(traces), sharex=True, squeeze=False)[:, 0]
    for axes, (name, trace) in zip(panels, traces.items(), strict=True):
        spans = [span for span in trace if span.cta == cta]
        for row, (unit, label) in enumerate(units.items()):
            bars = [(span.start, span.end - span.start) for span in spans if span.unit == unit]
            axes.broken_barh(bars, (row - 0.35, 0.7), color=colour_of(label), linewidth=0.3)
        axes.set_yticks(range(len(units)), units.values())
        axes.set_ylim(len(units) - 0.5, -0.5)
        axes.set_title(name, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set(xlabel="modelled cycles", xlim=(0, None))
    panels[-1].xaxis.set_major_formatter("{x:,.0f}")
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
    key: Mapping[str, str] | None = None,
    columns: Sequence[str] = (),
    square: bool = False,
) -> Picture:
    """A matrix of cells, coloured by `groups` (grey where it is negative), each with its label.

    `key` gives the meaning and the colour of groups 0, 1 and so on, and is drawn as a legend.
    """
    groups = np.asarray(groups)
    picture, axes = canvas(title, (height or 1.2 + 0.3 * len(groups)) + 0.3 * bool(key))
    tints = list(map(fill, key.values())) if key else [tint(colour, 0.5) for colour in SERIES]
    shades = np.where(groups < 0, 0, groups % len(tints) + 1)
    x, y = (np.arange(side + 1) - 0.5 for side in groups.shape[::-1])
    colours = ListedColormap(["#F2F2F2", *tints])
    axes.pcolormesh(x, y, shades, cmap=colours, vmin=0, vmax=len(tints), ec="white", linewidth=0.5)
    if key:
        patches = [Patch(fc=shade, label=name) for name, shade in zip(key, tints, strict=True)]
        picture.legend(
            handles=patches, loc="outside lower left", ncols=5, frameon=False, fontsize=9
        )
    if square:
        axes.set_aspect("equal")
    if labels is not None:
        for (row, column), label in np.ndenumerate(np.asarray(labels)):
            axes.text(column, row, str(label), ha="center", va="center", fontsize=8)
    if rows:
        axes.set_yticks(range(len(rows)), rows)
    else:
        axes.locator_params(axis="y", integer=True)
    if columns:
        axes.set_xticks(range(len(columns)), columns)
    else:
        axes.locator_params(axis="x", integer=True)
    axes.set(xlabel=across, ylabel=down, xlim=x[[0, -1]], ylim=y[[-1, 0]])
    return picture
