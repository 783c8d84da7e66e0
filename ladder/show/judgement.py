"""Pictures and tables of how the model of limits fares on our H100."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from common.display.style import BLUE, GREY, INK, ORANGE, Picture, canvas
from common.display.tables import Table
from common.limits import model
from common.limits.rates import MACS_A_CYCLE, WORDS, known
from common.limits.result import least_bytes, shape_label
from common.sizes import Shape
from ladder.benchmark import judgement
from ladder.benchmark.judgement import FITTED, FRESH, HELD_OUT

_GAINS = (0, 0.02, model.CLOSE, judgement.CLEAR_GAP, math.inf)


def scores() -> Table:
    rows = []
    for group in (FITTED, HELD_OUT, FRESH):
        trials = judgement.trials(group)
        errors = np.quantile([abs(trial.error) for trial in trials], (0.5, 0.9, 1))
        right, pairs = judgement.right_order(trials)
        rows.append([group, len(trials), *(f"{e:.1%}" for e in errors), f"{right} of {pairs}"])
    headers = ["Timings", "Count", "Median error", "90th percentile", "Worst", "Right order"]
    note = (
        f"{judgement.provenance()}. The last column counts pairs of kernels at one shape whose "
        f"timings differ by over {judgement.CLEAR_GAP:.0%}."
    )
    return Table(headers, rows, note)


def signs() -> Table:
    gains, rows = judgement.gains(judgement.trials(HELD_OUT, FRESH)), []
    for low, high in itertools.pairwise(_GAINS):
        right = [real > 1 for estimated, real in gains if low <= estimated - 1 < high]
        span = f"{low:.0%} to {high:.0%}" if high < math.inf else f"over {low:.0%}"
        rows.append([span, len(right), f"{np.mean(right):.0%}"])
    note = f"Held-out and fresh timings. Up to {model.CLOSE:.0%} is too close to call."
    return Table(["Estimated gain", "Pairs", "Really faster"], rows, note)


def on_a_b200() -> Table:
    trials = judgement.on_a_b200()
    rows = [
        [
            f"{t.limits.step} at {shape_label(t.limits.shape)}",
            round(t.microseconds),
            round(t.limits.microseconds),
            f"{t.error:+.0%}",
            t.limits.binding,
        ]
        for t in trials
    ]
    called = [real > 1 for ours, real in judgement.gains(trials) if ours > 1 + model.B200_CLOSE]
    note = (
        f"The median error is {model.B200_ERROR:.0%}. Of {len(called)} pairs estimated to differ "
        f"by over {model.B200_CLOSE:.0%}, {sum(called)} are in the right order."
    )
    return Table(["Kernel", "Published, µs", "Estimated, µs", "Error", "Bound by"], rows, note)


def profiles() -> Table:
    found = judgement.profiles("binding")
    rows = [
        [
            f"{each.limits.step} at {shape_label(each.limits.shape)}",
            *(f"{percent:.0f}%" for _, percent in sorted(each.busy.items(), key=_in_order)),
            f"{each.metrics['long_scoreboard']:.1f}",
            each.binding,
            each.limits.binding,
        ]
        for each in found
    ]
    units = [name for name in model.RESOURCES if name in found[0].busy]
    headers = ["Kernel", *units, "waiting", "Nsight Compute says", "The model says"]
    return Table(headers, rows, f"{judgement.provenance()}: one launch from an empty L2.")


def traffic() -> Table:
    rows = []
    for each in judgement.profiles("traffic"):
        real, estimated = each.metrics["dram_read_bytes"], each.estimated_reads
        name = f"{each.limits.step} at {shape_label(each.limits.shape)}"
        rows.append(
            [name, round(real / 1e6), round(estimated / 1e6), f"{estimated / real - 1:+.0%}"]
        )
    headers = ["Read from DRAM", "Measured, MB", "Estimated, MB", "Error"]
    return Table(headers, rows, f"{judgement.provenance()}, by Nsight Compute.")


def rates(*gpus: str) -> Table:
    def cell(gpu: str, rate: str) -> str:
        return f"{getattr(known()[gpu], rate)} ({known()[gpu].sources[rate].kind})"

    rows = [[words, *(cell(gpu, rate) for gpu in gpus)] for rate, words in WORDS.items()]
    units = "Clocks are in MHz, rates in TB/s or bytes a cycle, and times in µs."
    return Table(["Rate", *gpus], rows, f"{units} data/rates.toml gives each one's source.")


def _in_order(unit: tuple[str, float]) -> int:
    return model.RESOURCES.index(unit[0])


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
