"""step27 gives each warp stages of its own, and keeps every decoded value in registers."""

from dataclasses import replace

import pytest

from ladder.step27 import STEP
from ladder.testing import count_sass, launches, result_problems

GIVES_UP = {"step20": "Each warp multiplies by itself, with mma.sync and no wgmma."}


def holds(step):
    """The launch overlaps the one before it, and prefetches its weights meanwhile."""
    *_, gemm = launches(step, (16, 8192, 8192))
    return gemm.dependent and count_sass(step, "UTMAPF") > 0


def test_right_and_clean_in_strict_mode_on_the_rings_third_lap():
    geometry = STEP.roles.geometry
    k = (2 * geometry.stages + 1) * geometry.stage_k + 16
    assert result_problems(STEP, 9, 40, k, on="emulator", strict=True) == []


def test_the_mmas_cover_16_rows_and_not_128():
    assert count_sass(STEP, "HGMMA") == 0
    assert STEP.count(16, 64, 1024)["mma_macs"] == 16 * 64 * 1024


def test_a_word_of_weights_costs_under_28_instructions():
    shorter, longer = (STEP.count(16, 64, k)["instructions"] for k in (1024, 2048))
    words_a_lane = 64 * 1024 // 8 // 32
    assert (longer - shorter) / words_a_lane < 28


def test_nothing_is_read_or_written_before_the_last_launch_has_ended():
    before = STEP.ptx.partition("griddepcontrol.wait")[0]
    assert "cp.async.bulk.prefetch" in before
    assert not any(op in before for op in ("ld.global", "st.global", "cp.async.bulk.tensor"))


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [({"stages": 12}, "multiple of 8"), ({"tile_n": 64}, "do not fit"), ({"tile_n": 24}, "atoms")],
)
def test_a_geometry_that_cannot_work_is_refused(sizes, cause):
    with pytest.raises(ValueError, match=cause):
        replace(STEP.roles.geometry, **sizes)
