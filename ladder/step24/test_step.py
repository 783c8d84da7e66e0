"""step24 expands only the first wave's panels beforehand, and still decodes each value once."""

import re

import pytest
import torch

import ladder
from common.nvfp4.cases import exact_case
from common.runtime.operands import Problem
from ladder.step24 import STEP
from ladder.testing import launches

SHAPE = (16, 600, 64)  # Three panels, and the last is ragged.


def holds(step):
    """At 8192³, the pass before the GEMM expands less than half of B."""
    first, *_ = launches(step, (8192, 8192, 8192))
    return first.kernel.name == "expand" and first.args["first_words"] * 8 < 8192 * 8192 / 2


def test_the_pass_covers_only_the_first_wave():
    geometry = STEP.roles.geometry
    assert STEP.roles.operands.first_wave_rows(8192, 8192, geometry, 132) == 5 * 256
    assert STEP.roles.operands.first_wave_rows(2048, 2048, geometry, 132) == 2048
    assert STEP.roles.operands.band == STEP.roles.schedule.height

    case = exact_case(*SHAPE)
    problem = Problem(case.a, case.b, torch.empty(16, 608, dtype=torch.float16), sm_count=2)
    assert STEP.roles.plan(problem)[0].args["first_words"] == 256 * 64 // 8


def test_each_value_is_still_written_once():
    _, n, k = SHAPE
    counters_sector = 1
    assert STEP.count(*SHAPE, sm_count=2)["global_store_sectors"] == n * k // 16 + counters_sector


def test_a_loader_that_does_not_wait_reads_rows_that_are_not_there():
    hasty, edits = re.subn(r"@short bra RETRY;", "", STEP.ptx)
    assert edits == 1
    with pytest.raises(ladder.VerificationError):
        STEP.with_ptx(hasty).count(*SHAPE, sm_count=2)
