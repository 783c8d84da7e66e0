"""`ladder.compare`: did a change help?"""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch

from common.bench.monitor import gpu_turn
from common.bench.protocol import STANDARD, Arm, Work, time_arms
from common.limits import model
from common.limits.result import duration, provenance, shape_label
from common.nvfp4.cases import gaussian_case
from common.nvfp4.tensor import NVFP4Tensor, product_shape
from common.runtime.gpu import Gpu, current_gpu
from common.runtime.targets import SM90
from common.sizes import Shape
from ladder.limits.analysis import Limits, choose_gpu, limits
from ladder.running.execution import Options
from ladder.running.program import Program
from ladder.running.verification import checked_shape

if TYPE_CHECKING:
    from common.display.style import Picture

_LEAST_NOISE = 0.005
_LONGER_PATH = 1.25
_COSTLY = ("fences", "atomics", "spills")
"""Of all that the model cannot see, these may cost any time, and are not on the critical path."""
_MOVED = 0.01
"""A bound that changes by less has not moved."""


class Measurement(NamedTuple):
    """Each round's µs. The two steps take turns, so rounds pair up."""

    gpu: str
    before: Sequence[float]
    after: Sequence[float]


@dataclass(frozen=True, repr=False)
class Comparison:
    """A notebook shows its picture, which has the verdict. `print` gives the same in text."""

    before: Limits
    after: Limits
    measured: Measurement | None = None

    @property
    def kind(self) -> str:
        return "measured" if self.measured else "estimated"

    @property
    def microseconds(self) -> tuple[float, float]:
        """Before, and after."""
        if self.measured:
            return statistics.median(self.measured.before), statistics.median(self.measured.after)
        return self.before.microseconds, self.after.microseconds

    @property
    def speedup(self) -> float:
        before, after = self.microseconds
        return before / after

    @property
    def error(self) -> float:
        """Of `speedup`, as a share. If measured, it is half the range of the rounds' own ratios."""
        if not self.measured:
            return self.after.margin
        ratios = [b / a for b, a in zip(self.measured.before, self.measured.after, strict=True)]
        return max(_LEAST_NOISE, (max(ratios) - min(ratios)) / 2 / self.speedup)

    @property
    def doubts(self) -> list[str]:
        """Why the estimate cannot rank the two, if it cannot."""
        if self.measured:
            return []
        sides = (self.before, self.after)
        if missing := [f"in {s.step}, {why}" for s in sides for why in s.missing.values()]:
            return missing
        # A clear verdict stands, unless the faster one alone repeats something costly.
        faster, slower = sides[::-1] if self.speedup > 1 else sides
        changed = faster.unseen ^ slower.unseen
        if self._is_clear:
            own = faster.unseen - slower.unseen
            changed = frozenset(e for e in own if e[0] in _COSTLY and e[1].endswith("loop"))
        kinds = ", ".join(sorted({kind for kind, _ in changed}))
        doubts = [f"they differ in what the model cannot time ({kinds})"] if kinds else []
        paths = sorted(side.work.critical_cycles for side in sides)
        if not self._is_clear and paths[1] > _LONGER_PATH * paths[0] > 0:
            longer = paths[1] / paths[0] - 1
            doubts.append(f"one's critical path is {longer:.0%} longer, which may not stay hidden")
        return doubts

    @property
    def outcome(self) -> str:
        """It is "faster", "slower", "too close to call" or "cannot tell"."""
        if self.doubts:
            return "cannot tell"
        if not self._is_clear:
            return "too close to call"
        return "faster" if self.speedup > 1 else "slower"

    @property
    def _is_clear(self) -> bool:
        return max(self.speedup, 1 / self.speedup) - 1 > self.error

    @property
    def moved(self) -> dict[str, float]:
        """Each bound that moved, and its time after over its time before."""
        old, new = self.before.bounds, self.after.bounds
        ratios = {name: new[name] / old[name] for name in new if old.get(name)}
        return {name: ratio for name, ratio in ratios.items() if abs(ratio - 1) >= _MOVED}

    @property
    def verdict(self) -> str:
        if self.doubts:
            reasons = ", and ".join(self.doubts)
            return f"Cannot tell without timing them on the {self.after.gpu}: {reasons}."
        before, after = map(duration, self.microseconds)
        change = (
            f"{self.outcome.capitalize()}: {before} becomes {after}, which is "
            f"{self.speedup - 1:+.1%} in throughput"
        )
        gpu = self.measured.gpu if self.measured else self.after.gpu
        where = f"{self.kind.capitalize()} at {shape_label(self.after.shape)} on the {gpu}"
        if self.measured or self.after.rates.target is SM90:
            return f"{change}, give or take {self.error:.1%}. {where}."
        return f"{change}. {where}, with a median error of {model.B200_ERROR:.0%} on a B200."

    def picture(self) -> Picture:
        from common.display import bounds

        return bounds.before_and_after(self.before, self.after, self.verdict)

    def _repr_png_(self) -> bytes:
        return self.picture()._repr_png_()

    def __repr__(self) -> str:
        old, new = self.before.bounds, self.after.bounds
        rows = [
            f"  {name:<16}{duration(old[name]):>12} → {duration(new[name]):>10}  {ratio - 1:+.0%}"
            for name, ratio in self.moved.items()
        ]
        if (path := model.CRITICAL_PATH) in old.keys() ^ new.keys():
            before, after = (
                duration(each[path]) if path in each else "hidden" for each in (old, new)
            )
            rows.append(f"  {path:<16}{before:>12} → {after:>10}")
        moved = ["These bounds moved:", *rows] if rows else ["No bound moved."]
        notes = [self.after.advice, *self.after.caveats, provenance(self.after.rates)]
        first, *last = (textwrap.fill(text, 100) for text in (self.verdict, *notes))
        return "\n".join([f"From {self.before.step} to {self.after.step}", first, *moved, *last])


def compare(
    before: Program, after: Program, shape: Shape, gpu: Gpu | str | None = None
) -> Comparison:
    """Whether `after` is faster than `before` at (M, N, K), and which bounds moved.

    Both are verified first. It is measured if this machine's GPU runs both. Otherwise, or if `gpu`
    names one, it is estimated.
    """
    for name, step in (("before", before), ("after", after)):
        if not isinstance(step, Program):
            raise TypeError(f"{name} must be a step, such as ladder.load(4), and not {step!r}")
    chosen, device = choose_gpu(gpu, before, after).name, current_gpu()
    for step in (before, after):
        step.for_shape(checked_shape(shape)).variant(choose_gpu(chosen, step).target).check()
    old, new = limits(before, shape, chosen), limits(after, shape, chosen)
    if gpu is None and device and before.runs_on(device) and after.runs_on(device):
        return Comparison(old, new, _measure(before, after, new.shape, device))
    return Comparison(old, new)


def _measure(before: Program, after: Program, shape: Shape, gpu: Gpu) -> Measurement:
    """Both are verified first, so a wrong kernel gets no verdict."""
    arms = [_arm(f"{before.name}, before,", before, gpu), _arm(f"{after.name}, after,", after, gpu)]
    with gpu_turn(gpu):
        times = time_arms(arms, gaussian_case(*shape, device=gpu.device), STANDARD, gpu.l2_bytes)
    return Measurement(gpu.name, *times.microseconds.values())


def _arm(name: str, step: Program, gpu: Gpu) -> Arm:
    def bind(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        c = torch.empty((a.shape[0], step.columns(b.shape[0])), dtype=step.dtype, device=a.device)
        chosen = step.for_shape(product_shape(a, b), gpu)
        problem = chosen.problem(a, b, c, gpu.sm_count)

        def work() -> torch.Tensor:
            chosen.run(problem.a, b, c, Options(), **problem.arguments)
            return c[:, : problem.n]

        return work

    return Arm(
        name, "step", bind, check=lambda case, c: step.verify(*product_shape(case.a, case.b))
    )
