"""A band of A is read again and again, with a hint that reaches the SASS."""

import re
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.emulator.numerics import U64
from common.emulator.observer import Observer
from ladder import step09
from ladder.step31 import STEP, traffic
from ladder.step31.sweep import Sweep

PRIORITIES = ["evict_first", "evict_normal", "evict_last"]


def holds(step):
    """A's codes and its scales are loaded with a policy, and one policy is evict_last."""
    return step.ptx.count(".L2::cache_hint") == 2 and "L2::evict_last" in step.ptx


class Policies(Observer):
    def __init__(self):
        self.seen = []

    def probe(self, op):
        if ".2d." not in op.site.opcode or "cache_hint" not in op.site.opcode:
            return None
        read = op.lane_value(op.operands(5)[-1], U64)
        return lambda warp, lanes: warp.cta.rank or self.seen.append(read(warp, lanes.first))


def priorities_of_a(step, columns):
    """To the emulator all policies are alike, so each is given a number here."""
    ptx = re.sub(
        r"createpolicy\S+L2::(\w+)\.b64 (\S+);",
        lambda found: f"mov.b64 {found[2]}, {PRIORITIES.index(found[1])};",
        step.ptx,
    )
    step.with_ptx(ptx).count(16, 256 * columns, 16, sm_count=2, observer=(policies := Policies()))
    return [PRIORITIES[number] for number in policies.seen]


def hinted_loads(step):
    return len(re.findall(r"UTMALDG.*desc\[", step.sass))


def test_both_loads_of_a_carry_a_policy_in_the_sass():
    assert (hinted_loads(STEP.parent), hinted_loads(STEP)) == (0, 2)


@pytest.mark.parametrize(
    ("schedule", "priorities"),
    [
        (Sweep(), ["evict_last"] * 3),
        (Sweep(last_columns=1), ["evict_last", "evict_last", "evict_first"]),
        (Sweep(keep_a=0, last_columns=1), ["evict_normal"] * 3),
    ],
)
def test_the_priority_that_each_column_of_tiles_gives_to_a(schedule, priorities):
    assert priorities_of_a(STEP.but(schedule=schedule), columns=3) == priorities


def test_a_band_is_finished_before_the_next_and_the_last_may_be_lower():
    (route,) = Sweep(1, 1, band_rows=2).routes(3, 2, 1)
    assert route == [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (2, 1)]


def test_the_kernel_follows_bands_whose_last_is_lower():
    step = STEP.but(schedule=Sweep(1, 2, band_rows=2))
    assert step.count(520, 260, 16, sm_count=4, races=True)["mma_instructions"] == 3 * 2


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 80), st.integers(0, 50))
def test_the_routes_hold_each_tile_once(rows, columns, pairs, band):
    routes = Sweep(band_rows=band).routes(rows, columns, pairs)
    assert sorted(chain(*routes)) == [(y, x) for y in range(rows) for x in range(columns)]


def test_at_16384_the_sweep_wins_back_what_step30_lost_against_step09():
    steps = (step09.STEP, STEP.parent, STEP)
    owned, columns, swept = (traffic.dram_bytes(step.roles.schedule, 16384) for step in steps)
    assert swept < columns / 5
    assert swept == pytest.approx(owned, rel=0.1)
    assert swept == pytest.approx(traffic.with_band_kept(16, 16384), rel=0.02)


@pytest.mark.full
def test_at_32768_a_band_that_fits_reads_less_than_step09():
    owned = traffic.dram_bytes(step09.STEP.roles.schedule, 32768)
    assert traffic.dram_bytes(Sweep(band_rows=8), 32768) < 0.9 * owned
