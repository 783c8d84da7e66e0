"""Find a step's fastest setting for one shape on this GPU."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from common.bench import memory
from common.bench.monitor import gpu_turn
from common.bench.protocol import QUICK, STANDARD, time_arms
from common.emulator import KernelFault
from common.nvfp4.cases import VerificationError, gaussian_case
from common.progress import progress_bar
from common.runtime import replay
from common.runtime.gpu import Gpu, current_gpu
from common.runtime.toolchain import BuildError
from common.sizes import Shape
from ladder.arms import step_arm
from ladder.running.verification import checked_shape
from ladder.step import Step
from ladder.tuning import winners
from ladder.tuning.space import (
    Round,
    Setting,
    candidates,
    check_round,
    configure,
    describe,
    knobs,
    neighbours,
    spills,
)
from ladder.tuning.tuned_step import TunedStep

_FINALISTS = 3


class Trial(NamedTuple):
    """A setting's time for one launch, or else the reason that it was dropped."""

    setting: Setting
    microseconds: float | None
    dropped: str = ""


@dataclass(frozen=True, repr=False)
class Tuning:
    """`step` has `setting`, which is "measured", "remembered", "published" or "default"."""

    step: Step
    shape: Shape
    setting: Setting
    source: str
    explanation: str
    microseconds: float | None = None
    trials: Sequence[Trial] = ()

    def __repr__(self) -> str:
        title = f"{self.step.name} at {'×'.join(map(str, self.shape))}: {describe(self.setting)}"
        return f"{title}\n{self.explanation}"


def tune(
    step: Step,
    m: int,
    n: int,
    k: int,
    *,
    space: Round | Sequence[Round] | None = None,
    again: bool = False,
) -> Tuning:
    """Verify and time settings of `step` on this GPU, and remember the fastest.

    Args:
        space: values to try, such as `{"geometry.stages": [3, 4]}`, in every combination. A list
            of those is searched in rounds, each from the best so far. The default is the step's
            own space, or else the neighbours of its stage counts and of its schedule's sizes.
        again: search the default space even if a winner is remembered.

    With no GPU that runs it, a step that has untuned settings returns those, and says so.
    """
    if not isinstance(step, Step):
        raise TypeError(f"tune takes a step, such as ladder.load(16), and not {step!r}")
    if 0 in (shape := checked_shape((m, n, k))):
        raise ValueError("an empty product cannot be timed. Use sizes above 0")
    if step.edited_ptx:
        raise ValueError(f"{step.name} runs edited PTX, which no setting would change")
    if step.dtype != torch.float16:
        raise ValueError(f"tune the FP16 form of {step.name}. Its winner serves BF16 too")
    own = step.space if isinstance(step, TunedStep) else [neighbours(step)]
    rounds = own if space is None else [space] if isinstance(space, Mapping) else list(space)
    for choices in rounds:
        check_round(step, choices)

    gpu = current_gpu()
    if isinstance(step, TunedStep) and not step.runs_on(gpu):
        setting = step.published(shape)
        why = (
            f"No GPU here runs it, so nothing was timed: this is the nearest {step.origin} setting."
        ) + " Your space was not searched." * (space is not None)
        return Tuning(step.with_setting(setting), shape, setting, step.origin, why)
    step.target_on(gpu)
    assert gpu
    if space is None and not again and (winner := winners.recall(step, shape, gpu)):
        why = f"Remembered: it took {winner.microseconds:.1f} µs on {gpu.name}."
        best = _verified(step, winner.setting)
        return Tuning(best, shape, winner.setting, "remembered", why, winner.microseconds)
    with gpu_turn(gpu):
        try:
            memory.check_fits([step_arm(step)] * (_FINALISTS + 1), shape, STANDARD, gpu)
            return _Search(step, shape, gpu, rounds, trusted=space is None).run()
        except memory.DoesNotFitError as error:
            cause = str(error)
        except torch.OutOfMemoryError:
            cause = f"{gpu.name} ran out of memory"
    raise memory.DoesNotFitError(
        f"{step.name} cannot be tuned at {'×'.join(map(str, shape))}: {cause}. Use a smaller "
        "shape, or stop what else is using the GPU"
    )


def _verified(step: Step, setting: Setting) -> Step:
    """A tuned step vouches for its own space and winners. Any other is rehearsed before the GPU."""
    return step.with_setting(setting) if isinstance(step, TunedStep) else configure(step, setting)


class _Search:
    def __init__(
        self, step: Step, shape: Shape, gpu: Gpu, rounds: Sequence[Round], trusted: bool
    ) -> None:
        self._step, self._shape, self._gpu, self._rounds = step, shape, gpu, rounds
        self._trusted = trusted
        self._case = gaussian_case(*shape, device=gpu.device)
        self._trials: dict[frozenset[tuple[str, int]], Trial] = {}
        # Every setting names the same knobs, so that none is tried twice under two descriptions.
        varied = {knob: knobs(step)[knob] for choices in rounds for knob in choices}
        published = step.published(shape) if isinstance(step, TunedStep) else {}
        self._start: Setting = {**varied, **published}

    def run(self) -> Tuning:
        step = self._step
        # If the step fails as it stands, that is an error and not a dropped setting.
        self._trials[frozenset(self._start.items())] = self._measure(self._start)
        if earlier := winners.recall(step, self._shape, self._gpu):
            # It competes too, or a narrow search would replace it with something slower.
            self._try({**self._start, **earlier.setting})
        for number, choices in enumerate(self._rounds, 1):
            field = candidates(step, choices, self._ranking()[0], self._gpu.shared_bytes)
            title = f"Tuning {step.name}, round {number} of {len(self._rounds)}"
            for candidate in progress_bar(field, desc=title, unit="setting"):
                self._try(candidate.setting, candidate.dropped)

        # The least of many noisy times is too low, so the best few meet again, taking turns.
        finalists = [self._start, *(s for s in self._ranking()[:_FINALISTS] if s != self._start)]
        rivals = [step.timed_rival] if isinstance(step, TunedStep) and step.rival else []
        times = self._time(finalists, final=True, rivals=rivals)
        beside = ""
        for rival in rivals:
            winners.remember(rival, self._shape, self._gpu, winners.Winner({}, time := times.pop()))
            beside = f" {rival.name} took {time:.1f} µs, and `gemm` runs the faster."
        microseconds = min(times)
        best = finalists[times.index(microseconds)]
        kept = winners.remember(step, self._shape, self._gpu, winners.Winner(best, microseconds))
        replay.kept.clear()  # So that `gemm` takes up the winner.

        trials = list(self._trials.values())
        timed = len(self._ranking())
        why = (
            f"Measured on {self._gpu.name}: {microseconds:.1f} µs, against {times[0]:.1f} untuned. "
            f"Of {len(trials)} settings, {timed} were verified and timed, and the rest dropped. "
            f"The winner is {'' if kept else 'not '}remembered.{beside}"
        )
        return Tuning(
            self._configure(best), self._shape, best, "measured", why, microseconds, trials
        )

    def _configure(self, setting: Setting) -> Step:
        return (_verified if self._trusted else configure)(self._step, setting)

    def _ranking(self) -> list[Setting]:
        timed = [trial for trial in self._trials.values() if trial.microseconds is not None]
        return [trial.setting for trial in sorted(timed, key=lambda t: t.microseconds or 0.0)]

    def _try(self, setting: Setting, dropped: str = "") -> None:
        if (key := frozenset(setting.items())) in self._trials:
            return
        try:
            self._trials[key] = Trial(setting, None, dropped) if dropped else self._measure(setting)
        except (BuildError, ValueError) as error:
            self._trials[key] = Trial(setting, None, f"it cannot be built or launched: {error}")
        except (VerificationError, KernelFault) as error:
            self._trials[key] = Trial(setting, None, f"it is wrong: {error}")
        except torch.OutOfMemoryError:
            self._trials[key] = Trial(setting, None, "it ran out of memory")

    def _measure(self, setting: Setting) -> Trial:
        step = self._configure(setting)
        spilled = spills(step, step.target_on(self._gpu))
        if spilled and setting != self._start:
            return Trial(setting, None, f"it spills {spilled} bytes of registers")
        step.verify(on="gpu")
        return Trial(setting, self._time([setting])[0])

    def _time(
        self, settings: list[Setting], final: bool = False, rivals: Sequence[Step] = ()
    ) -> list[float]:
        """Each one's median. The very launches that are timed are checked first."""
        steps = [*map(self._configure, settings), *rivals]
        # With none of the L2 set aside, since `gemm` sets none aside.
        arms = [
            replace(step_arm(step), name=str(i), while_timed=nullcontext)
            for i, step in enumerate(steps)
        ]
        timings = time_arms(arms, self._case, STANDARD if final else QUICK, self._gpu.l2_bytes)
        return [statistics.median(timings.microseconds[arm.name]) for arm in arms]
