"""Throughput against cuBLAS. Each plot holds one GPU's figures, and says where they came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from common.bench import published
from common.bench.records import Record, Result
from common.display.style import BLUE, GREY, INK, ORANGE, PALE, Picture, canvas
from common.display.tables import literal, markdown
from common.sizes import Shape, ceil_div

_PANELS_ACROSS = 4


def shape_label(shape: Shape) -> str:
    return f"{shape[0]}³" if len(set(shape)) == 1 else "×".join(map(str, shape))


def measured(record: Record, arms: Sequence[str], marked: str | None = None) -> Picture:
    """Our arms above the record's baselines, in a panel for each shape.

    An arm that has no figure, such as a step that failed in a report, says why in its place.
    """
    baselines = record.arms("baseline")
    colours = {arm: ORANGE if arm == marked else BLUE for arm in arms}
    colours |= {arm: GREY if arm == record.rival else PALE for arm in baselines}
    shapes: list[Shape | None] = [*record.shapes] or [None]
    down = ceil_div(len(shapes), _PANELS_ACROSS)
    across = ceil_div(len(shapes), down)

    height = 1 + down * (0.85 + 0.27 * len(colours)) + 0.15 * len(record.caveats)
    title = f"Throughput on {record.gpu['name']}, for each M × N × K"
    picture, whole = canvas(title, height, _method(record))
    whole.remove()
    for index, shape in enumerate(shapes):
        axes = picture.add_subplot(down, across, index + 1)
        _draw_bars(axes, record, shape, colours)
        labels = [f"{arm} (this step)" if arm == marked else arm for arm in colours]
        labels = labels if index % across == 0 else [""] * len(labels)
        axes.set_yticks(range(len(colours)), labels, parse_math=False)
        axes.set_ylim(len(colours) - 0.4, -0.6)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel("TFLOP/s")
    return picture


def _draw_bars(axes: Axes, record: Record, shape: Shape | None, colours: dict[str, str]) -> None:
    longest, rows = 0.0, record.rows
    for y, (arm, colour) in enumerate(colours.items()):
        if not shape or not record.has(arm, shape):
            outcome = rows[arm].outcome if arm in rows else "timed"
            why = "not timed" if outcome == "timed" else outcome
            axes.text(0, y, f" {why}", va="center", fontsize=9, style="italic", color=INK)
            continue
        result = record.result(arm, shape)
        speed = result.teraflops()
        low, high = (result.teraflops(pick(result.microseconds)) for pick in (max, min))
        edge = INK if colour == ORANGE else "none"
        axes.barh(y, speed, 0.72, color=colour, edgecolor=edge)
        axes.hlines(y, low, high, color=INK, linewidth=1)
        label = f" {speed:.{0 if speed >= 10 else 1}f}{_ratio(record, result)}"
        axes.text(high, y, label, va="center", fontsize=8.5)
        longest = max(longest, high)
    axes.set_xlim(0, 1.6 * longest or 1)
    if shape:
        axes.set_title(shape_label(shape), fontsize=10, loc="left")
    else:
        axes.set_xticks([])


def _ratio(record: Record, result: Result) -> str:
    ratio = record.ratio(result.arm, result.shape) if result.kind == "step" else None
    return f", {ratio:.2f}×" if ratio else ""


def _ratios_are_to(record: Record) -> str:
    where = ", as timed in each step's own process" if record.rows else ""
    ratios = f"Ratios are to {record.rival}{where}" if record.rival else "No baseline was timed"
    return ".\n".join([ratios, *record.caveats]) + "."


def _method(record: Record) -> str:
    if not record.results:
        return f"No step could be timed on {record.created[:10]}. The record holds the causes."
    pooled = "\nA baseline's bar pools the rounds of all the processes." * bool(record.rows)
    return (
        f"{record.provenance}; whiskers span them.{pooled}\n"
        f"Quantised Gaussian data, any decoding included. {_ratios_are_to(record)}"
    )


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
    if not record.results:
        return _method(record)

    def cell(arm: str, shape: Shape) -> str:
        if not record.has(arm, shape):
            return "not timed"
        result = record.result(arm, shape)
        if result.kind == "memory":
            return f"{result.median:.1f} µs"
        return f"{result.teraflops():.0f} ({result.spread:.1%}){_ratio(record, result)}"

    shapes, reported = record.shapes, record.rows
    headers, rows = ["TFLOP/s (spread)", *map(shape_label, shapes)], []
    for arm in [
        *(reported or record.arms("step")),
        *record.arms("baseline"),
        *record.arms("memory"),
    ]:
        failed = arm in reported and reported[arm].outcome != "timed"
        cells = (reported[arm].outcome if failed else cell(arm, shape) for shape in shapes)
        rows.append([literal(arm), *cells])
    note = literal(f"{record.provenance}. {_ratios_are_to(record)}")
    return f"{markdown(headers, rows)}\n\n{note}"
