"""The GB300 ladder, which has builds for the B200 too."""

from __future__ import annotations

from common.runtime.gpu import Gpu
from common.runtime.targets import SM100, SM103, Target
from common.sizes import Shape
from ladder import catalog
from ladder.families.family import Family
from ladder.step import Step

_BEST = "step09"


def _best_step(shape: Shape, gpu: Gpu) -> Step:
    """Steps 30 to 33 gain too little for the estimate to see, so they must win a tuning run."""
    from ladder import step33, step34, step35
    from ladder.thin.settings import choose

    large, time = step33.STEP.or_rival(shape, gpu), step33.STEP.best_time(shape, gpu)
    return choose(shape, gpu, step34.STEP, step35.STEP, large, time)


def _candidates(target: Target) -> list[Step]:
    from ladder import step34, step35
    from ladder.thin.settings import every_tile

    return [catalog.load(_BEST), *every_tile(step34.STEP, step35.STEP)]


GB300 = Family(
    "GB300",
    (SM103, SM100),
    best_step=_best_step,
    candidates=_candidates,
    thin_shapes=((16, 8192, 8192), (128, 7168, 16384), (128, 4096, 7168), (128, 7168, 2048)),
    suited_shapes={"step34": (16, 8192, 8192), "step35": (128, 4096, 7168)},
)
