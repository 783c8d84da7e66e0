"""The pictures and tables of the experts' notebooks and page. All times are from our records."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

import numpy as np

from common.bench.records import Record
from common.display import diagrams
from common.display.style import BLUE, GREY, ORANGE, SERIES, Picture, canvas, panels, tint
from common.display.tables import markdown
from common.sizes import Shape
from ladder.benchmark.experts import HUMMING, MODELS, OURS, PORTABLE, QWENS, TORCH, shipped
from ladder.experts.routing import Routing

_BASELINES_NOTE = "We compute the whole block, and the baselines its two GEMMs alone."


def sorted_rows(routing: Routing, box: int) -> Picture:
    """Each tile that the routing kernel wrote, with the tokens of its rows."""
    tiles = [tile for tile in routing.tiles.tolist() if tile[2]]
    width = box * max(boxes for *_, boxes in tiles)
    groups, labels = np.full((len(tiles), width), -1), np.full((len(tiles), width), "", object)
    for line, (expert, first, rows, boxes) in enumerate(tiles):
        groups[line, :rows] = expert
        labels[line, : boxes * box] = routing.tokens[first:][:rows].tolist() + ["·"] * (
            boxes * box - rows
        )
    names = [f"expert {expert}, from row {first}" for expert, first, *_ in tiles]
    title = "The table of tiles, with each row's token. A dot is padding"
    return diagrams.grid(title, groups, labels, across="row of the tile", rows=names)


def interleaving() -> Picture:
    """Which rows of a warp's strip each quad of lanes holds, in the two orders of the weights."""
    plain, paired = (
        [f"gate {i}" for i in range(16)],
        [f"{k} {i}" for k in ("gate", "up") for i in range(8)],
    )
    labels = np.array([plain, paired]).reshape(4, 8)
    rows = [
        f"{order}: row {row}" for order in ("as stored", "interleaved") for row in ("g", "g + 8")
    ]
    title = "The two rows of the weights whose sums end up in the same lanes"
    groups = np.char.startswith(labels, "up").astype(int)
    return diagrams.grid(
        title, groups, labels, across="g, which is the lane's number ÷ 4", rows=rows
    )


def loads(counts: dict[str, Sequence[int]]) -> Picture:
    picture, axes = canvas("The rows that each expert gets", 3.2, "Counted in random routings.")
    for (name, each), colour in zip(counts.items(), SERIES, strict=False):
        axes.plot(sorted(each, reverse=True), label=name, color=colour, drawstyle="steps-mid")
    axes.set_yscale("symlog", base=2, linthresh=1)
    axes.yaxis.set_major_formatter("{x:.0f}")
    axes.set(xlabel="experts, from the heaviest", ylabel="rows", ylim=(0, None))
    axes.legend(frameon=False, fontsize=9, ncols=2)
    return picture


def rungs(last: int) -> Picture:
    """The first rungs of the ladder, beside Humming, at each number of tokens."""
    record = shipped("rungs")
    names = [f"{tokens} token{'s' * (tokens > 1)}" for tokens, _, _ in record.shapes]
    arms = record.arms("step")[:last]
    colours = [*[tint(BLUE, 0.5)] * (last - 1), BLUE]
    return _bars(record, f"The experts of {QWENS[0]}", names, dict(zip(arms, colours, strict=True)))


def trials() -> Picture:
    record = shipped("trials")
    colours = {arm: ORANGE if "copied" in arm else BLUE for arm in record.arms("step")}
    title = "Gathering against copying with 8192 tokens, in tiles of rows × features"
    return _bars(record, title, QWENS, colours)


def _bars(record: Record, title: str, names: Sequence[str], arms: dict[str, str]) -> Picture:
    """A panel for each shape, under its name. `arms` gives each one's colour."""
    note = f"{record.provenance}, in µs. Each panel has its own scale.\n{_BASELINES_NOTE}"
    picture, found = panels(title, 1.5 + 0.3 * (len(arms) + 1), note, [[*names]], sharey=True)
    for (name, axes), shape in zip(found.items(), record.shapes, strict=True):
        times = [*(record.result(arm, shape).median for arm in arms), humming(record, shape)]
        bars = axes.barh([*arms, "Humming"], times, color=[*arms.values(), GREY])
        axes.bar_label(bars, [f"{time:,.1f}" for time in times], padding=2, fontsize=9)
        axes.set(xticks=[], xlim=(0, 1.55 * max(times)), ylim=(len(arms) + 0.6, -0.6))
        axes.set_title(name, fontsize=10, loc="left")
        axes.spines["bottom"].set_visible(False)
    return picture


def against_humming() -> Picture:
    uniform, skewed = shipped("models"), shipped("skewed")
    note = f"{uniform.provenance}.\n{_BASELINES_NOTE}"
    picture, axes = canvas(f"{OURS} against the better of Humming's two forms", 4.4, note)
    for (name, model), colour in zip(MODELS.items(), SERIES, strict=False):
        for record, style, label in ((uniform, ".-", name), (skewed, ".:", f"{name}, skewed")):
            if shapes := [shape for shape in record.shapes if shape == model.shape(shape[0])]:
                ratios = [over_humming(record, shape) for shape in shapes]
                axes.plot([shape[0] for shape in shapes], ratios, style, color=colour, label=label)
    axes.axhline(1, color=GREY, linestyle="--", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks := sorted({shape[0] for shape in uniform.shapes}), map(str, ticks))
    axes.set(xlabel="tokens", ylabel="times as fast")
    axes.legend(frameon=False, fontsize=9, ncols=2)
    return picture


def humming(record: Record, shape: Shape) -> float:
    return min(record.result(form, shape).median for form in HUMMING)


def over_humming(record: Record, shape: Shape) -> float:
    return humming(record, shape) / record.result(OURS, shape).median


def table(name: str) -> str:
    """One of the records of whole models, in Markdown."""
    record, rows = shipped(name), []
    portable = [PORTABLE] if PORTABLE in record.arms("step") else []
    of_qwens: list[float] = []
    for model, sizes in MODELS.items():
        for shape in (shape for shape in record.shapes if shape == sizes.shape(shape[0])):
            times = [f"{record.result(arm, shape).median:,.1f}" for arm in (OURS, *portable)]
            ratios = over_humming(record, shape), record.speedup(OURS, TORCH, shape)
            rows.append([model, str(shape[0]), times[0], *(f"{r:.2f}" for r in ratios), *times[1:]])
            of_qwens += ratios[:1] * (model in QWENS)
    header = [
        "Sizes of",
        "Tokens",
        "µs",
        "× Humming",
        f"× {TORCH}",
        *["µs, portable"] * len(portable),
    ]
    return (
        f"{markdown(header, rows)}\n\n{record.provenance}. For the two Qwens, the geometric mean "
        f"is {statistics.geometric_mean(of_qwens):.2f} times Humming."
    )
