"""The exercise of notebook 24: claim several rows at a time."""

from collections.abc import Callable

from ladder.exercise import NotYetError, checker, executed, run, with_speed
from ladder.step24 import STEP

_ROWS_LEFT, _WARPS = 87, 6


@checker
def check(produce: Callable[..., None]) -> str:
    step = STEP.but(produce=produce)
    counters = run(step, 16, 256 + _ROWS_LEFT, 32, sm_count=2)
    if not (claims := sum(executed(counters, "atom").values())):
        raise NotYetError(
            "The result is right, but no row is claimed. With rows that are dealt out in advance, "
            "a loader may wait for a CTA that has no SM."
        )
    # Each warp makes one last claim, to learn that nothing is left.
    if claims > (allowed := -(-_ROWS_LEFT // 4) + _WARPS):
        raise NotYetError(
            f"The result is right, but {_ROWS_LEFT} rows took {claims} claims, and four rows to "
            f"a claim need only {allowed}."
        )
    found = f"The result is right, and {_ROWS_LEFT} rows took {claims} claims."
    return with_speed(found, STEP, step, (8192, 8192, 512))
