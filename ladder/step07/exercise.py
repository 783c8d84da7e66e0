"""The exercise of notebook 07: find why a loader deadlocks."""

from ladder.exercise import checker, run
from ladder.step00.roles import Loader
from ladder.step07 import STEP

_EDGES = (192, 208, 480, 496, 768, 784)
"""Each K at which the MMAs first reach into another stage, and the K before it."""


@checker
def check(load_operands: Loader) -> str:
    step = STEP.but(load_operands=load_operands)
    run(step, 256, 256, 512)
    # A stage too many shows only in the next tile.
    for k in _EDGES:
        run(step, 256, 512, k, sm_count=2)
    run(step, 512, 512, 1040, sm_count=2)
    return (
        f"The loader and the MMA warp agree on the number of stages at {len(_EDGES) + 2} values of "
        "K, on both sides of each stage's edge, and from one tile to the next."
    )
