"""MMAs of both sizes end K with the least padding."""

import pytest

from ladder.step07.main_loop import tail_lengths
from ladder.step08 import STEP

GEOMETRY, PLAN = STEP.roles.geometry, STEP.roles.k_extent


def holds(step):
    """A K of 128 is two short MMAs, with nothing wasted."""
    counters = step.count(16, 16, 128)
    return counters["mma_k"] == 64 * counters["mma_instructions"]


def least_extent(k):
    """By search. Long MMAs come first, and a short one must start on an atom of scales."""
    ends = set(range(0, k + 96, 96))
    ends |= {start + short for start in ends if start % 64 == 0 for short in (64, 128)}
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


def test_short_mmas_come_last_in_the_articles_eight_forms():
    tails = [[b - a for a, b, _ in PLAN.tail(GEOMETRY, k)] for k in tail_lengths(GEOMETRY, PLAN)]
    folded = [[96] * long + [64] * short for long in (0, 2, 4, 6) for short in (1, 2)]
    assert [sizes for sizes in tails if 64 in sizes] == folded


@pytest.mark.parametrize("k", [320, 832], ids=["into the next stage", "alone after a group"])
def test_short_mmas_over_three_tiles(k):
    assert STEP.count(8, 520, k, sm_count=2, races=True, strict=True)["mma_k"] == 3 * k


@pytest.mark.full
@pytest.mark.parametrize("remainder", range(0, 768, 16))
def test_every_remainder_with_three_tiles_a_cluster(remainder):
    k = 768 + remainder
    counters = STEP.count(8, 520, k, sm_count=2, races=True, strict=True, seed=remainder)
    assert counters["mma_k"] == 3 * least_extent(k)
