"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import count_sass


def holds(step: Step) -> bool:
    """C bypasses the L1, and is the first to leave the L2."""
    return count_sass(step, "STG.E.NA.EFL2") > 0
