"""Throughput against cuBLAS. Each plot holds one GPU's figures, and says where they came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from common.bench import published
from common.bench.records import Record
from common.display.style import BLUE, GREY, INK, ORANGE, PALE, SERIES, Picture, canvas
from common.sizes import Shape


def shape_label(shape: Shape) -> str:
    return f"{shape[0]}³" if len(set(shape)) == 1 else "×".join(map(str, shape))


def measured(record: Record, arms: Sequence[str], marked: str | None = None) -> Picture:
    """Our arms beside the record's baselines. Whiskers span the fastest and the slowest round."""
    note = f"{record.provenance}; whiskers span them.\nQuantised Gaussian data, decoding included."
    picture, axes = canvas(f"Throughput on {record.gpu['name']}", 4.2, note)
    others = (colour for colour in SERIES * len(arms) if colour != ORANGE)
    colours = {arm: ORANGE if arm == marked else next(others) for arm in arms}
    colours |= dict(zip(record.arms("baseline")[::-1], (GREY, PALE), strict=False))

    width = 0.88 / len(colours)
    for index, (arm, colour) in enumerate(colours.items()):
        results = [record.result(arm, shape) for shape in record.shapes]
        heights = np.array([result.teraflops() for result in results])
        low, high = (
            np.array([r.teraflops(pick(r.microseconds)) for r in results]) for pick in (max, min)
        )
        bars = axes.bar(
            np.arange(len(results)) + (index + 0.5) * width - 0.44,
            heights,
            width * 0.92,
            yerr=(heights - low, high - heights),
            color=colour,
            edgecolor=INK if arm == marked else "none",
            error_kw={"linewidth": 0.8, "ecolor": INK},
            label=f"{arm} (this step)" if arm == marked else arm,
        )
        axes.bar_label(bars, fmt="%.0f", fontsize=8, padding=1)
    axes.set_xticks(range(len(record.shapes)), map(shape_label, record.shapes))
    axes.margins(y=0.08)
    axes.set(xlabel="M × N × K", ylabel="TFLOP/s")
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=min(6, len(colours)),
        columnspacing=1.2,
        frameon=False,
        fontsize=9,
    )
    return picture


def from_article(figures: dict[str, Any], marked: str | None = None) -> Picture:
    """An article's ladder. The rungs after `marked` are pale."""
    title = f"The article's ladder on a {figures['gpu']}, at {shape_label(figures['shape'])}"
    picture, axes = canvas(title, 4.4, published.provenance(figures))
    rungs = figures["ladder"]
    names = [rung["step"] for rung in rungs]
    colours = [ORANGE if n == marked else PALE if marked and n > marked else BLUE for n in names]
    labels = [
        f"{rung['step']}  {rung['idea']}" + " (this step)" * (rung["step"] == marked)
        for rung in rungs
    ]
    bars = axes.barh(labels, [rung["throughput"] for rung in rungs], color=colours)
    for bar, rung, colour in zip(bars, rungs, colours, strict=True):
        middle = bar.get_y() + bar.get_height() / 2
        axes.text(
            0.08,
            middle,
            f"{rung['throughput']:.3f}",
            va="center",
            color="white" if colour == BLUE else INK,
        )
    axes.axvline(figures["cublaslt"], color=INK, linestyle="--", linewidth=1.2)
    axes.text(
        figures["cublaslt"] - 0.06, 0, f"cuBLASLt {figures['cublaslt']}", ha="right", va="center"
    )
    axes.invert_yaxis()
    axes.set_xlabel(figures["unit"])
    return picture


def table(record: Record) -> str:
    """Markdown: median TFLOP/s and spread, and each step's ratio to the last baseline."""
    shapes, baseline = record.shapes, record.arms("baseline")[-1]
    rows = [["TFLOP/s (spread)", *map(shape_label, shapes)], ["---"] * (1 + len(shapes))]
    for arm in record.arms("step", "baseline"):
        cells = []
        for shape in shapes:
            result = record.result(arm, shape)
            ratio = (
                f", {record.speedup(arm, baseline, shape):.2f}×" if result.kind == "step" else ""
            )
            cells.append(f"{result.teraflops():.0f} ({result.spread:.1%}){ratio}")
        rows.append([arm, *cells])
    for arm in record.arms("memory"):
        rows.append([arm, *(f"{record.result(arm, shape).median:.1f} µs" for shape in shapes)])
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([*lines, "", f"{record.provenance}. Ratios are to {baseline}."])
