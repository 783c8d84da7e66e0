"""A tile's stores spread out under the next tile's MMAs, and delay none of them."""

import functools

import pytest

from ladder.step32 import STEP, timing
from ladder.step32.drain import PacedDrain

GROUPS = timing.K // 768


def holds(step):
    """The drain watches the timer before at least six of its eight bands."""
    return step.ptx.count("nanosleep") >= 6 and "%globaltimer" in step.ptx


@functools.cache
def trace(pause_ns):
    return timing.trace(STEP.but(drain=PacedDrain(pause_ns)))


def test_six_pauses_stretch_every_drain_but_the_last():
    hurried, paced = timing.drains(trace(0)), timing.drains(trace(50))
    for tile in (0, 1):
        assert paced[tile] - hurried[tile] >= 6 * 50 * GROUPS
    assert paced[2] == pytest.approx(hurried[2], abs=50)


def test_the_published_pause_delays_no_mma():
    assert timing.gaps(trace(50)) == pytest.approx(timing.gaps(trace(0)), abs=100)


def test_a_drain_that_outlasts_the_next_tile_delays_the_one_after():
    second, third = timing.gaps(trace(300))
    assert second == pytest.approx(timing.gaps(trace(0))[0], abs=100)
    assert third > second + 1000
