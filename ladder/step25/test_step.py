"""step25 expands the caller's A and leaves the weights packed, at any width of tile."""

from dataclasses import replace

import pytest

from ladder.step25 import STEP
from ladder.testing import count_sass, launches


def holds(step):
    """The weights are the kernel's A, so a few rows of activations set the MMA's width."""
    *_, gemm = launches(step, (16, 8192, 8192))
    return len(gemm.args["a"].tensor) == 8192


def test_it_is_a_that_is_written_out():
    m, n, k = 32, 256, 128
    counters_sector = 1
    assert STEP.count(m, n, k)["global_store_sectors"] == m * k * 2 // 32 + counters_sector


def test_the_transposition_has_no_bank_conflicts():
    assert count_sass(STEP, "STSM.16.MT88.4") == 16
    by_site = STEP.count(256, 256, 16).by_site
    assert any("stmatrix" in site.opcode for site in by_site["shared_wavefronts"])
    conflicts = by_site["excess_shared_wavefronts"].items()
    assert sum(n for site, n in conflicts if "stmatrix" in site.opcode) == 0


def test_a_width_that_the_boxes_do_not_fill_is_refused():
    pytest.importorskip("cutlass")
    with pytest.raises(ValueError, match="multiple of 32"):
        STEP.but(geometry=replace(STEP.roles.geometry, tile_n=144)).build()
