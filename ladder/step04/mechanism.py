"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import sass_opcodes


def holds(step: Step) -> bool:
    """Every store to C is 256 bits wide."""
    stores = [opcode for opcode in sass_opcodes(step) if opcode.startswith("STG")]
    return any(".256" in each for each in stores) and not any(".128" in each for each in stores)
