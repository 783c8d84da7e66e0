"""A step that picks its setting by the shape of each product."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from common.limits import rates
from common.runtime.gpu import Gpu
from common.sizes import Shape
from ladder.step import Step
from ladder.tuning import winners
from ladder.tuning.space import Round, Setting, configure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TunedStep(Step):
    """It runs the winner that `ladder.tune` remembers, or else the published setting.

    Its own roles, PTX and SASS are one setting's. `but` gives a plain step, which keeps to those.
    """

    space: Sequence[Round]
    """The rounds that `ladder.tune` searches. The project's tests have verified their values."""
    published: Callable[[Shape], Setting]
    rival: Step | None = None
    """The step that `gemm` keeps to, until a tuning run finds this one faster."""
    origin: str = "published"
    """Where the untuned settings come from: an article, or "default" for a rule of our own."""
    _configured: dict[Any, Step] = field(default_factory=dict, init=False)

    @staticmethod
    def of(
        step: Step,
        space: Sequence[Round],
        published: Callable[[Shape], Setting],
        rival: Step | None = None,
        origin: str = "published",
    ) -> TunedStep:
        fields = {f.name: getattr(step, f.name) for f in dataclasses.fields(Step) if f.init}
        return TunedStep(**fields, space=space, published=published, rival=rival, origin=origin)

    def with_setting(self, setting: Setting) -> Step:
        """A plain step, for a setting from `space` or a verified winner. It needs no rehearsal."""
        if (key := frozenset(setting.items())) not in self._configured:
            step = configure(self, setting)
            self._configured[key] = step.trusted_like(self)
        return self._configured[key]

    def for_shape(self, shape: Shape, gpu: Gpu | str | None = None) -> Step:
        gpu = rates.as_gpu(gpu) if gpu else None
        winner = winners.recall(self, shape, gpu) if gpu and self.runs_on(gpu) else None
        return self.with_setting(winner.setting if winner else self.published(shape))

    def or_rival(self, shape: Shape, gpu: Gpu) -> Step:
        """Whichever was faster when this step was tuned for the shape, and the rival until then."""
        assert self.rival
        ours, theirs = (winners.recall(step, shape, gpu) for step in (self, self.timed_rival))
        if ours and theirs and ours.microseconds < theirs.microseconds:
            return self.with_setting(ours.setting)
        return self.rival

    def best_time(self, shape: Shape, gpu: Gpu) -> float | None:
        """In µs, of this step's winner or of its rival, if it has been tuned for the shape."""
        steps = [self, self.timed_rival] if self.rival else [self]
        found = (winners.recall(step, shape, gpu) for step in steps)
        return min((winner.microseconds for winner in found if winner), default=None)

    @functools.cached_property
    def timed_rival(self) -> Step:
        """Under a name of its own, so that its time does not replace the rival's own winner."""
        assert self.rival
        return dataclasses.replace(self.rival, name=f"{self.rival.name} beside {self.name}")
