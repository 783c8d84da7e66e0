"""The GB300 ladder's throughput: what others have published, beside our kernels' estimates."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from common.bench import published
from common.display.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALE,
    Picture,
    estimate_bar,
    panels,
    wrapped,
)
from common.limits import model, rates
from common.limits.result import provenance, shape_label

_BAR = 0.38


class Estimate(NamedTuple):
    """One of our kernels, in PFLOP/s, and its gain over the kernel that it was made from."""

    throughput: float
    gain: float | None


def ladder(figures: dict[str, Any], ours: Mapping[str, Estimate], marked: str | None) -> Picture:
    """A row for each of the article's rungs, and for each of `ours` that is none of them."""
    rungs = {rung["step"]: rung for rung in figures["ladder"]}
    names = [*rungs, *(name for name in ours if name not in rungs)]
    speeds = [rung["throughput"] for rung in rungs.values()]
    gains = [None, *(new / old - 1 for old, new in pairwise(speeds))]
    theirs = dict(zip(rungs, map(Estimate, speeds, gains), strict=True))

    note = wrapped(
        published.provenance(figures).replace("\n", " "),
        provenance(rates.known()["GB300"]) if ours else "",
        _unexplained(theirs.get(marked or ""), ours.get(marked or "")),
    )
    where = f"at {shape_label(figures['shape'])} on a {figures['gpu']}"
    title = f"{marked} against cuBLASLt, {where}" if marked else f"The article's ladder, {where}"
    picture, axes = panels(
        title, 2.2 + 0.4 * len(names), note, "tg", sharey=True, width_ratios=(5, 3)
    )
    rival = figures["cublaslt"]
    for row, name in enumerate(names):
        reached = name in ours or not ours
        colour = ORANGE if name == marked else BLUE if reached else PALE
        if name in theirs:
            _draw(axes, row - _BAR / 2, theirs[name], rival, {"color": colour}, reached)
        if name in ours:
            _draw(axes, row + _BAR / 2, ours[name], rival, estimate_bar(colour), reached)

    labels = [f"{name}  {rungs[name]['idea']}" if name in rungs else name for name in names]
    axes["t"].set_yticks(range(len(names)), labels, parse_math=False)
    for name, label in zip(names, axes["t"].get_yticklabels(), strict=True):
        label.set_fontweight("bold" if name == marked else "normal")
    axes["t"].axvline(rival, color=INK, linewidth=1.2)
    axes["t"].text(rival, -0.75, f"cuBLASLt, {rival}", ha="center", va="bottom", fontsize=9)
    right = 1.3 * max(*speeds, *(each.throughput for each in ours.values()))
    axes["t"].set(xlabel=f"{figures['unit']}, and share of cuBLASLt", xlim=(0, right))
    axes["t"].set_ylim(len(names) - 0.4, -0.7)
    _gain_axis(axes["g"], min((each.gain or 0 for each in ours.values()), default=0))
    keys = [
        Patch(color=BLUE, label="published, the author's kernel"),
        Patch(**estimate_bar(BLUE), label="estimated, our kernel"),
    ]
    axes["g"].legend(
        handles=keys, loc="lower left", bbox_to_anchor=(0, 0.93), fontsize=9, frameon=False
    )
    return picture


def _draw(
    axes: dict[str, Axes],
    y: float,
    rung: Estimate,
    rival: float,
    look: dict[str, Any],
    reached: bool,
) -> None:
    text: dict[str, Any] = {"va": "center", "fontsize": 8, "color": INK if reached else GREY}
    digits = 2 if "hatch" in look else 3
    axes["t"].barh(y, rung.throughput, _BAR, **look)
    label = f" {rung.throughput:.{digits}f}, {rung.throughput / rival:.0%}"
    # A label that would cross cuBLASLt's line starts after it.
    x = rival if 0.78 * rival < rung.throughput < rival else rung.throughput
    axes["t"].text(x, y, label, **text)
    if rung.gain is not None:
        percent = round(100 * rung.gain, 1) or 0
        axes["g"].barh(y, percent, _BAR, **look)
        axes["g"].text(max(0, percent), y, f" {percent:+.1f}%", **text)


def _gain_axis(axes: Axes, least: float) -> None:
    axes.set_xscale("symlog", linthresh=1, linscale=0.6)
    ticks = [tick for tick in (-100, -10, -1, 0, 1, 10, 100) if tick >= min(0, 200 * least)]
    axes.set_xticks(ticks, [f"{tick}%" for tick in ticks])
    axes.set(xlabel="gain over the step before", xlim=(min(0, 150 * least), 400))
    axes.tick_params(left=False)


def _unexplained(theirs: Estimate | None, ours: Estimate | None) -> str:
    if not (theirs and ours and theirs.gain and ours.gain is not None):
        return ""
    if ours.gain < theirs.gain / 3:
        return f"The model cannot explain this step's published gain of {theirs.gain:.1%}."
    if ours.gain < theirs.gain / 2:
        return f"The model explains under half of this step's published gain of {theirs.gain:.1%}."
    if theirs.gain < model.CLOSE:
        return f"A gain of {theirs.gain:.1%} is too small for the model to confirm."
    return ""


def summit(
    figures: dict[str, Any], ours: Mapping[str, Mapping[int, float]], rival: str = "cuBLASLt"
) -> Picture:
    """Published times on a B300, and on an axis of their own `ours`, in µs on a GB300."""
    note = wrapped(
        published.provenance(figures).replace("\n", " "),
        provenance(rates.known()["GB300"]),
        "The model cannot explain GEMM³'s gain. Multicast loosens its bound on the L2, but bytes "
        "in flight then bind, wide clusters leave SMs idle, and it sees no hint, pause or "
        "prefetch. No gain has been published for any one of these ideas.",
    )
    first, *_, marked = ours
    title = f"{marked}: our estimates, and what has been published against {rival}"
    picture, axes = panels(title, 5.2, note, "ep")
    sides = figures["sides"]
    theirs = {n: dict(zip(sides, t, strict=True)) for n, t in figures["microseconds"].items()}
    colours = dict(zip(theirs, (GREEN, BLUE, GREY, PALE), strict=False))
    _draw_cubes(axes["p"], theirs, {n: {"color": c} for n, c in colours.items()}, rival)
    hollow = {name: estimate_bar(BLUE) for name in ours}
    hollow |= {first: estimate_bar(GREY), marked: estimate_bar(ORANGE)}
    _draw_cubes(axes["e"], ours, hollow, first)
    axes["e"].set_title("Estimated: our kernels on a GB300", fontsize=10, loc="left")
    axes["p"].set_title(
        f"Published: others' kernels on a {figures['gpu']}", fontsize=10, loc="left"
    )
    return picture


def _draw_cubes(
    axes: Axes,
    times: Mapping[str, Mapping[int, float]],
    looks: Mapping[str, dict[str, Any]],
    rival: str,
) -> None:
    height = 0.84 / len(times)
    for index, (name, by_side) in enumerate(times.items()):
        rows = [row - 0.42 + (index + 0.5) * height for row in range(len(by_side))]
        speeds = {side: 2 * side**3 / time / 1e9 for side, time in by_side.items()}
        bars = axes.barh(rows, list(speeds.values()), 0.9 * height, label=name, **looks[name])
        labels = [
            f"{speed:.2f}" + f", {times[rival][side] / by_side[side]:.2f}×" * (name != rival)
            for side, speed in speeds.items()
        ]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(range(len(times[rival])), [f"{side}³" for side in times[rival]])
    axes.set(xlabel=f"PFLOP/s, and ratio to {rival}", ylim=(len(times[rival]) - 0.5, -1.05))
    axes.margins(x=0.25)
    axes.legend(loc="upper left", ncols=2, frameon=False, fontsize=8, borderaxespad=0)
