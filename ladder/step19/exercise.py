"""The exercise of notebook 19: find the race in a cluster's adding up."""

from collections.abc import Callable

from ladder.exercise import checker, run, with_speed
from ladder.step19 import STEP
from ladder.tuning.space import configure


@checker
def check(store: Callable[..., None]) -> str:
    step = STEP.but(store=store)
    for split in (3, 1):
        run(configure(step, {"grid.split": split}), 29, 100, 384)
    return with_speed("Right and clean, with and without a split.", STEP, step, (32, 2048, 14336))
