"""Every role stops at the last MMA that holds real values."""

import pytest

from common.sizes import round_up
from ladder.step07 import STEP
from ladder.testing import tcgen05_main_loop


def holds(step):
    """No MMA lies wholly past the end of K."""
    one, two = (step.count(16, 16, k)["mma_instructions"] for k in (96, 192))
    return two == 2 * one


def test_k_8192_is_padded_to_8256_and_not_8448():
    before, after = (step.count(256, 256, 8192) for step in (STEP.parent, STEP))
    assert (before["mma_k"], after["mma_k"]) == (8448, 8256)
    assert before["tmem_copies"] - after["tmem_copies"] == 9
    assert before["tma_loads"] - after["tma_loads"] == 4  # One stage of scales, in both CTAs.


def test_the_loop_over_whole_groups_is_no_longer():
    assert tcgen05_main_loop(STEP.sass).total() <= tcgen05_main_loop(STEP.parent.sass).total() + 4


@pytest.mark.full
@pytest.mark.parametrize("remainder", range(0, 768, 16))
def test_every_remainder_with_three_tiles_a_cluster(remainder):
    k = 768 + remainder
    counters = STEP.count(8, 520, k, sm_count=2, races=True, strict=True, seed=remainder)
    assert counters["mma_k"] == 3 * round_up(k, 96)
