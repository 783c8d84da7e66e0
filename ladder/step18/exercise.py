"""The exercise of notebook 18: the shallowest ring that keeps the memory busy."""

from collections.abc import Callable

from common.nvfp4.elements import NVFP4_BYTES
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step18 import STEP
from ladder.tuning.space import configure

_STAGE_BYTES = int(STEP.roles.geometry.tile_m * STEP.roles.geometry.stage_k * NVFP4_BYTES)
_GPUS = {"An RTX 5090": 1.51e12, "A DGX Spark": 0.232e12}
_ROUND_TRIP = 1e-6


@checker
def check(stages: Callable[[int, float, float], int]) -> str:
    for gpu, rate in _GPUS.items():
        for ctas in (40, 32, 44, 48):
            count, needed = stages(ctas, rate, _ROUND_TRIP), rate * _ROUND_TRIP
            if type(count) is not int:
                raise NotYetError(f"Return a whole number of stages, and not {count!r}.")
            flying = ctas * (count - 1) * _STAGE_BYTES
            found = (
                f"{gpu} needs {needed / 1e3:,.0f} KB in flight, and {ctas} CTAs with {count} "
                f"stages have {flying / 1e3:,.0f} KB."
            )
            if flying < needed:
                raise NotYetError(f"{found} Remember the stage that is being multiplied.")
            if flying - ctas * _STAGE_BYTES >= needed:
                raise NotYetError(f"{found} Fewer stages would do.")
    count = stages(40, _GPUS["An RTX 5090"], _ROUND_TRIP)
    step = configure(STEP, {"geometry.stages": count})
    run(step, 29, 100, 1296)
    found = f"Every ring is just deep enough, and the kernel is right with your {count} stages."
    return with_speed(found, STEP, step, (32, 5120, 5120))
