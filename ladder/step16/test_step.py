"""step16 runs a setting for each shape: the published one, until this GPU has found its own."""

import pytest

import ladder
from common.runtime.gpu import Gpu, current_gpu
from ladder.step16 import STEP, best_step
from ladder.step16.settings import PUBLISHED, SPACE
from ladder.testing import build_problems, result_problems
from ladder.tuning.space import candidates, knobs
from ladder.tuning.tuned_step import TunedStep

PRO_6000 = Gpu(0, "RTX PRO 6000", (12, 0), 188, 128 << 20)
RTX_5090 = Gpu(0, "RTX 5090", (12, 0), 170, 96 << 20)
SPARK = Gpu(0, "GB10", (12, 1), 48, 24 << 20)


def holds(step):
    """The setting depends on the shape."""
    if not isinstance(step, TunedStep):
        return False
    return step.for_shape((4096,) * 3).roles != step.for_shape((32768,) * 3).roles


@pytest.mark.parametrize("side", PUBLISHED)
def test_each_published_setting_is_chosen_builds_and_is_right(side):
    step = STEP.for_shape((side, side, side))
    assert knobs(step).items() >= PUBLISHED[side].items()
    assert build_problems(step) == []
    # setmaxnreg would wait for ever for registers that the launch did not bring.
    geometry = step.roles.geometry
    assert 3 * geometry.mma_registers + geometry.helper_registers <= 4 * step.build().registers
    assert step.count(200, 130, 144, sm_count=1, races=True, strict=True)["tma_stores"] >= 16


@pytest.mark.full
@pytest.mark.parametrize("side", PUBLISHED)
def test_each_published_setting_verifies_with_every_ring_wrapped(side):
    assert result_problems(STEP.with_setting(PUBLISHED[side]), on="emulator", strict=True) == []


@pytest.mark.full
@pytest.mark.parametrize("choices", SPACE, ids=lambda choices: " ".join(choices))
def test_every_value_in_the_space_is_right(choices):
    for candidate in candidates(STEP, choices):
        if candidate.step:
            assert candidate.step.build().spill_bytes == 0
            candidate.step.count(100, 380, 272, sm_count=1, races=True, strict=True)


def test_its_own_kernel_is_the_one_that_small_shapes_run():
    assert STEP.for_shape((300, 520, 528)).roles == STEP.roles


def test_the_search_covers_every_tile_and_drops_what_does_not_fit():
    field = candidates(STEP, SPACE[0])
    assert {c.setting["geometry.tile_m"] for c in field if c.step} == {128, 192, 256}
    reasons = [c.dropped for c in field if not c.step]
    assert any("shared memory" in why for why in reasons) and any("bands" in why for why in reasons)


def test_with_no_gpu_it_uses_the_published_setting_and_says_so():
    if STEP.runs_on(current_gpu()):
        pytest.skip("this GPU would really tune")
    tuning = ladder.tune(STEP, 8192, 8192, 8192)
    assert (tuning.source, tuning.setting, tuning.microseconds) == (
        "published",
        PUBLISHED[8192],
        None,
    )
    assert "published setting" in repr(tuning) and "nothing was timed" in repr(tuning)


@pytest.mark.parametrize(
    ("gpu", "shape", "tile_m", "width"),
    [
        (PRO_6000, (2048, 2048, 2048), 192, 64),
        (PRO_6000, (8192, 8192, 8192), 192, 8),
        (PRO_6000, (16, 8192, 8192), 128, 16),
        (RTX_5090, (2048, 2048, 2048), 128, 16),
        (SPARK, (16384, 16384, 16384), 192, 8),
        (SPARK, (0, 0, 16), 192, 8),
    ],
)
def test_the_untuned_choice_follows_the_gpus_sms(gpu, shape, tile_m, width, tmp_path, monkeypatch):
    monkeypatch.setenv("LADDER_CACHE", str(tmp_path))
    step = best_step(shape, gpu)
    assert (step.roles.geometry.tile_m, step.roles.schedule.width) == (tile_m, width)
    assert step is best_step(shape, gpu) and not step.edited
