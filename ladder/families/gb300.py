"""The GB300 ladder, which has builds for the B200 too."""

from __future__ import annotations

from common.runtime.gpu import Gpu
from common.runtime.targets import SM100, SM103
from common.sizes import Shape
from ladder import catalog
from ladder.families.family import Family
from ladder.step import Step

_BEST = "step09"


def _best_step(shape: Shape, gpu: Gpu) -> Step:
    """Nobody has timed our later steps on a Blackwell, so they must win a tuning run first."""
    from ladder.step33 import STEP

    return STEP.or_rival(shape, gpu)


GB300 = Family(
    "GB300",
    (SM103, SM100),
    best_step=_best_step,
    candidates=lambda target: [catalog.load(_BEST)],
)
