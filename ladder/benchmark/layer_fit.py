"""Fit the costs behind the choices of `linear` and `gemm` to their trials, and judge them."""

from __future__ import annotations

import json
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from common import files
from common.sizes import Shape
from ladder.benchmark.layer_trials import FITTED, HELD_OUT, Trials
from ladder.families import hopper_choice
from ladder.layer import choice, portable_tilings


class Score(NamedTuple):
    """Of one model, on shapes that it was not fitted to."""

    timings: int
    median_error: float
    mean_loss: float
    """How much longer its choice took than the fastest candidate that was tried."""
    worst_loss: float


def fit(trials: Trials) -> dict[str, Any]:
    """What data/choices.json should hold. The search starts from what it holds now."""
    timed = [
        pair for shape in FITTED for fp8 in (False, True) for pair in _tilings(trials, shape, fp8)
    ]
    works, times = zip(*timed, strict=True)
    work, start = choice.stacked(works), choice.Costs(**choice.fitted()["linear"])
    linear = _fit(lambda costs: choice.estimate(work, choice.Costs(*costs)), start, times)
    gemm = {each.step.name: _fit_step(each, trials) for each in hopper_choice.CANDIDATES}
    return {
        "room": trials.room,
        "linear": choice.Costs(*linear)._asdict(),
        "portable": _fit_portable(trials)._asdict(),
        "gemm": gemm,
    }


def write(trials: Trials, path: Path = choice.FITTED) -> None:
    text = json.dumps(fit(trials), ensure_ascii=False, indent=1)
    files.write_text(path, re.sub(r"\[[\d\s.,e-]*\]", lambda m: str(json.loads(m[0])), text) + "\n")


def _tilings(trials: Trials, shape: Shape, fp8: bool) -> list[tuple[choice.Work, float]]:
    times = trials.microseconds.get(shape, {})
    options = choice.options(shape, trials.sm_count, fp8, trials.room).items()
    return [(work, times[tiling.name]) for tiling, work in options if tiling.name in times]


def _portable(
    trials: Trials, shape: Shape, costs: portable_tilings.Costs | None = None
) -> list[tuple[float, float]]:
    """The estimate and the time of each portable tiling that was tried."""
    times = trials.microseconds.get(shape, {})
    return [
        (portable_tilings.microseconds(each, shape, trials.sm_count, costs), times[each.name])
        for each in portable_tilings.candidates()
        if each.name in times
    ]


def _fit_portable(trials: Trials) -> portable_tilings.Costs:
    def column(index: int, costs: Sequence[float]) -> list[float]:
        own = portable_tilings.Costs(*costs)
        return [pair[index] for shape in FITTED for pair in _portable(trials, shape, own)]

    start = portable_tilings.Costs(**choice.fitted()["portable"])
    return portable_tilings.Costs(*_fit(lambda costs: column(0, costs), start, column(1, start)))


def _fit_step(candidate: hopper_choice.Candidate, trials: Trials) -> list[float]:
    name = candidate.step.name
    shapes = [shape for shape in FITTED if name in trials.microseconds.get(shape, ())]

    def estimates(costs: Sequence[float]) -> list[float]:
        own = hopper_choice.Costs(*costs)
        return [candidate.microseconds(shape, trials.sm_count, own) for shape in shapes]

    start = [cost for cost in candidate.costs if cost]  # Not every step has an extra cost.
    return _fit(estimates, start, [trials.microseconds[shape][name] for shape in shapes])


def _fit(
    model: Callable[[Any], Any], start: Sequence[float], times: Sequence[float]
) -> list[float]:
    """The costs that make the squares of the log errors least, by damped Gauss–Newton steps."""

    def errors(logs: Any) -> Any:
        return np.log(np.divide(model(np.exp(logs)), times))

    logs, axes, nudge = np.log(start), np.eye(len(start)), 1e-4
    for _ in range(100 if times else 0):
        now = errors(logs)
        slopes = np.array([(errors(logs + nudge * axis) - now) / nudge for axis in axes])
        logs -= np.linalg.solve(slopes @ slopes.T + 0.01 * axes, slopes @ now).clip(-0.5, 0.5) / 2
    return [float(f"{cost:.3g}") for cost in np.exp(logs)]


def scores(trials: Trials) -> dict[str, Score]:
    costs = choice.Costs(**choice.fitted()["linear"])

    def linear(shape: Shape, fp8: bool = False) -> list[tuple[float, float]]:
        timed = _tilings(trials, shape, fp8)
        return [(float(choice.estimate(work, costs)), time) for work, time in timed]

    def gemm(shape: Shape) -> list[tuple[float, float]]:
        times = trials.microseconds[shape]
        tried = (each for each in hopper_choice.allowed(shape) if each.step.name in times)
        return [(c.microseconds(shape, trials.sm_count), times[c.step.name]) for c in tried]

    return {
        "linear": _score([linear(shape) for shape in HELD_OUT]),
        'linear(activations="fp8")': _score([linear(shape, True) for shape in HELD_OUT]),
        "linear(portable=True)": _score([_portable(trials, shape) for shape in HELD_OUT]),
        "gemm": _score([gemm(shape) for shape in HELD_OUT]),
    }


def _score(shapes: list[list[tuple[float, float]]]) -> Score:
    """Each shape has the estimate and the time of each candidate."""
    errors = [abs(estimate / time - 1) for pairs in shapes for estimate, time in pairs]
    losses = [min(pairs)[1] / min(time for _, time in pairs) - 1 for pairs in shapes if pairs]
    return Score(len(errors), statistics.median(errors), statistics.mean(losses), max(losses))
