"""Pictures and tables of how the model of limits fares on our H100."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from common.display.style import BLUE, GREY, INK, ORANGE, Picture, canvas
from common.display.tables import Table
from common.limits.rates import MACS_A_CYCLE, known
from common.limits.result import least_bytes, shape_label
from common.sizes import Shape
from ladder.hopper import judgement
from ladder.hopper.limit_tables import profiles, rates, scores, signs

__all__ = ["profiles", "rates", "roofline", "scatter", "scores", "signs", "timings"]


def roofline() -> Picture:
    gpu, trials = known()["H100"], judgement.trials()
    roof = 2 * MACS_A_CYCLE * gpu.sm_count * gpu.top_mhz / 1e6
    note = f"{judgement.provenance()}. The roof is that of FP16 MMAs at the top clock."
    picture, axes = canvas(f"{len(trials)} timings under the H100's roofline", 4.4, note)
    intensities = np.geomspace(2, 8000, 200)
    axes.loglog(intensities, np.minimum(roof, intensities * gpu.top_dram_tb_s), color=INK)
    operations = np.array([2 * math.prod(trial.limits.shape) for trial in trials])
    moved = [least_bytes(trial.limits.shape) for trial in trials]
    speeds = operations / [trial.microseconds for trial in trials] / 1e6
    axes.plot(operations / moved, speeds, "o", color=BLUE, markersize=3.5, alpha=0.6)
    axes.text(7500, 1.12 * roof, f"tensor cores: {roof:,.0f} TFLOP/s", ha="right")
    axes.text(20, 85, f"DRAM: {gpu.top_dram_tb_s:.2f} TB/s", ha="right")
    axes.set(xlabel="operations for each byte of A, B and C", ylabel="TFLOP/s", ylim=(1, 2 * roof))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.0f}")
    return picture


def scatter() -> Picture:
    note = f"{judgement.provenance()}. The band is 10% either way."
    picture, axes = canvas("The estimate's error, for each timing", 4, note)
    axes.axhspan(-10, 10, color="#F0F0F0")
    axes.axhline(0, color=INK, linewidth=0.8)
    looks = {judgement.FITTED: (GREY, "x"), judgement.HELD_OUT: (BLUE, "o")}
    for group, (colour, marker) in (looks | {judgement.FRESH: (ORANGE, "s")}).items():
        trials = judgement.trials(group)
        times, errors = [t.microseconds for t in trials], [100 * t.error for t in trials]
        axes.semilogx(times, errors, marker, color=colour, markersize=4, label=group)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="measured time, µs", ylabel="estimate over measurement, %")
    axes.legend(frameon=False, ncols=3)
    return picture


def timings(names: Sequence[str], shape: Shape) -> Table:
    found = {t.limits.step: t for t in judgement.trials() if t.limits.shape == shape}
    rows = [
        [name, round(found[name].microseconds), round(found[name].limits.microseconds)]
        for name in names
    ]
    note = f"{judgement.provenance()}, at {shape_label(shape)}."
    return Table(["", "measured, µs", "estimated, µs"], rows, note)
