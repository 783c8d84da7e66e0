"""The exercise of notebook 07: find why a loader deadlocks."""

from ladder.exercise import checker
from ladder.step00.roles import Loader
from ladder.step07 import STEP


@checker
def check(load_operands: Loader) -> str:
    step = STEP.but(load_operands=load_operands)
    step.count(256, 256, 512, races=True)
    # A stage too many shows only in the next tile.
    for k in (96, 512, 1040):
        step.count(256, 768, k, sm_count=2, races=True, strict=True)
    return "The loader and the MMA warp agree on the number of stages, over several tiles too."
