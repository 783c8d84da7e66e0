"""The exercise of notebook 12: one barrier for each box."""

from common.device import thread
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step10.store import Store
from ladder.step12 import STEP
from ladder.step12.waits import DRAIN, times_passed

_TILES, _BOXES, _WARPS = 3, 4, 8
_SPELLINGS = ("bar.sync", "bar.cta.sync", "barrier.sync", "barrier.cta.sync")


@checker
def check(store: Store) -> str:
    step = STEP.but(store=store)
    counters = run(step, 128, 128 * _TILES, 128, sm_count=1)
    passed = sum(times_passed(counters, step.ptx, name) for name in _SPELLINGS)
    # Every warp of the CTA also meets once at the start, which is not the store's doing.
    barriers = (passed - STEP.kernels["gemm"].threads // thread.WARP) // _WARPS
    if barriers > _TILES * _BOXES + 1:
        raise NotYetError(
            f"The result is right, but a warp meets {barriers} barriers for {_TILES * _BOXES} "
            "boxes. One a box is enough, and one more at the very end."
        )
    if times_passed(counters, step.ptx, DRAIN) > _TILES:
        raise NotYetError(
            "The result is right, but warp 0 waits for all earlier stores at every box. With three "
            "buffers, it may leave more pending."
        )
    found = f"Right and free of races, with {barriers} barriers for {_TILES * _BOXES} boxes."
    return with_speed(found, STEP, step)
