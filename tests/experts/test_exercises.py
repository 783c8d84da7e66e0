"""Each exercise of notebooks/experts can be solved, and a near miss is no solution."""

import runpy

import pytest

from common.paths import ROOT
from ladder.experts import exercise

CHECKS = {
    1: (exercise.check_bound, lambda assignments, experts, rows: assignments // rows + experts),
    2: (exercise.check_order, lambda n: [row for i in range(n) for row in (i, n + i)]),
    3: (exercise.check_cut, lambda rows: [256] * (rows // 256) + [-(-(rows % 256) // 32) * 32]),
}


@pytest.mark.parametrize("number", CHECKS)
def test_the_solution_passes_and_a_near_miss_does_not(number):
    check, miss = CHECKS[number]
    verdict = check(
        runpy.run_path(str(ROOT / f"notebooks/solutions/experts/{number}.py"))["solution"]
    )
    assert verdict, verdict
    assert not (verdict := check(miss)) and "Error" not in verdict.explanation
