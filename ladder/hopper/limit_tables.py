"""The tables that judge the model of limits, for docs/limits.md and the guide."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from common.display.tables import Table
from common.limits import model
from common.limits.rates import WORDS, known
from common.limits.result import shape_label
from ladder.hopper import judgement
from ladder.hopper.judgement import FITTED, FRESH, HELD_OUT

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


def _as_markdown(table: Callable[[], Table]) -> Callable[[], str]:
    return lambda: table()._repr_markdown_()


TABLES = {table.__name__: _as_markdown(table) for table in (scores, signs, profiles, traffic)}
TABLES["rates"] = _as_markdown(lambda: rates("H100", "GB300", "RTX PRO 6000"))
