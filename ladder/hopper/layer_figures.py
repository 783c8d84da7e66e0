"""The pictures of the layer's notebooks. A plot is measured live on a Hopper, or is our record."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import torch
from matplotlib.patches import Rectangle

from common.bench.records import Record
from common.display.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    SERIES,
    Picture,
    canvas,
    tint,
)
from common.limits.result import shape_label
from common.sizes import Shape
from ladder.benchmark.layer import MEASUREMENTS, quantizer_bandwidth
from ladder.benchmark.layer_arms import CUBLAS_BF16, HUMMING, LINEAR
from ladder.layer import choice, packing, tilings


def times(
    name: str, title: str, shapes: Sequence[Shape] | None = None, arms: slice = slice(None)
) -> Picture:
    """One of `MEASUREMENTS`: a group of bars for each shape, scaled to the slowest of the group."""
    record = MEASUREMENTS[name].live_or_shipped()
    return _times(
        record,
        title,
        shapes or record.shapes,
        record.arms("step")[arms] + record.arms("baseline"),
        name,
    )


def _times(
    record: Record, title: str, shapes: Sequence[Shape], arms: list[str], name: str
) -> Picture:
    height = 1.1 + 0.24 * len(shapes) * (len(arms) + 1.4)
    picture, axes = canvas(title, height, _note(record))
    places: list[float] = []
    for group, shape in enumerate(shapes):
        results = [record.result(arm, shape) for arm in arms]
        slowest, top = max(result.median for result in results), group * (len(arms) + 1.4)
        rows = [top + index for index in range(len(arms))]
        colours = [BLUE if result.kind == "step" else GREY for result in results]
        bars = axes.barh(rows, [result.median / slowest for result in results], color=colours)
        axes.bar_label(bars, [f"{r.median:,.1f} µs" for r in results], padding=3, fontsize=9)
        label = f"{shape[0]} tokens" if name == "decoder" else shape_label(shape)
        axes.text(0.003, top - 0.65, label, fontsize=9, fontweight="bold")
        places += rows
    axes.set_yticks(places, arms * len(shapes), fontsize=9)
    axes.set(xticks=[], xlim=(0, 1.13), ylim=(places[-1] + 0.7, -1.5), xlabel="shorter is faster")
    axes.spines["bottom"].set_visible(False)
    return picture


def sweep() -> Picture:
    """Always our record, since its shapes take minutes."""
    record = MEASUREMENTS["others"].shipped()
    picture, axes = canvas(f"{LINEAR} against {HUMMING} and {CUBLAS_BF16}", 4.4, _note(record))
    for rival, colour in ((HUMMING, BLUE), (CUBLAS_BF16, ORANGE)):
        ratios = [record.speedup(LINEAR, rival, shape) for shape in record.shapes]
        label = f"{min(ratios):.2f}× to {max(ratios):.2f}× {rival}"
        axes.plot([m for m, _, _ in record.shapes], ratios, "o", color=colour, label=label)
    axes.axhline(1, color=GREY, linestyle="--", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.set(xlabel="M, the number of tokens", ylabel="times as fast")
    axes.legend(frameon=False, fontsize=9)
    return picture


def bandwidth() -> Picture:
    record = MEASUREMENTS["quantizer"].live_or_shipped()
    rates, (shape,) = quantizer_bandwidth(record), record.shapes
    picture, axes = canvas(f"Quantising {shape[0]} × {shape[2]} BF16 values", 2.4, _note(record))
    bars = axes.barh(list(rates), list(rates.values()), color=[BLUE, BLUE, GREY])
    labels = [
        f"{rates[arm]:.2f} TB/s in {record.result(arm, shape).median:.0f} µs" for arm in rates
    ]
    axes.bar_label(bars, labels, padding=3, fontsize=9)
    axes.set(xlabel="TB/s, read and written", xlim=(0, 1.25 * max(rates.values())))
    axes.invert_yaxis()
    return picture


def estimates(shape: Shape, sm_count: int = 132) -> Picture:
    """The model's time for each tiling that splits K, by its tokens and its split."""
    note = (
        "Estimated by ladder/layer/choice.py. docs/layer.md gives its error on an H100.\n"
        "Where a colour comes twice at one width, the tiles have 64 and 128 rows of weights."
    )
    picture, axes = canvas(f"What each tiling would take at {shape_label(shape)}", 3.6, note)
    clustered = [tiling for tiling in choice.candidates() if not tiling.is_persistent]
    for split, colour in zip((1, 2, 3, 4), SERIES, strict=False):
        own = [tiling for tiling in clustered if tiling.split == split]
        tokens = [tiling.roles.geometry.tokens for tiling in own]
        costs = [choice.microseconds(tiling, shape, sm_count) for tiling in own]
        axes.plot(tokens, costs, "o", color=colour, fillstyle="none", label=f"split {split}")
    chosen = choice.best_tiling(shape, sm_count)
    best = choice.microseconds(chosen, shape, sm_count)
    axes.plot(chosen.roles.geometry.tokens, best, "*", color=INK, label="chosen")
    axes.set(xlabel="tokens in a tile", ylabel="µs", ylim=(0, 3.5 * best))
    axes.legend(frameon=False, ncols=5, loc="lower right")
    return picture


def parts(shape: Shape, sm_count: int = 132, tokens: int = 128) -> Picture:
    """The stages that each CTA of a persistent tiling multiplies, under three ways of sharing."""
    ways = {"whole tiles": 1, "3 pieces a tile": 3, "equal shares": None}
    title = f"Three ways to deal out {shape_label(shape)} to {sm_count} SMs"
    note = "Counted from the plans. Each run of one colour is a tile, and grey is idle."
    picture, axes = canvas(title, 9, note)
    tops, longest = [1.06 * way * sm_count for way in range(len(ways))], 0
    for top, split in zip(tops, ways.values(), strict=True):
        plan = replace(tilings.persistent(tokens), split=split).sharing(shape, sm_count)
        for cta in range(plan.ctas):
            pieces = plan.pieces_of(cta)
            ends = list(itertools.accumulate(stages for _, stages in pieces))
            boxes = [(end - stages, stages) for end, (_, stages) in zip(ends, pieces, strict=True)]
            colours = [(BLUE, ORANGE)[tile % 2] for tile, _ in pieces]
            axes.broken_barh(boxes, (top + cta, 1), color=colours, linewidth=0, antialiased=False)
            longest = max([longest, *ends])
        axes.add_patch(Rectangle((0, top), longest, sm_count, color=PALE, zorder=0))
    axes.set_yticks([top + sm_count / 2 for top in tops], list(ways))
    axes.set(xlabel="stages along K, with one thin row for each SM", ylim=(tops[-1] + sm_count, 0))
    return picture


def panel(thread: int = 5) -> Picture:
    """Where one thread's 16 bytes come from. It is found by unpacking a marked panel."""
    marked = torch.zeros(1, 1, packing.PANEL_BYTES, dtype=torch.uint8)
    for word in range(4):
        marked[0, 0, 16 * thread + 4 * word :][:4] = 0x11 * (word + 1)
    rows = torch.zeros(packing.SIDE, dtype=torch.uint8)
    codes, _ = packing.unpack(packing.PackedWeight(marked, rows, torch.ones(()), packing.SIDE))
    first = thread // 32 * 16
    words = torch.stack([codes & 15, codes >> 4], dim=-1).flatten(1)[first : first + 16]

    note = "Each colour is one MMA. Its eight codes lie in four bytes of two rows, until we pack."
    picture, axes = canvas(f"The codes that thread {thread} needs from its warp's rows", 3.4, note)
    for row, line in enumerate(words.tolist()):
        for k, word in enumerate(line):
            colour = SERIES[word - 1] if word else tint(PALE, 0.4 + 0.6 * (k // 16 % 2))
            axes.add_patch(Rectangle((k, first + row), 0.9, 0.9, color=colour, linewidth=0))
    for word in range(4):
        left = 16 + 8 * word
        axes.add_patch(Rectangle((left, first + 17.5), 7.9, 1.5, color=SERIES[word], linewidth=0))
        ink = INK if SERIES[word] == ORANGE else "white"
        axes.text(left + 4, first + 18.3, f"word {word}", ha="center", va="center", color=ink)
    axes.text(15, first + 18.3, "packed: one 16-byte load", ha="right", va="center")
    axes.set(xlim=(0, 64), ylim=(first + 20, first), xticks=range(0, 65, 16))
    axes.set(yticks=[first, first + 8], xlabel="place along K", ylabel="row of the weights")
    return picture


def _note(record: Record) -> str:
    return f"{record.provenance}. Gaussian data, BF16 in."
