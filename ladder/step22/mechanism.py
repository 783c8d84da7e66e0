"""What every later step must keep of this one."""

import re

from ladder.step import Step
from ladder.testing import main_loop_opcodes


def holds(step: Step) -> bool:
    """A stays packed, and meets the widest MMA in registers."""
    return any(
        re.match(r"HGMMA\.64x256x16\S* R\d+, R\d+,", each) for each in main_loop_opcodes(step)
    )
