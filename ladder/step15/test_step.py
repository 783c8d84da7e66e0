"""step15's taller tile turns two waves into one at 2k, on a GPU with enough SMs."""

import math

import pytest

from common.runtime.operands import count_tiles
from ladder import step14
from ladder.step10 import sass
from ladder.step15 import STEP
from ladder.step15.waves import count_waves, rows_an_sm, useful_share

SHORT, TALL = step14.STEP.roles.geometry, STEP.roles.geometry


def holds(step):
    """At 2k, the tiles fit in one wave of 188 SMs."""
    return count_waves(2048, 2048, step.roles.geometry, 188) == 1


def test_256_tiles_in_two_waves_become_176_in_one():
    assert [math.prod(count_tiles(2048, 2048, tile)) for tile in (SHORT, TALL)] == [256, 176]
    assert [count_waves(2048, 2048, tile, 188) for tile in (SHORT, TALL)] == [2, 1]
    assert useful_share(2048, 2048, TALL, 188) == pytest.approx(256 / 188 / 1.5)


def test_that_reverses_on_an_rtx_5090():
    assert [rows_an_sm(2048, 2048, tile, 188) for tile in (SHORT, TALL)] == [256, 192]
    assert [rows_an_sm(2048, 2048, tile, 170) for tile in (SHORT, TALL)] == [256, 384]


def test_twelve_warps_run_the_same_loop_in_160_registers():
    assert (TALL.threads, TALL.mma_registers, TALL.helper_registers) == (512, 160, 32)
    before, after = sass.main_loop(step14.STEP.sass), sass.main_loop(STEP.sass)
    assert all(sass.total(after, op) == sass.total(before, op) > 0 for op in ("OMMA", "LDS"))


def test_a_sixth_fewer_bytes_are_loaded_and_no_load_conflicts():
    before, after = (step.count(384, 128, 128) for step in (step14.STEP, STEP))
    assert after["tma_load_bytes"] * 6 == before["tma_load_bytes"] * 5
    assert after["excess_shared_wavefronts"] == 0
