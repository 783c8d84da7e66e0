"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import main_loop_opcodes


def holds(step: Step) -> bool:
    """In the main loop no MMA warp waits for another."""
    return not any(each.startswith("BAR") for each in main_loop_opcodes(step))
