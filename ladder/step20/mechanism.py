"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import main_loop_opcodes


def holds(step: Step) -> bool:
    """The main loop never waits for its newest wgmmas."""
    waits = [each for each in main_loop_opcodes(step) if each.startswith("WARPGROUP.DEPBAR")]
    return bool(waits) and not any(each.endswith("0x0") for each in waits)
