"""Draw the README's plot from the GB300 article's figures: `python docs/site/front_plot.py`."""

import textwrap
from pathlib import Path

from common.bench import published
from common.display.style import BLUE, INK, ORANGE, canvas

figures = published.load("gb300")
rungs, cublas = figures["ladder"], figures["cublaslt"]
picture, axes = canvas(
    "The GB300 ladder, at 8192³",
    3.1,
    f"Published by {figures['source']['author']} for the author's own kernels, with "
    f"{figures['software']}. Ours follow them, and have not run on a GB300.",
)
names = [f"{rung['step'][-2:]}\n{textwrap.fill(rung['idea'], 12)}" for rung in rungs]
speeds = [rung["throughput"] for rung in rungs]
bars = axes.bar(names, speeds, 0.7, color=[ORANGE if s > cublas else BLUE for s in speeds])
axes.bar_label(bars, fmt="%.2f", padding=-18, bbox={"fc": "white", "ec": "none", "pad": 1.5})
axes.axhline(cublas, color=INK, linewidth=1)
axes.text(-0.4, cublas + 0.1, f"cuBLASLt, {cublas:.2f}", va="bottom")
axes.set(ylabel=figures["unit"], xlim=(-0.5, len(rungs) - 0.5), ylim=(0, 8.3))
axes.tick_params(axis="x", labelsize=9, length=0)
picture.save(Path(__file__).parents[1] / "ladder.png")
