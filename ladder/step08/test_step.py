"""MMAs of both sizes end K with the least padding."""

import pytest

from ladder.step08 import STEP

GEOMETRY, PLAN = STEP.roles.geometry, STEP.roles.k_extent


def least_extent(k):
    """By search. A K=64 MMA must start on an atom of scales, and a K=96 on half of one."""
    ends = {0}
    for start in range(0, k, 32):
        if start in ends:
            ends |= {start + 96, start + 64} if start % 64 == 0 else {start + 96}
    return min(end for end in ends if end >= k)


def test_k_8192_is_84_long_mmas_and_2_short_ones():
    before, after = (step.count(256, 256, 8192) for step in (STEP.parent, STEP))
    assert (after["mma_instructions"], after["mma_k"]) == (84 + 2, 84 * 96 + 2 * 64) == (86, 8192)
    assert before["tma_loads"] - after["tma_loads"] == 4  # The stage of codes past K's end.


def test_no_legal_sequence_pads_less_and_none_has_fewer_mmas():
    for k in range(16, 2400, 16):
        extent = PLAN(GEOMETRY, k)
        tail_k = PLAN.tail_k(GEOMETRY, extent)
        assert extent == least_extent(k)
        assert (extent - tail_k) // 96 + len(PLAN.tail(GEOMETRY, tail_k)) == -(-k // 96)


@pytest.mark.parametrize("k", [224, 800], ids=["scales of two stages", "and codes of two"])
def test_a_last_mma_that_reaches_into_the_next_stage(k):
    assert STEP.count(8, 520, k, sm_count=2, races=True, strict=True)["mma_k"] == 3 * k


@pytest.mark.full
@pytest.mark.parametrize("remainder", range(0, 768, 16))
def test_every_remainder_with_three_tiles_a_cluster(remainder):
    k = 768 + remainder
    counters = STEP.count(8, 520, k, sm_count=2, races=True, strict=True, seed=remainder)
    assert counters["mma_k"] == 3 * least_extent(k)
