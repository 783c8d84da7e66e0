"""The plots of the later Hopper notebooks. Each is measured live on a Hopper, or is our record."""

from __future__ import annotations

from typing import Any

from common.bench.baselines import EXPAND_AND_CUBLAS
from common.display import throughput
from common.display.style import (
    GREY,
    SERIES,
    Picture,
    canvas,
    estimate_bar,
)
from ladder.benchmark import traffic
from ladder.benchmark.measurements import GEMM, LAYERS, MEASUREMENTS


def bars(measurement: str, marked: str | None = None, up_to: str | None = None) -> Picture:
    """One of `MEASUREMENTS`. With `up_to`, the arms after that one are left out."""
    chosen = MEASUREMENTS[measurement]
    names = [step.name for step in chosen.steps()]
    shown = names[: names.index(up_to) + 1] if up_to else names
    return throughput.measured(chosen.live_or_shipped(), shown, marked or up_to)


def sweep() -> Picture:
    """Always our record, since its hundred shapes take a minute."""
    record = MEASUREMENTS["sweep"].shipped()
    note = f"{record.provenance}. Quantised Gaussian data, decoding included."
    picture, axes = canvas(f"{GEMM.name} against {EXPAND_AND_CUBLAS}", 4, note)
    for (n, k), colour in zip(LAYERS, SERIES, strict=False):
        shapes = [shape for shape in record.shapes if shape[1:] == (n, k)]
        ratios = [record.speedup(GEMM.name, EXPAND_AND_CUBLAS, shape) for shape in shapes]
        label = f"N = {n}, K = {k}: at least {min(ratios):.2f}×"
        axes.plot([m for m, _, _ in shapes], ratios, ".-", color=colour, label=label)
    axes.axhline(1, color=GREY, linestyle="--", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.set(xlabel="M", ylabel="times as fast", ylim=(0, None))
    axes.legend(frameon=False)
    return picture


def dram_reads(side: int) -> Picture:
    measured = traffic.load()
    launches = [launch for launch in measured["launches"] if launch["shape"] == [side] * 3]
    note = f"Measured by Nsight Compute on {measured['gpu']}, and estimated by our model of its L2."
    picture, axes = canvas(f"What {measured['step']} reads from DRAM at {side}³", 3, note)
    kinds = {"measured": "dram_read_bytes", "simulated": "simulated_dram_bytes"}
    looks: list[dict[str, Any]] = [{"color": SERIES[0]}, estimate_bar(SERIES[1])]
    for index, (label, field) in enumerate(kinds.items()):
        places = [place + 0.4 * index - 0.2 for place in range(len(launches))]
        sizes = [launch[field] / 1e6 for launch in launches]
        drawn = axes.barh(places, sizes, 0.38, **looks[index], label=label)
        axes.bar_label(drawn, fmt="{:,.0f}", padding=3, fontsize=9)
    axes.set_yticks(range(len(launches)), [each["order"].replace("_", "-") for each in launches])
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("MB")
    axes.legend(frameon=False, loc="lower right")
    return picture
