"""Once ptxas sees that one lane runs a role, it stops looping over the lanes."""

from ladder.step01 import STEP
from ladder.testing import count_sass, main_loop_opcodes, sass_opcodes, tcgen05_main_loop

BEFORE = STEP.parent


def holds(step):
    """The main loop elects no lane."""
    return not any(each.startswith("ELECT") for each in main_loop_opcodes(step))


def test_the_lane_comes_from_laneid():
    assert "%laneid" in STEP.ptx
    assert "%laneid" not in BEFORE.ptx


def test_no_election_is_left_in_the_main_loop():
    assert tcgen05_main_loop(BEFORE.sass, mmas=2)["ELECT"] >= 10
    assert tcgen05_main_loop(STEP.sass, mmas=2)["ELECT"] == 0
    assert sass_opcodes(STEP).total() < sass_opcodes(BEFORE).total() - 50


def test_some_moves_to_uniform_registers_go_and_most_remain():
    assert count_sass(BEFORE, "R2UR") / 2 < count_sass(STEP, "R2UR") < count_sass(BEFORE, "R2UR")
