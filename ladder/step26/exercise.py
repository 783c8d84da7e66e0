"""The exercise of notebook 26: keep your own sums in registers."""

from collections.abc import Callable

from ladder.exercise import NotYetError, checker, executed, run, with_speed
from ladder.step import Step
from ladder.step26 import STEP


def _reads(step: Step) -> int:
    return sum(executed(run(step, 16, 128, 256, sm_count=2), "ld.shared::cluster").values())


@checker
def check(store: Callable[..., None]) -> str:
    step = STEP.but(store=store)
    for sm_count in (1, 4):  # No split, and a split in three.
        run(step, 16, 100, 384, sm_count=sm_count)
    if (reads := _reads(step)) > (before := _reads(STEP)) // 2:
        raise NotYetError(
            f"The result is right, but a pair of CTAs still makes {reads} reads of partial sums. "
            f"Half of the step's {before} are of sums that the reader had in its registers."
        )
    found = f"Right with and without a split, and a pair makes {reads} reads in place of {before}."
    return with_speed(found, STEP, step, (128, 8192, 8192))
