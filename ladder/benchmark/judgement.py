"""How good the model of limits is: its estimates beside our H100's timings, and a B200's."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from common import files
from common.bench import published, records
from common.limits import model, rates
from common.limits.model import Work
from common.limits.rates import Rates
from common.limits.result import Limits
from common.limits.sass import Issue
from common.sizes import Shape
from ladder.limits.analysis import limits
from ladder.step import Step

SHIPPED = records.SHIPPED / "limits" / "h100-trials.json"
FITTED, HELD_OUT, FRESH = "fitted", "held out", "fresh"
PUBLISHED = "published, on a B200"
CLEAR_GAP = 0.15
"""Two timings that differ by more should be estimated in the right order."""

_BUSY_PERCENT, _LONG_WAIT = 60, 10


class Trial(NamedTuple):
    limits: Limits
    group: str
    microseconds: float

    @property
    def error(self) -> float:
        return self.limits.microseconds / self.microseconds - 1


class Profile(NamedTuple):
    limits: Limits
    group: str
    metrics: dict[str, float]

    @property
    def busy(self) -> dict[str, float]:
        """The percentage of its peak that each unit reached."""
        return {name: value for name, value in self.metrics.items() if name in model.RESOURCES}

    @property
    def binding(self) -> str:
        """The busiest unit, unless none is busy and the warps mostly wait for memory."""
        idle = max(self.busy.values()) < _BUSY_PERCENT
        if idle and self.metrics["long_scoreboard"] > _LONG_WAIT:
            return model.IN_FLIGHT
        return max(self.busy, key=self.busy.__getitem__)

    @property
    def estimated_reads(self) -> float:
        m, n, _ = self.limits.shape
        return self.limits.work.dram_bytes - 2 * m * n


def save(measured: dict[str, Any], steps: Mapping[str, Step], path: Path) -> None:
    """With each launch's work, so that the file judges the kernels that were timed, for good."""
    parts = []
    for key, value in measured.items():
        text = json.dumps(value, ensure_ascii=False)
        if key in ("timings", "profiles"):
            works = (limits(steps[row["step"]], row["shape"], "H100").work for row in value)
            rows = (row | {"work": _rounded(work)} for row, work in zip(value, works, strict=True))
            text = "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]"
        parts.append(f'"{key}": {text}')
    files.write_text(path, "{\n" + ",\n".join(parts) + "\n}\n")


def trials(*groups: str) -> list[Trial]:
    """Those of some groups, or all."""
    rows = (row for row in _shipped()["timings"] if not groups or row["group"] in groups)
    return [Trial(_limits(row), row["group"], row["us"]) for row in rows]


def on_a_b200() -> list[Trial]:
    """Published timings of someone else's kernels, to which nothing was fitted."""
    return [
        Trial(_limits(row, "B200"), PUBLISHED, 2 * math.prod(row["shape"]) / row["teraflops"] / 1e6)
        for row in published.load("b200")["timings"]
    ]


def profiles(group: str) -> list[Profile]:
    """The group is "binding" or "traffic"."""
    rows = (row for row in _shipped()["profiles"] if row["group"] == group)
    return [
        Profile(_limits(row), group, {name: n for name, n in row.items() if isinstance(n, float)})
        for row in rows
    ]


def provenance() -> str:
    measured = _shipped()
    return f"Measured on {measured['gpu']['name']}, {measured['created'][:10]}"


def gains(judged: Sequence[Trial]) -> list[tuple[float, float]]:
    """For every two kernels at one shape, the estimated and the measured ratio of their times.

    Each pair is turned so that the estimated ratio is 1 or more.
    """
    fastest_first = sorted(judged, key=lambda trial: trial.limits.microseconds)
    return [
        (slow.limits.microseconds / fast.limits.microseconds, slow.microseconds / fast.microseconds)
        for fast, slow in itertools.combinations(fastest_first, 2)
        if fast.limits.shape == slow.limits.shape
    ]


def right_order(judged: Sequence[Trial]) -> tuple[int, int]:
    """Of the pairs whose timings clearly differ, how many are in the right order, and how many."""
    clear = [real for _, real in gains(judged) if max(real, 1 / real) > 1 + CLEAR_GAP]
    return sum(real > 1 for real in clear), len(clear)


def fit(gpu: Rates, names: Sequence[str], timed: Sequence[tuple[Work, float]]) -> Rates:
    """The rates that make the squares of the log errors least, by Gauss and Newton's method."""

    def with_logs(logs: Any) -> Rates:
        changes: dict[str, Any] = dict(zip(names, np.exp(logs).tolist(), strict=True))
        return dataclasses.replace(gpu, **changes)

    def errors(logs: Any) -> Any:
        trying = with_logs(logs)
        return np.log([model.estimate(work, trying) / time for work, time in timed])

    logs, nudge = np.log([getattr(gpu, name) for name in names]), 1e-4
    for _ in range(40):
        now = errors(logs)
        slopes = [(errors(logs + nudge * axis) - now) / nudge for axis in np.eye(len(names))]
        logs -= np.linalg.lstsq(np.transpose(slopes), now)[0].clip(-0.5, 0.5) / 2
    return with_logs(logs)


def fit_h100() -> dict[str, float]:
    """What data/rates.toml should say."""
    gpu = rates.known()["H100"]
    names = [name for name in gpu.fitted if gpu.sources[name].text == "half of our trials"]
    timed = [(each.limits.work, each.microseconds) for each in trials(FITTED)]
    # Only step26 splits K, so its cost comes last, where it cannot move a rate that all steps use.
    others = fit(dataclasses.replace(gpu, split_us=0), names, timed)
    best = fit(dataclasses.replace(others, split_us=gpu.split_us), ["split_us"], timed)
    return {name: float(f"{getattr(best, name):.3g}") for name in (*names, "split_us")}


@functools.cache
def _shipped() -> dict[str, Any]:
    measured: dict[str, Any] = json.loads(SHIPPED.read_bytes())
    return measured


def _limits(row: dict[str, Any], gpu: str = "H100") -> Limits:
    work = Work(*row["work"])
    shape: Shape = tuple(row["shape"])
    work = dataclasses.replace(work, issue=work.issue and Issue(*work.issue))
    return Limits(row["step"], shape, rates.known()[gpu], work)


def _rounded(work: Work) -> list[Any]:
    """The fields in their order, to five figures."""
    text = json.dumps(dataclasses.astuple(work))
    return list(json.loads(text, parse_float=lambda number: float(f"{float(number):.5g}")))
