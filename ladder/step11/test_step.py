"""step11 makes a wave nearly square, which matters once the operands outgrow the L2."""

import itertools

import pytest

from common.runtime.operands import count_tiles
from ladder import step10
from ladder.step11 import STEP, traffic
from ladder.step11.schedule import Strips
from ladder.step11.traffic import first_wave_panels

SMS, L2_BYTES = 188, 128 << 20


def holds(step):
    """At 32k, a wave of 188 tiles reads fewer than half as many panels."""
    tiles = count_tiles(32768, 32768, step.roles.geometry)
    return sum(first_wave_panels(step.roles.schedule, *tiles, 188)) < 188 / 2


def simulated(step, side):
    return traffic.simulate(step.roles.schedule, step.roles.geometry, (side,) * 3, SMS, L2_BYTES)


def test_width_16_reads_28_panels_a_wave_at_32k_and_no_width_reads_fewer():
    panels = {w: sum(traffic.first_wave_panels(Strips(w), 256, 256, SMS)) for w in range(1, 257)}
    assert panels[STEP.roles.schedule.width] == min(panels.values()) == 28
    assert [panels[width] for width in (1, 8, 32, 64)] == [189, 32, 38, 67]


@pytest.mark.parametrize("side", [2048, 4096, 8192])
def test_operands_that_fit_the_l2_are_read_once_in_either_order(side):
    once = 2 * side * side * 9 / 16
    # At 8k, C displaces some of them.
    assert once <= simulated(STEP, side).dram <= simulated(step10.STEP, side).dram < 1.5 * once


@pytest.mark.parametrize("side", [16384, 32768])
def test_larger_operands_thrash_the_l2_in_rows_but_not_in_strips(side):
    rows, strips = simulated(step10.STEP, side), simulated(STEP, side)
    assert rows.hit_rate < 0.9 < strips.hit_rate
    assert rows.dram > 2 * strips.dram


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (3, 5), (2, 16), (5, 17), (4, 47), (9, 1)])
@pytest.mark.parametrize("width", [1, 3, 16])
def test_strips_visit_every_tile_once_and_may_be_asked_past_the_end(rows, columns, width):
    places = [Strips(width).place(turn, rows, columns) for turn in range(rows * columns + SMS)]
    assert sorted(places[: rows * columns]) == [*itertools.product(range(rows), range(columns))]


def test_right_with_a_whole_strip_and_a_narrow_one():
    assert STEP.count(130, 17 * 128 - 3, 16, sm_count=5)["tma_stores"] == 2 * 17 * 4
