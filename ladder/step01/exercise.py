"""The exercise of notebook 01: find a third way to choose one lane."""

from collections.abc import Callable

from common.device import dsl
from ladder import step00
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step01 import STEP
from ladder.testing import tcgen05_main_loop


@checker
def check(one_lane: Callable[[], dsl.Boolean]) -> str:
    step = STEP.but(one_lane=one_lane)
    run(step, 256, 512, 384, sm_count=2)
    if "%laneid" in step.ptx:
        raise NotYetError("The result is right, but the PTX reads %laneid. Do without it.")
    loop = tcgen05_main_loop(step.sass, mmas=2)
    if loop["ELECT"]:
        raise NotYetError(
            f"The result is right, but ptxas does not see a single lane: from the first copy of "
            f"scales to the last MMA there are {loop.total()} instructions, and {loop['ELECT']} of "
            "them are ELECT."
        )
    found = (
        f"The result is right, with {loop.total()} instructions and no ELECT up to the last MMA."
    )
    return with_speed(found, step00.STEP, step)
