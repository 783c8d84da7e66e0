"""Thin products in bytes a second, against the rate of the GPU's memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from common.display.style import BLUE, GREY, INK, ORANGE, Picture, estimate_bar, panels, wrapped
from common.limits.rates import Rates
from common.limits.result import Limits, duration, least_bytes, provenance, shape_label
from common.sizes import Shape


def against_memory(
    figures: Mapping[str, Any], ours: Mapping[Shape, Mapping[str, Limits]], gpu: Rates
) -> Picture:
    """One panel for each shape: our estimates, and below them any published times."""
    source, times = figures["source"], figures["microseconds"]
    note = wrapped(
        f"Hatched: {provenance(gpu)} In brackets: the same launch if it overlaps no other.",
        f"Solid: published by {source['author']} in “{source['title']}”, and not measured by us. "
        f"The dashed line is the memory's published rate, {gpu.dram_tb_s:g} TB/s.",
    )
    rows = {
        shape_label(shape): len(steps) + len(times.get(shape_label(shape), ()))
        for shape, steps in ours.items()
    }
    picture, axes = panels(
        f"Few tokens on the {gpu.name}: bytes of operands and C moved a second",
        2 + 0.4 * len(rows) + 0.25 * sum(rows.values()),
        note,
        [[label] for label in rows],
        sharex=True,
        height_ratios=list(rows.values()),
    )
    for (shape, steps), (label, panel) in zip(ours.items(), axes.items(), strict=True):
        for row, (name, limits) in enumerate(steps.items()):
            alone = limits.microseconds + gpu.launch_us
            remark = "" if limits.work.launches else f" ({duration(alone)})"
            style = estimate_bar(BLUE if row == len(steps) - 1 else GREY)
            _bar(panel, name, shape, limits.microseconds, remark, style)
        for name, time in times.get(label, {}).items():
            _bar(panel, name, shape, time, "", {"color": ORANGE})
        panel.axvline(gpu.dram_tb_s, color=INK, linestyle="--", linewidth=1, zorder=0)
        panel.set_title(label, loc="left", fontsize=10)
        panel.set_xlim(0, 1.2 * gpu.dram_tb_s)
        panel.invert_yaxis()
    panel.set_xlabel("TB/s")
    return picture


def _bar(
    axes: Axes, name: str, shape: Shape, microseconds: float, remark: str, style: Mapping[str, Any]
) -> None:
    bars = axes.barh(name, least_bytes(shape) / microseconds / 1e6, 0.7, **style)
    backing = {"fc": "white", "ec": "none", "pad": 1}
    axes.bar_label(bars, [duration(microseconds) + remark], padding=4, fontsize=8.5, bbox=backing)
