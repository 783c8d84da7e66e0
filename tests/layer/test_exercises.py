"""Each exercise of notebooks/layer can be solved. The notebooks show that its starter fails."""

import runpy

import pytest

from common.paths import ROOT
from ladder.layer import exercise

CHECKS = {
    1: exercise.check_decoder,
    2: lambda tiling: exercise.check_tiling(tiling, (129, 4096, 4096)),
    3: exercise.check_conversion,
    4: exercise.check_rounding,
    5: exercise.check_no_wait,
}


@pytest.mark.full
@pytest.mark.parametrize("number", CHECKS)
def test_the_solution_passes(number):
    solution = runpy.run_path(str(ROOT / f"notebooks/solutions/layer/{number}.py"))["solution"]
    verdict = CHECKS[number](solution)
    assert verdict, verdict


def test_not_rounding_at_all_is_no_solution():
    assert not exercise.check_rounding(lambda x: x)
