"""The exercise of notebook 08: a tail that is exact and still slower."""

from common.sizes import round_up
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step07.plan import WholeMmas
from ladder.step08 import STEP

_SHAPE = (256, 256, 768 + 512)


@checker
def check(plan: WholeMmas) -> str:
    step = STEP.but(k_extent=plan)
    for k in (208, 784):
        walked = run(step, 256, 512, k, sm_count=2)["mma_k"] // 2
        if walked != round_up(k, 64):
            raise NotYetError(
                f"The result is right, but at K={k} the MMAs cover {walked}. Rounding up to 64 "
                f"would make that {round_up(k, 64)}."
            )
    counters, folded = run(step, *_SHAPE), STEP.count(*_SHAPE)
    made = (counters["mma_instructions"], counters["mma_k"])
    if made != (8 + 8, _SHAPE[2]):
        raise NotYetError(
            "The result is right. At K=1280 a group and eight short MMAs would be 16 MMAs over "
            "K=1280, and this plan makes {} over K={}.".format(*made)
        )
    extra = counters["tensor_core_cycles"] - folded["tensor_core_cycles"]
    found = f"It pads nothing, and yet it takes {extra} more cycles a tile than the folded tail."
    return with_speed(found, STEP, step, (8192, 8192, 1280))
