"""The next tile starts as soon as the shared columns are drained, and no sooner."""

import pytest

from common.emulator import KernelFault
from ladder.step00.accumulators import BAND
from ladder.step03 import STEP
from ladder.step03.accumulators import TwoAccumulators

GEOMETRY, ACCUMULATORS = STEP.roles.geometry, STEP.roles.accumulators


def holds(step):
    """The next tile may start while most of this one is still to be drained."""
    bands = step.roles.geometry.tile_n // BAND
    return step.roles.accumulators.bands_before_release(step.roles.geometry) < bands / 2


def test_the_map_of_tmem():
    assert [ACCUMULATORS.column(GEOMETRY, parity) for parity in (0, 1)] == [0, 220]
    assert (ACCUMULATORS.overlap(GEOMETRY), ACCUMULATORS.scale_column(GEOMETRY)) == (36, 476)
    assert [ACCUMULATORS.band(GEOMETRY, turn, 0) for turn in range(8)] == [7, 6, 5, 4, 3, 2, 1, 0]
    assert [ACCUMULATORS.band(GEOMETRY, turn, 1) for turn in range(8)] == [0, 1, 2, 3, 4, 5, 6, 7]


def share_of_the_drain_left_when_the_next_tile_starts(step):
    trace = [s for s in step.count(256, 512, 768, sm_count=2, trace=True).trace if s.cta == 0]
    mmas = [s for s in trace if s.unit == "tensor cores" and ".mma" in s.site.opcode]
    drain = [
        s for s in trace if s.unit == "warp 0" and mmas[7].end < s.end and s.start < mmas[15].end
    ]
    start, end = mmas[7].end, max(s.end for s in drain)
    return (end - mmas[8].start) / (end - start)


def test_the_next_tile_starts_before_the_drain_ends():
    assert share_of_the_drain_left_when_the_next_tile_starts(STEP) > 0.5


class OneBandSooner(TwoAccumulators):
    def bands_before_release(self, geometry):
        return 1


def test_releasing_one_band_sooner_is_a_race():
    with pytest.raises(KernelFault, match=r"race.*column 22[0-3] of CTA \d's TMEM"):
        STEP.but(accumulators=OneBandSooner()).count(256, 512, 768, sm_count=2, races=True)
