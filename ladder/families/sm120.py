"""The SM120 ladder: the RTX PRO 6000, the RTX 50 series and the DGX Spark."""

from __future__ import annotations

from common.runtime import targets
from common.runtime.gpu import Gpu, current_gpu
from common.runtime.targets import Target
from common.sizes import Shape
from ladder.families.family import Family
from ladder.step import Step

_SM_COUNTS = {targets.SM120: (188, 170), targets.SM121: (48,)}
"""The RTX PRO 6000, the RTX 5090 and the DGX Spark. The untuned setting depends on the count."""


def _best_step(shape: Shape, gpu: Gpu) -> Step:
    from ladder import step16, step18, step19
    from ladder.thin.settings import choose

    large, time = step16.best_step(shape, gpu), step16.STEP.best_time(shape, gpu)
    return choose(shape, gpu, step18.STEP, step19.STEP, large, time)


def _candidates(target: Target) -> list[Step]:
    from ladder import step16, step18, step19
    from ladder.step16.settings import every_estimate
    from ladder.thin.settings import every_tile

    gpu = current_gpu()
    counts = [*_SM_COUNTS[target], *([gpu.sm_count] if gpu and gpu.target == target else [])]
    settings = (setting for count in counts for setting in every_estimate(count))
    large = dict.fromkeys(map(step16.STEP.with_setting, settings))
    return [*large, *every_tile(step18.STEP, step19.STEP)]


SM120 = Family(
    "SM120",
    (targets.SM120, targets.SM121),
    _best_step,
    _candidates,
    thin_shapes=((32, 5120, 5120), (16, 8192, 8192), (16, 2048, 14336), (128, 8192, 8192)),
    suited_shapes={
        "step11": (32768, 32768, 32768),
        **dict.fromkeys(("step12", "step13", "step15"), (2048, 2048, 2048)),
        "step16": (16384, 16384, 16384),
        "step18": (32, 5120, 5120),
        "step19": (16, 2048, 14336),
    },
)
