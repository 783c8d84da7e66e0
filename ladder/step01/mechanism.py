"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import main_loop_opcodes


def holds(step: Step) -> bool:
    """The main loop elects no lane."""
    return not any(each.startswith("ELECT") for each in main_loop_opcodes(step))
