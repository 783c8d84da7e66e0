"""The exercise of notebook 13: one helper warp for both loads and stores."""

from common.emulator import KernelFault
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step10.roles import Helper
from ladder.step12.waits import gaps_between_tiles
from ladder.step13 import STEP

_TILES = 3
_SHAPE = (128, 128 * _TILES, 640)


@checker
def check(helper: Helper) -> str:
    step = STEP.but(helpers=(helper,))
    try:
        merged = run(step, *_SHAPE, sm_count=1, trace=True)
    except KernelFault as fault:
        if fault.kind == "deadlock" and "barrier 1" in str(fault):
            raise NotYetError(
                "A deadlock: the MMA warps wait at barrier 1 for a free buffer, and your helper "
                "never gets as far as giving them one."
            ) from None
        raise
    apart = STEP.count(*_SHAPE, sm_count=1, trace=True)
    one, two = (sum(gaps_between_tiles(each.trace, _TILES)) for each in (merged, apart))
    found = (
        f"The result is right. Between tiles the tensor cores idle for {one:,.0f} modelled cycles "
        f"with one helper, and for {two:,.0f} with two."
    )
    return with_speed(found, STEP, step)
