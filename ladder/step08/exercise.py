"""The exercise of notebook 08: a tail that is exact and still slower."""

from ladder.exercise import NotYetError, checker
from ladder.step07.plan import WholeMmas
from ladder.step08 import STEP

_SHAPE = (256, 256, 768 + 512)


@checker
def check(plan: WholeMmas) -> str:
    step = STEP.but(k_extent=plan)
    step.count(256, 768, 208, sm_count=2, races=True, strict=True)
    counters, folded = step.count(*_SHAPE, races=True), STEP.count(*_SHAPE)
    found = (counters["mma_instructions"], counters["mma_k"])
    if found != (8 + 8, _SHAPE[2]):
        raise NotYetError(
            "The result is right. At K=1280 a group and eight short MMAs would be 16 MMAs over "
            "K=1280, and this plan makes {} over K={}.".format(*found)
        )
    extra = counters["tensor_core_cycles"] - folded["tensor_core_cycles"]
    return f"It pads nothing, and yet it takes {extra} more cycles a tile than the folded tail."
