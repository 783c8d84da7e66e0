"""The first loads and the release both come sooner, and each shape has its own settings."""

import pytest

from ladder.exercise import executed
from ladder.step33 import STEP, order, settings
from ladder.step33.order import before_the_cluster_barrier, before_the_release
from ladder.testing import launches
from ladder.tuning.space import candidates


def holds(step):
    """Operands are prefetched during set-up, and nothing is stored before the release."""
    return before_the_cluster_barrier(step)["UTMAPF"] > 0 and not before_the_release(step)["STG"]


def test_prefetches_are_all_that_tma_does_before_the_cluster_barrier():
    before, after = map(order.before_the_cluster_barrier, (STEP.parent, STEP))
    assert (before["UTMAPF"], before["UTMALDG"], after["UTMALDG"]) == (0, 0, 0)
    assert after["UTMAPF"] >= 4


@pytest.mark.parametrize(("prefetch_k", "k", "boxes"), [(768, 1536, 14), (768, 16, 4), (0, 16, 0)])
def test_each_cta_prefetches_its_first_group_and_nothing_past_k(prefetch_k, k, boxes):
    counters = STEP.with_setting({"skeleton.prefetch_k": prefetch_k}).count(16, 16, k)
    assert sum(executed(counters, "cp.async.bulk.prefetch").values()) == 2 * boxes


def test_the_release_follows_two_reads_and_no_store():
    before, after = map(order.before_the_release, (STEP.parent, STEP))
    assert (before["LDTM"], before["STG"]) == (2, 2)
    assert (after["LDTM"], after["STG"]) == (2, 0)


@pytest.mark.parametrize(("side", "ctas"), [(4096, 8), (8192, 16), (16384, 16), (32768, 16)])
def test_each_cube_gets_its_published_cluster(side, ctas):
    (gemm,) = launches(STEP.for_shape((side,) * 3), (side,) * 3)
    assert gemm.preferred_cluster == ctas
    assert gemm.args["pause_ns"] == {4096: 50, 8192: 50, 16384: 55, 32768: 0}[side]


def test_the_whole_space_is_one_build_but_for_a_cluster_that_is_too_large():
    found = [each for choices in settings.SPACE for each in candidates(STEP, choices)]
    dropped = [each.setting for each in found if not each.step]
    assert dropped == [{"schedule.rows": 4, "schedule.columns": 4}]
    assert {each.step.ptx for each in found if each.step} == {STEP.ptx}


@pytest.mark.full
@pytest.mark.parametrize(("seed", "side"), list(enumerate((4096, 8192, 16384, 32768))))
def test_each_published_setting_is_clean_in_a_mix_on_a_ragged_shape(seed, side):
    step = STEP.for_shape((side,) * 3)
    rows, columns = step.roles.schedule.rows, step.roles.schedule.columns
    options = {"sm_count": 4 * rows * columns, "seed": seed, "races": True, "strict": True}
    counters = step.count(256 * rows + 1, 256 * columns + 1, 80, **options)
    assert counters["mma_instructions"] == 4 * rows * columns
