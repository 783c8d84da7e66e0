"""Half as many stores, and each fills the sectors that it touches."""

from ladder.step04 import STEP
from ladder.testing import count_sass, sass_opcodes


def holds(step):
    """Every store to C is 256 bits wide."""
    stores = [opcode for opcode in sass_opcodes(step) if opcode.startswith("STG")]
    return any(".256" in each for each in stores) and not any(".128" in each for each in stores)


def test_half_the_instructions_and_half_the_sectors():
    before, after = (step.count(256, 256, 16) for step in (STEP.parent, STEP))
    assert before["global_store_instructions"] == 2 * after["global_store_instructions"] == 256
    assert before["global_store_sectors"] == 2 * after["global_store_sectors"]
    assert after["global_store_sectors"] * 32 == 256 * 256 * 2


def test_every_store_in_the_sass_has_256_bits():
    assert count_sass(STEP, "STG.E.ENL2.256") == count_sass(STEP, "STG") == 16
    assert count_sass(STEP.parent, "STG.E.128") == 32
