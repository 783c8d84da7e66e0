"""The exercise of notebook 32: the longest pause that the drain can afford."""

from ladder.exercise import NotYetError, checker
from ladder.step32 import STEP, timing
from ladder.step32.drain import PacedDrain

_NOISE, _CLOSE_NS = 200, 30


def delay(pause_ns: int) -> float:
    """How many more cycles the tensor cores wait before the third tile than before the second."""
    second, third = timing.gaps(timing.trace(STEP.but(drain=PacedDrain(pause_ns))))
    return third - second


@checker
def check(pause_ns: int) -> str:
    if not isinstance(pause_ns, int) or not 0 <= pause_ns <= 10_000:
        raise NotYetError(f"Give a whole number of nanoseconds up to 10,000, and not {pause_ns!r}.")
    if (late := delay(pause_ns)) > _NOISE:
        raise NotYetError(f"With {pause_ns} ns, the third tile starts {late:,.0f} cycles late.")
    if delay(pause_ns + _CLOSE_NS) <= _NOISE:
        raise NotYetError(f"{pause_ns} ns delays nothing, and nor does {pause_ns + _CLOSE_NS}.")
    return f"{pause_ns} ns delays no MMA, and {pause_ns + _CLOSE_NS} would."
