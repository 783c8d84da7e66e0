"""In step17 the hardware deals the tiles, and each is computed once however it does."""

import pytest

from ladder import KernelFault
from ladder.step17 import STEP
from ladder.testing import count_sass

SHAPE, TILES, BOXES = (380, 500, 16), 8, 4


def holds(step):
    """A CTA takes over the tiles of CTAs that have not started."""
    return "clusterlaunchcontrol.try_cancel" in step.ptx


def tiles_by_cta(seed):
    """`count` checks every output, so a tile done twice would show in the number of stores."""
    counters = STEP.count(*SHAPE, sm_count=2, races=True, strict=True, trace=True, seed=seed)
    assert counters["tma_stores"] == TILES * BOXES
    asked = [span.cta for span in counters.trace if span.unit == "launch control"]
    return {cta: asked.count(cta) for cta in asked}


def test_a_cta_is_launched_for_every_tile_but_only_the_first_wave_starts():
    assert count_sass(STEP, "UGETNEXTWORKID") > 0
    shares = tiles_by_cta(seed=0)
    assert shares.keys() == {0, 1} and sum(shares.values()) == TILES


def test_each_tile_is_computed_once_when_requests_are_shuffled_and_refused():
    outcomes = [tiles_by_cta(seed) for seed in (1, 2, 3)]
    assert all(sum(shares.values()) == TILES for shares in outcomes)
    assert any(len(shares) > 2 for shares in outcomes)  # A refused CTA left, and another started.


@pytest.mark.full
@pytest.mark.parametrize("seed", range(4, 20))
def test_each_tile_is_computed_once_under_many_more_orders(seed):
    assert sum(tiles_by_cta(seed).values()) == TILES


def test_asking_again_after_a_refusal_is_a_fault():
    stubborn = STEP.with_ptx(STEP.ptx.replace("selp.b32 flag, 1, 0,", "selp.b32 flag, 1, 1,"))
    with pytest.raises(KernelFault, match="asks again"):
        stubborn.count(16, 16, 16)
