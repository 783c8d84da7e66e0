"""What every later step must keep of this one."""

from common.limits import sass
from ladder.step import Step


def holds(step: Step) -> bool:
    """No tile waits for all of its stores."""
    code = (each for loop in sass.loops(step.build()) for each in loop.instructions)
    return not any(each.name == "DEPBAR" and each.operands.endswith("0x0") for each in code)
