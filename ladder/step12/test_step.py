"""step12 waits for a store only when it needs its buffer, and never between two tiles."""

import pytest

from common.limits import sass
from ladder import step11
from ladder.step12 import STEP
from ladder.step12.waits import DRAIN, WAIT_FOR_STORES, gaps_between_tiles, on_opcode, times_passed

STEPS, TILES = (step11.STEP, STEP), 4


def holds(step):
    """No tile waits for all of its stores."""
    code = (each for loop in sass.loops(step.build()) for each in loop.instructions)
    return not any(each.name == "DEPBAR" and each.operands.endswith("0x0") for each in code)


@pytest.fixture(scope="module")
def runs():
    shape = (128, 128 * TILES, 384)
    return [step.count(*shape, sm_count=1, trace=True) for step in STEPS]


def test_the_stores_are_drained_once_and_not_once_a_tile(runs):
    drains = [times_passed(run, step.ptx, DRAIN) for run, step in zip(runs, STEPS, strict=True)]
    assert drains == [TILES, 1]


def test_less_time_goes_on_waiting_for_stores(runs):
    before, after = (on_opcode(run, "barrier_wait_cycles", WAIT_FOR_STORES) for run in runs)
    assert after < 0.7 * before


def test_the_next_tile_starts_sooner(runs):
    before, after = (sum(gaps_between_tiles(run.trace, TILES)) for run in runs)
    assert 0 < after < 0.8 * before
