"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import main_loop_opcodes


def holds(step: Step) -> bool:
    """A thread reads only the words of A that it decodes, and not all 16 bytes."""
    return not any(each.startswith("LDS.128") for each in main_loop_opcodes(step))
