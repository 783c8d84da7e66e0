"""Wider clusters read less from the L2, and each tile is computed once under any mix of them."""

from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ladder.step30 import STEP, placement
from ladder.step30.patches import Patches
from ladder.testing import count_sass, launches, result_problems

PATCHES = [(1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4)]
ALONE = 512 * (128 + 12)
"""What a pair on its own reads for one stage of codes and one of scales."""


GIVES_UP = {
    "step09": "The pairs of a team may land apart, so they cannot claim one side's route together."
}


def holds(step):
    """At 8192³ the launch asks for clusters of 16 CTAs."""
    (gemm,) = launches(step, (8192, 8192, 8192))
    return gemm.preferred_cluster == 16


def with_patch(rows, columns):
    return STEP.but(schedule=Patches(rows, columns))


@pytest.mark.parametrize(("rows", "columns"), [(2, 1), (4, 2), (2, 4)])
def test_a_cluster_reads_each_panel_once_and_fallback_pairs_read_their_own(rows, columns):
    def bytes_a_tile(placement):
        counters = with_patch(rows, columns).count(
            256 * rows, 256 * columns, 16, placement=placement
        )
        return counters["tma_load_bytes"] / (rows * columns)

    assert bytes_a_tile("preferred") == ALONE * (1 / rows + 1 / columns) / 2
    assert bytes_a_tile("fallback") == ALONE == STEP.parent.count(256, 256, 16)["tma_load_bytes"]


def test_the_fallback_wins_back_most_of_the_sms_that_wide_clusters_leave_idle():
    sizes = (2, 4, 8, 16)
    assert [placement.idle_without_fallback(ctas) for ctas in sizes] == [0, 8, 24, 24]
    assert [placement.idle_with_fallback(ctas) for ctas in sizes] == [0, 0, 0, 8]
    (gemm,) = launches(STEP, (8192, 8192, 8192))
    assert (gemm.ctas, gemm.preferred_cluster, STEP.kernels["gemm"].cluster) == (152 - 8, 16, 2)


def test_each_tile_is_computed_once_when_one_team_is_a_cluster_and_another_is_not():
    counters = with_patch(2, 1).count(500, 1000, 16, sm_count=8, races=True, strict=True)
    assert counters["mma_instructions"] == 8  # One a tile, so none was computed twice.
    assert counters["tma_load_bytes"] == 4 * ALONE + 4 * ALONE * 3 / 4


@pytest.mark.full
@pytest.mark.parametrize(("seed", "patch"), list(enumerate(PATCHES)), ids=str)
def test_clean_in_a_mix_with_patches_that_hang_over_both_edges(seed, patch):
    rows, columns = patch
    shape = (256 * rows + 1, 256 * columns + 1, 80)
    options = {"sm_count": 4 * rows * columns, "seed": seed, "races": True, "strict": True}
    assert with_patch(*patch).count(*shape, **options)["mma_instructions"] == 4 * rows * columns


@pytest.mark.full
def test_sixteen_ctas_go_round_both_rings_together():
    options = {"placement": "preferred", "races": True, "strict": True}
    assert STEP.count(800, 260, 1792, **options)["mma_k"] == 8 * 1792


@pytest.mark.parametrize(
    ("m", "n", "ctas"), [(1, 1, None), (300, 1, 4), (1, 300, 4), (700, 700, 8)]
)
def test_a_small_c_gets_a_smaller_cluster(m, n, ctas):
    assert launches(STEP, (m, n, 16))[0].preferred_cluster == ctas


@pytest.mark.full
def test_right_with_no_wide_cluster_at_all():
    assert result_problems(STEP, 300, 520, 96, placement="fallback", strict=True) == []


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 80), st.sampled_from(PATCHES))
def test_the_routes_hold_each_tile_once(rows, columns, pairs, patch):
    routes = Patches(*patch).routes(rows, columns, pairs)
    assert len(routes) <= pairs
    assert sorted(chain(*routes)) == [(y, x) for y in range(rows) for x in range(columns)]


@pytest.mark.parametrize("patch", [(3, 1), (0, 2), (4, 4), (8, 1)], ids=str)
def test_a_patch_that_no_cluster_holds_is_refused(patch):
    with pytest.raises(ValueError, match="no cluster holds"):
        Patches(*patch)


def test_every_size_of_patch_is_the_same_build_and_it_fences_nothing():
    assert with_patch(1, 4).ptx == STEP.ptx
    assert count_sass(STEP, "MEMBAR") == 0
