"""The GB300 ladder's builds for a B200, which has no K=96."""

import pytest

import ladder
from common.runtime.targets import SM100
from common.sizes import round_up
from ladder.testing import RAGGED_SHAPES

STEPS = [step for step in ladder.steps()[:10] if SM100 in step.targets]
each_build = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)


def test_all_but_the_steps_about_k96_build_for_it():
    assert [int(step.name[-2:]) for step in STEPS] == [0, 1, 3, 4, 5, 6, 9]
    with pytest.raises(ValueError, match="builds for sm_103a, and not for sm_100a"):
        ladder.load(2).variant(SM100)


@each_build
def test_it_issues_only_k64(step):
    b200 = step.variant(SM100)
    assert step.build(target=SM100).ptx == b200.ptx
    assert ".target sm_100a" in b200.ptx
    counters = b200.count(256, 256, 768)
    assert (counters["mma_instructions"], counters["mma_k"]) == (12, 768)


@pytest.mark.full
@each_build
@pytest.mark.parametrize("seed", range(3))
def test_right_and_clean_in_strict_mode(step, seed):
    b200 = step.variant(SM100)
    assert "B200" in b200.verify(on="emulator", strict=True, seed=seed).where
    b200.verify(*RAGGED_SHAPES[seed], on="emulator", strict=True)


@pytest.mark.full
@pytest.mark.parametrize("k", range(784, 784 + 768, 64))
def test_step09_skips_the_dead_tail_there_too(k):
    counters = ladder.load(9).variant(SM100).count(8, 520, k, sm_count=2, races=True, strict=True)
    assert counters["mma_k"] == 3 * round_up(k, 64)


@pytest.mark.full
def test_the_summit_runs_there_too_in_k64():
    counters = (
        ladder.load(33).variant(SM100).count(300, 1000, 848, sm_count=16, races=True, strict=True)
    )
    assert (counters["mma_instructions"], counters["mma_k"]) == (8 * 14, 8 * 896)
