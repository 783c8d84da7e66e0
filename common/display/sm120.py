"""Plots for the SM120 ladder, whose article gives few figures, and cuBLAS only as a ratio."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from statistics import mean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from common.bench import published
from common.bench.l2_model import Traffic
from common.display.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    SERIES,
    Picture,
    estimate_bar,
    estimate_line,
    panels,
    tint,
    wrapped,
)
from common.limits import model, rates
from common.limits.result import provenance

Speeds = Mapping[str, Mapping[int, float]]
"""Each step's estimated TFLOP/s at each side. The first is the article's version 1."""


def ladder(figures: dict[str, Any], ours: Speeds) -> Picture:
    """The last of `ours` is the step that the picture is about."""
    *earlier, marked = ours
    effects = {rung["step"]: rung for rung in figures["ladder"]}
    share = figures["version_1_share_of_cublas"]
    note = wrapped(
        published.provenance(figures).replace("\n", " "),
        provenance(rates.known()["RTX PRO 6000"]),
        f"The article gives cuBLAS only as version 1's {share:.0%} of it. The other shares scale "
        "that by each step's mean over the five shapes.",
        _too_close(ours[earlier[-1]], ours[marked]) if earlier else "",
    )
    title = f"{marked} against cuBLAS, on an RTX PRO 6000"
    picture, axes = panels(title, 6.2, note, "ts;ts;gs", width_ratios=(3, 2))
    _draw_speeds(axes["t"], figures, ours)
    _draw_shares(axes["s"], figures, ours)
    if earlier:
        rung = effects.get(marked)
        _draw_gains(axes["g"], ours[earlier[-1]], ours[marked], f"gain over\n{earlier[-1][:6]}")
        if rung:
            axes["g"].set_title(f"Published: {rung['effect']}", fontsize=9, loc="left")
    else:
        gains = figures["gain_over_version_1_percent"]
        bars = axes["g"].bar(_sides(ours[marked]), list(gains.values()), 0.5, color=INK)
        axes["g"].bar_label(bars, fmt="+%d%%", fontsize=8.5)
        axes["g"].set(ylim=(0, 55), yticks=[], ylabel="gain")
        axes["g"].set_title(
            "Published: what is still to gain, by version 7", fontsize=9, loc="left"
        )
    axes["g"].set(xlabel="M = N = K", xlim=axes["t"].get_xlim())
    return picture


def _too_close(old: Mapping[int, float], new: Mapping[int, float]) -> str:
    if any(abs(new[side] / old[side] - 1) > model.CLOSE for side in new):
        return ""
    return "Every change here is inside the model's error, so it cannot explain a gain."


def _draw_speeds(axes: Axes, figures: dict[str, Any], ours: Speeds) -> None:
    *earlier, marked = ours
    sides = list(ours[marked])
    for name in earlier:
        is_named = name in (earlier[0], earlier[-1])
        colour = BLUE if name == earlier[-1] else GREY if is_named else PALE
        label = f"{name}, estimated" if is_named else None
        axes.plot(list(ours[name].values()), **estimate_line(colour), lw=1, ms=4, label=label)
    speeds = list(ours[marked].values())
    axes.plot(speeds, **estimate_line(ORANGE), lw=2, label=f"{marked}, estimated")

    points = [(sides.index(p["size"]), p["throughput"]) for p in figures["throughputs"]]
    axes.plot(*zip(*points, strict=True), "D", color=INK, ms=5, label="published")
    for point, each in zip(points, figures["throughputs"], strict=True):
        text, up = f"version {each['version']}: {each['throughput']}", each["version"] > 1
        offset = (0, 8 if up else -14)
        axes.annotate(text, point, offset, textcoords="offset points", ha="center", fontsize=8.5)
    ticks = [f"{side}\n{speed:,.0f}" for side, speed in zip(_sides(sides), speeds, strict=True)]
    axes.set_xticks(range(len(sides)), ticks)
    top = 1.1 * max(*speeds, *(speed for _, speed in points))
    axes.set(ylabel=figures["unit"], ylim=(0, top), xlim=(-0.5, len(sides) - 0.5))
    axes.legend(loc="lower right", frameon=False, fontsize=9)


def _draw_gains(axes: Axes, old: Mapping[int, float], new: Mapping[int, float], label: str) -> None:
    gains = [round(100 * (new[side] / old[side] - 1), 1) or 0 for side in new]
    bars = axes.bar(_sides(new), gains, 0.5, **estimate_bar(ORANGE))
    labels = [f"{gain:+.1f}%" for gain in gains]
    axes.bar_label(bars, labels, fontsize=8.5)
    axes.axhline(0, color=GREY, linewidth=0.8)
    span = max(5, *map(abs, gains))
    axes.set(
        ylabel=label, yticks=[], ylim=(min(0, *gains) - 0.35 * span * (min(gains) < 0), 1.35 * span)
    )


def _draw_shares(axes: Axes, figures: dict[str, Any], ours: Speeds) -> None:
    first, share = next(iter(ours.values())), 100 * figures["version_1_share_of_cublas"]
    axes.barh(0, share, 0.6, color=tint(INK, 0.8))
    shares = [share * mean(speeds.values()) / mean(first.values()) for speeds in ours.values()]
    for row, each in enumerate(shares, 1):
        axes.barh(row, each, 0.6, **estimate_bar(ORANGE if row == len(ours) else BLUE))
    for row, each in enumerate([share, *shares]):
        axes.text(max(each, 100), row, f" {each:.0f}%", va="center", fontsize=9)
    axes.axvline(100, color=INK, linewidth=1.2)
    axes.text(100, -0.7, figures["software"], ha="center", va="bottom", fontsize=9)
    axes.set_yticks(range(len(ours) + 1), ["version 1,\npublished", *ours], parse_math=False)
    rows = max(len(figures["ladder"]), len(ours)) + 1
    axes.set(
        xlabel="share of cuBLAS, %", xlim=(0, 1.25 * max(100, *shares)), ylim=(rows - 0.4, -0.7)
    )


def _sides(sides: Iterable[int]) -> list[str]:
    return [f"{side // 1024}k" for side in sides]


def cache_traffic(traffic: Mapping[str, Mapping[int, Traffic]], l2_bytes: int) -> Picture:
    note = f"Estimated by our model of an L2 of {l2_bytes >> 20} MB, which evicts lines at random."
    picture, axes = panels(
        "What each order of tiles asks of DRAM", 3.6, note, "hd", width_ratios=(2, 3)
    )
    width = 0.8 / len(traffic)
    for index, (name, by_side) in enumerate(traffic.items()):
        places = np.arange(len(by_side)) + (index + 0.5) * width - 0.4
        hits = [100 * each.hit_rate for each in by_side.values()]
        reads = [each.dram / 1e6 for each in by_side.values()]
        for panel, values in ((axes["h"], hits), (axes["d"], reads)):
            bars = panel.bar(places, values, width, **estimate_bar(SERIES[index]), label=name)
            panel.bar_label(bars, fmt="{:,.0f}", fontsize=7)
            panel.set_xticks(range(len(by_side)), _sides(by_side))
    axes["h"].set(xlabel="M = N = K", ylabel="L2 hit rate, %")
    axes["d"].set(xlabel="M = N = K", ylabel="MB of A and B read from DRAM", yscale="log")
    axes["d"].legend(frameon=False, fontsize=9)
    return picture


def occupancy(title: str, work: Mapping[str, tuple[int, int]], sm_count: int) -> Picture:
    """`work` gives each panel's number of tiles and their height, which is how long each takes."""
    note = "Counted. Grey is an SM with nothing to do."
    picture, axes = panels(title, 3.2, note, [list(work)], sharey=True)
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
