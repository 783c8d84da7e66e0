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
    from ladder import step16

    return step16.best_step(shape, gpu)


def _candidates(target: Target) -> list[Step]:
    from ladder import step16
    from ladder.step16.settings import every_estimate

    gpu = current_gpu()
    counts = [*_SM_COUNTS[target], *([gpu.sm_count] if gpu and gpu.target == target else [])]
    settings = (setting for count in counts for setting in every_estimate(count))
    return list(dict.fromkeys(map(step16.STEP.with_setting, settings)))


SM120 = Family(
    "SM120",
    (targets.SM120, targets.SM121),
    _best_step,
    _candidates,
    suited_shapes={
        "step11": (32768, 32768, 32768),
        **dict.fromkeys(("step12", "step13", "step15"), (2048, 2048, 2048)),
        "step16": (16384, 16384, 16384),
    },
)
