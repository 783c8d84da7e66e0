"""Plots for the SM120 ladder, whose article gives few figures, and cuBLAS only as a ratio."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from common.bench import published
from common.bench.l2_model import Traffic
from common.display import estimates
from common.display.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    RED,
    SERIES,
    Picture,
    tint,
)


class Ceilings(NamedTuple):
    """The TFLOP/s that whole waves of tiles would allow, and that DRAM would."""

    waves: float
    dram: float


def from_article(figures: dict[str, Any], ceilings: Mapping[int, Ceilings], marked: str) -> Picture:
    note = (
        f"{published.provenance(figures)}\nCeilings are estimated for our kernel. They are "
        "bounds, and not results."
    )
    title = f"{marked}: its ceilings, and the article's figures"
    for rung in figures["ladder"]:
        if rung["step"] == marked:
            title += f"\nPublished for version {rung['version']}: {rung['effect']}"
    picture, axes = estimates.panels(title, 5.6, note, "cg;cg;cg;cs", width_ratios=(2, 1))
    _ceilings(axes["c"], figures, ceilings, marked)

    gains = figures["gain_over_version_1_percent"]
    bars = axes["g"].bar(_sides(map(int, gains)), list(gains.values()), color=BLUE)
    axes["g"].bar_label(bars, fmt="+%d%%", fontsize=9)
    axes["g"].margins(y=0.12)
    axes["g"].set_title("Published: version 7 over version 1", fontsize=9)

    shares = [100, 100 * figures["version_1_share_of_cublas"]]
    bars = axes["s"].barh([figures["software"], "version 1"], shares, color=[PALE, tint(BLUE, 0.6)])
    axes["s"].bar_label(bars, fmt="%d%%", fontsize=9, label_type="center")
    axes["s"].set_xticks([])
    axes["s"].set_title("Published: mean of the five shapes", fontsize=9)
    return picture


def cache_traffic(traffic: Mapping[str, Mapping[int, Traffic]], l2_bytes: int) -> Picture:
    note = f"Estimated by our model of an L2 of {l2_bytes >> 20} MB, which evicts lines at random."
    picture, axes = estimates.panels(
        "What each order of tiles asks of DRAM", 3.6, note, "hd", width_ratios=(2, 3)
    )
    width = 0.8 / len(traffic)
    for index, (name, by_side) in enumerate(traffic.items()):
        places = np.arange(len(by_side)) + (index + 0.5) * width - 0.4
        hits = [100 * each.hit_rate for each in by_side.values()]
        reads = [each.dram / 1e6 for each in by_side.values()]
        for panel, values in ((axes["h"], hits), (axes["d"], reads)):
            bars = panel.bar(places, values, width, **estimates.bar(SERIES[index]), label=name)
            panel.bar_label(bars, fmt="{:,.0f}", fontsize=7)
            panel.set_xticks(range(len(by_side)), _sides(by_side))
    axes["h"].set(xlabel="M = N = K", ylabel="L2 hit rate, %")
    axes["d"].set(xlabel="M = N = K", ylabel="MB of A and B read from DRAM", yscale="log")
    axes["d"].legend(frameon=False, fontsize=9)
    return picture


def occupancy(title: str, work: Mapping[str, tuple[int, int]], sm_count: int) -> Picture:
    """`work` gives each panel's number of tiles and their height, which is how long each takes."""
    note = "Counted. Grey is an SM with nothing to do."
    picture, axes = estimates.panels(title, 3.2, note, [list(work)], sharey=True)
    for name, (tiles, rows) in work.items():
        starts = range(0, tiles, sm_count)
        axes[name].add_patch(Rectangle((0, 0), sm_count, len(starts) * rows, color=PALE))
        for wave, start in enumerate(starts):
            busy, colour = min(sm_count, tiles - start), SERIES[wave % len(SERIES)]
            axes[name].add_patch(Rectangle((0, wave * rows), busy, rows, fc=tint(colour, 0.5)))
            place = (busy / 2, (wave + 0.5) * rows)
            axes[name].text(*place, str(busy), ha="center", va="center", fontsize=9)
        axes[name].set(xlabel="SM", xlim=(0, sm_count))
        axes[name].autoscale(axis="y")
        axes[name].set_title(f"{name}: {tiles} tiles, done at {len(starts) * rows}", fontsize=10)
    next(iter(axes.values())).set(ylabel="time, in rows of a tile", ylim=(0, None))
    return picture


def _ceilings(
    axes: Axes, figures: dict[str, Any], ceilings: Mapping[int, Ceilings], marked: str
) -> None:
    peak, places = figures["peak"], {side: index for index, side in enumerate(ceilings)}
    bars = axes.bar(
        _sides(ceilings),
        [each.waves for each in ceilings.values()],
        color=tint(ORANGE, 0.45),
        edgecolor=ORANGE,
        label=f"ceiling from waves, {marked}",
    )
    axes.bar_label(bars, fmt="%.0f", fontsize=8, padding=-11)
    # Above the peak, DRAM limits nothing.
    binding = {places[side]: each.dram for side, each in ceilings.items() if each.dram < peak}
    left, right = ([place + by for place in binding] for by in (-0.4, 0.4))
    label = "ceiling from DRAM" + ("" if binding else ": above the peak")
    axes.hlines(list(binding.values()), left, right, color=RED, linewidth=2, label=label)
    for place, value in binding.items():
        axes.annotate(f"{value:.0f}", (place, value), (0, -11), **_below(RED))

    points = [(places[each["size"]], each["throughput"]) for each in figures["throughputs"]]
    axes.plot(*zip(*points, strict=True), "o", color=BLUE, label="published")
    for point, each in zip(points, figures["throughputs"], strict=True):
        text = f"version {each['version']}\n{each['throughput']}"
        axes.annotate(text, point, (0, -24), **_below(INK))
    axes.axhline(
        peak, color=GREY, linestyle="--", linewidth=1, label=f"peak, {peak:.0f} {figures['unit']}"
    )
    axes.set(xlabel="M = N = K", ylabel=figures["unit"], ylim=(0, 1.05 * peak))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=9)


def _below(colour: str) -> dict[str, Any]:
    return {"textcoords": "offset points", "ha": "center", "fontsize": 8, "color": colour}


def _sides(sides: Iterable[int]) -> list[str]:
    return [f"{side // 1024}k" for side in sides]
