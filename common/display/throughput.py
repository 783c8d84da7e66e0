"""Throughput against cuBLAS. Each plot holds one GPU's figures, and says where they came from."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from common.bench.records import Record, Result
from common.display.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    Picture,
    canvas,
    estimate_bar,
)
from common.display.tables import literal, markdown
from common.limits import rates
from common.limits.result import least_bytes, provenance, shape_label
from common.sizes import Shape, ceil_div

Estimates = Mapping[str, Mapping[Shape, float]]
"""Each arm's estimated µs at each shape."""

_PANELS_ACROSS = 4
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0, "alpha": 0.9}
_THIN_ROWS = 128
"""Up to here a product is mostly a stream of weights, so it is drawn in bytes a second."""


def measured(
    record: Record,
    arms: Sequence[str],
    marked: str | None = None,
    estimated: Estimates | None = None,
) -> Picture:
    """Our arms above the record's baselines, in a panel for each shape.

    An arm that has no figure, such as a step that failed in a report, says why in its place.
    `estimated` adds rows for kernels that nobody has timed.
    """
    baselines, estimated = record.arms("baseline"), estimated or {}
    colours = {arm: ORANGE if arm == marked else BLUE for arm in (*arms, *estimated)}
    colours |= {arm: GREY if arm == record.rival else PALE for arm in baselines}
    shapes: list[Shape | None] = [*record.shapes] or [None]
    down = ceil_div(len(shapes), _PANELS_ACROSS)
    across = ceil_div(len(shapes), down)

    gpu = rates.of_device(record.gpu["name"], record.gpu.get("sm_count", 0))
    notes = [_method(record)]
    if any(map(_is_thin, shapes)):
        notes.append("TB/s counts the packed operands and C once, whatever an arm really moves.")
    if estimated and gpu:
        notes.append(f"Hatched: {provenance(gpu)}")
    note = "\n".join(notes)
    height = 0.7 + down * (0.85 + 0.27 * len(colours)) + 0.15 * len(note.splitlines())
    subject = f"{marked} against cuBLAS" if marked else "Throughput"
    picture, whole = canvas(f"{subject} on {record.gpu['name']}, for each M × N × K", height, note)
    whole.remove()
    for index, shape in enumerate(shapes):
        axes = picture.add_subplot(down, across, index + 1)
        longest = _draw_bars(axes, record, shape, colours, estimated)
        if _is_thin(shape) and gpu:
            longest = max(longest, 0.75 * gpu.top_dram_tb_s)
            axes.axvline(gpu.top_dram_tb_s, color=INK, linewidth=1.2)
        labels = [f"{arm} (this step)" if arm == marked else arm for arm in colours]
        labels = labels if index % across == 0 else [""] * len(labels)
        axes.set_yticks(range(len(colours)), labels, parse_math=False)
        axes.set(xlim=(0, 1.7 * longest or 1), ylim=(len(colours) - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
        peak = f"; DRAM's peak is {gpu.top_dram_tb_s:.2f}" if gpu else ""
        axes.set_xlabel(f"TB/s{peak}" if _is_thin(shape) else "TFLOP/s")
    return picture


def _is_thin(shape: Shape | None) -> bool:
    return shape is not None and min(shape[:2]) <= _THIN_ROWS < max(shape[:2])


def _speed(shape: Shape, microseconds: float) -> float:
    work = least_bytes(shape) if _is_thin(shape) else 2 * math.prod(shape)
    return work / microseconds / 1e6


def _draw_bars(
    axes: Axes, record: Record, shape: Shape | None, colours: dict[str, str], estimated: Estimates
) -> float:
    """Returns the longest."""
    longest, rows = 0.0, record.rows
    for y, (arm, colour) in enumerate(colours.items()):
        if shape and shape in estimated.get(arm, ()):
            speed = high = _speed(shape, time := estimated[arm][shape])
            axes.barh(y, speed, 0.72, **estimate_bar(colour))
            rival = record.rival if record.rival and record.has(record.rival, shape) else None
            ratio = f", {record.result(rival, shape).median / time:.2f}×" if rival else ""
        elif shape and record.has(arm, shape):
            result = record.result(arm, shape)
            speed, ratio = _speed(shape, result.median), _ratio(record, result)
            low, high = (_speed(shape, pick(result.microseconds)) for pick in (max, min))
            axes.barh(y, speed, 0.72, color=colour, edgecolor=INK if colour == ORANGE else "none")
            axes.hlines(y, low, high, color=INK, linewidth=1)
        else:
            outcome = rows[arm].outcome if arm in rows else "timed"
            why = "not timed" if outcome == "timed" else outcome
            axes.text(0, y, f" {why}", va="center", fontsize=9, style="italic", color=INK)
            continue
        label = f" {speed:.{0 if speed >= 10 else 2}f}{ratio}"
        axes.text(high, y, label, va="center", fontsize=8.5, bbox=_BACKING)
        longest = max(longest, high)
    if shape:
        axes.set_title(shape_label(shape), fontsize=10, loc="left")
    else:
        axes.set_xticks([])
    return longest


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
