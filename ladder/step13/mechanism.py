"""What every later step must keep of this one."""

from common.limits import sass
from ladder.step import Step


def holds(step: Step) -> bool:
    """The warps that multiply send nothing to C."""
    multiplying = (loop for loop in sass.loops(step.build()) if loop.mmas)
    return not any(each.name == "UTMASTG" for loop in multiplying for each in loop.instructions)
