"""Pictures of a CTA's state, and of its barriers through time."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch, Rectangle

from common.display.style import GREY, INDIGO, INK, SERIES, UNITS, Picture, canvas, tint
from common.emulator.counters import Span
from common.emulator.memory import CHUNK, POISON, QUARTER, TMEM_LANES
from common.emulator.numerics import Array
from common.inspection.events import Stall
from common.sizes import round_up

if TYPE_CHECKING:
    from common.inspection.descriptors import Decoded

_UNWRITTEN = "#F2F2F2"
_CHUNKS_A_LINE, _CELL_CHARACTERS = 8, 6
_CHUNK_COLOURS = [tint(colour, 0.45) for colour in (*SERIES, INDIGO)]
_ROUGH = "Counted in the emulator. Its clock is rough: read the order and the gaps, not the speed."


def shared(
    title: str, data: torch.Tensor, places: Array, swizzle: int, dtype: torch.dtype | None
) -> Picture:
    """`data` is [rows, bytes], and `places` says in which chunk of memory each of its own lies."""
    rows, across = places.shape
    lines = int(places.max()) // _CHUNKS_A_LINE + 1
    label = "its first value" if dtype else "its first two bytes"
    note = f"A cell is a chunk of 16 bytes, with {label}. Its colour is its place in its row."
    picture, whole = canvas(title, 1.6 + 0.22 * max(rows, lines), note)
    whole.remove()
    stored, logical = picture.subplots(1, 2, width_ratios=[_CHUNKS_A_LINE, max(4, across)])
    size = min(8, 128 / (_CHUNKS_A_LINE + across))
    for (row, chunk), place in np.ndenumerate(places):
        piece = data[row, chunk * CHUNK :][:CHUNK]
        written = bool((piece != POISON).any())
        text = _short(piece.view(dtype)[0].item()) if dtype else piece[:2].numpy().tobytes().hex()
        colour = _CHUNK_COLOURS[chunk % _CHUNKS_A_LINE] if written else _UNWRITTEN
        for axes, (y, x) in ((stored, divmod(place, _CHUNKS_A_LINE)), (logical, (row, chunk))):
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=colour, ec="white"))
            axes.text(x, y, text if written else "·", ha="center", va="center", fontsize=size)
    how = f"with the {swizzle}-byte swizzle" if swizzle else "with no swizzle"
    panels = (
        (stored, f"As stored, {how}", _CHUNKS_A_LINE, lines, "chunk of the line", "128-byte line"),
        (logical, "Row by row, as in the tensor", across, rows, "chunk of the row", "row"),
    )
    for axes, heading, width, height, x_name, y_name in panels:
        axes.set_title(heading, loc="left", fontsize=10)
        axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), xlabel=x_name, ylabel=y_name)
        axes.set(xticks=range(width), yticks=range(0, height, 1 + height // 12))
        axes.spines[:].set_visible(False)
    return picture


def _short(value: float) -> str:
    """With as many digits as fit in a cell."""
    forms = (re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.{digits}g}") for digits in range(6, 0, -1))
    return next((form for form in forms if len(form) <= _CELL_CHARACTERS), f"{value:.0e}")


def tmem(title: str, words: Array, scale_columns: Collection[int]) -> Picture:
    written = words != int.from_bytes(bytes([POISON] * 4))
    width = round_up(int(np.flatnonzero(written.any(axis=0)).max(initial=0)) + 1, 32)
    is_scale = written & np.isin(np.arange(words.shape[1]), [*scale_columns])
    values = np.ma.masked_invalid(np.where(is_scale, np.nan, words.view(np.float32)))[:, :width]
    reach = float(np.abs(values).max()) if values.count() else 1.0

    picture, axes = canvas(title, 3.8, "Read from the emulator. Later columns are unwritten.")
    kinds = (written.astype(int) + is_scale)[:, :width]
    shades = {
        "unwritten": _UNWRITTEN,
        "NaN or infinite": UNITS["look here"],
        "scales": tint(UNITS["scales"], 0.7),
    }
    drawn: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
    axes.imshow(kinds, cmap=ListedColormap([*shades.values()]), vmin=0, vmax=2, **drawn)
    if values.count():
        image = axes.imshow(values, cmap="PuOr_r", vmin=-reach, vmax=reach, **drawn)
        picture.colorbar(image, label="value, as FP32")
    for lane in range(QUARTER, TMEM_LANES, QUARTER):
        axes.axhline(lane - 0.5, color=INK, linewidth=0.6)
    firsts = range(0, TMEM_LANES, QUARTER)
    axes.set_yticks(firsts, [f"lane {lane}\n(warp {lane // QUARTER})" for lane in firsts])
    axes.set(
        xlabel="column", xticks=range(0, width, 4 if width == 32 else 16 if width <= 256 else 32)
    )
    shown = {*kinds[np.ma.getmaskarray(values)].tolist()}
    _key(axes, {name: shade for i, (name, shade) in enumerate(shades.items()) if i in shown})
    return picture


def phases(
    title: str, ends: Mapping[str, Sequence[float]], stalls: Sequence[Stall], now: float
) -> Picture:
    """A row for each barrier, and then one for each warp that has waited on an mbarrier."""
    waits = [stall for stall in stalls if stall.site.opcode.startswith("mbarrier")]
    warps = sorted({wait.warp for wait in waits})
    picture, axes = canvas(title, 1.7 + 0.36 * (len(ends) + len(warps)), _ROUGH)
    shades = {"parity 0": tint(UNITS["memory"], 0.35), "parity 1": tint(UNITS["memory"], 0.9)}
    for row, times in enumerate(ends.values()):
        for phase, (start, end) in enumerate(zip([0, *times], [*times, now], strict=True)):
            _bar(axes, row, start, end, shades[f"parity {phase % 2}"], f"phase {phase}", now)
    for wait in waits:
        _bar(axes, len(ends) + warps.index(wait.warp), wait.start, wait.end, tint(GREY, 0.6))
    _time_axes(axes, [*ends, *(f"warp {warp}" for warp in warps)], now)
    _key(axes, {**shades, "waits on an mbarrier": tint(GREY, 0.6)})
    return picture


def ring(
    title: str,
    slots: Sequence[Sequence[tuple[float, float, float]]],
    mmas: Sequence[Span],
    now: float,
) -> Picture:
    """For each lap of each slot: when its load began, when it landed, and when it was freed."""
    picture, axes = canvas(title, 1.7 + 0.36 * (len(slots) + 1), _ROUGH)
    shades = {
        "being loaded": tint(UNITS["loads"], 0.45),
        "ready, until the consumer frees it": tint(UNITS["tensor cores"], 0.45),
    }
    loading, full = shades.values()
    for slot, laps in enumerate(slots):
        for lap, (begun, landed, freed) in enumerate(laps):
            _bar(axes, slot, begun, landed, loading, f"step {lap * len(slots) + slot}", now)
            _bar(axes, slot, landed, freed, full)
    busy = [(span.start, span.end - span.start) for span in mmas]
    axes.broken_barh(busy, (len(slots) - 0.35, 0.7), color=UNITS["tensor cores"], linewidth=0)
    _time_axes(axes, [*(f"slot {slot}" for slot in range(len(slots))), "tensor cores"], now)
    _key(axes, shades)
    return picture


def bit_fields(decoded: Decoded) -> Picture:
    picture, axes = canvas(f"{decoded.title}: {decoded.word:#x}", 2.7)
    axes.set(xlim=(decoded.bits + 1.5, -0.7), ylim=(-4.2, 1.7))
    axes.axis("off")
    shades = dict.fromkeys(range(decoded.bits), _UNWRITTEN)
    for index, field in enumerate(decoded.fields):
        bits = range(field.low, field.low + field.bits)
        shades |= dict.fromkeys(bits, _CHUNK_COLOURS[index % len(_CHUNK_COLOURS)])
        middle, text = (bits[0] + bits[-1]) / 2, f"{field.name}: {decoded.text(field)}"
        place: dict[str, Any] = {"ha": "right", "va": "center", "rotation_mode": "anchor"}
        axes.text(middle, -0.15, text, rotation=55, fontsize=8.5, **place)
        axes.text(field.low, 1.1, str(field.low), ha="center", fontsize=7, color=GREY)
    for bit, shade in shades.items():
        axes.add_patch(Rectangle((bit - 0.5, 0), 1, 1, fc=shade, ec="white"))
        axes.text(bit, 0.5, str(decoded.word >> bit & 1), ha="center", va="center", fontsize=8)
    return picture


def _bar(
    axes: Axes, row: int, start: float, end: float, shade: str, label: str = "", whole: float = 0
) -> None:
    axes.add_patch(Rectangle((start, row - 0.35), end - start, 0.7, fc=shade, ec="white", lw=0.5))
    if label and end - start > 0.009 * len(label) * whole:
        axes.text((start + end) / 2, row, label, ha="center", va="center", fontsize=8)


def _time_axes(axes: Axes, rows: Sequence[str], now: float) -> None:
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlim=(0, now), ylim=(max(1, len(rows)) - 0.5, -0.5), xlabel="modelled cycles")
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _key(axes: Axes, shades: Mapping[str, str]) -> None:
    patches = [Patch(fc=shade, ec=GREY, lw=0.3, label=name) for name, shade in shades.items()]
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    axes.legend(handles=patches, ncols=4, frameon=False, fontsize=9, **place)
