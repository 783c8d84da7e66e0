"""Steps 10 to 16, 18 and 19 with their one SM120 instruction in software, for Hopper to run."""

import pytest
import torch

import ladder
from common.nvfp4.cases import exact_case
from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90
from common.runtime.toolchain import BuildError
from ladder.step10.on_hopper import on_hopper
from ladder.step16.settings import PUBLISHED
from ladder.testing import RAGGED_SHAPES, result_problems

STEPS = {f"step{number}": on_hopper(ladder.load(number)) for number in (*range(10, 16), 18, 19)} | {
    f"step16 at {side}": on_hopper(ladder.load(16).with_setting(setting))
    for side, setting in PUBLISHED.items()
}
each_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)


def test_the_software_mma_is_bit_equal_for_every_code_under_every_scale():
    case = exact_case(127, 127, 16)
    for operand in (case.a, case.b):
        operand.scales.view(torch.uint8)[:, 0] = torch.arange(127)
        operand.tensor_scale = 2.0**-6
    software, hardware = STEPS["step10"](case.a, case.b), ladder.load(10)(case.a, case.b)
    assert torch.equal(software, hardware) and software.count_nonzero() > 10_000


def test_no_step_offers_it_as_a_target_so_it_is_never_benchmarked():
    assert all(SM90 not in ladder.load(number).targets for number in range(10, 20))


@pytest.mark.full
@each_step
def test_right_in_the_emulator(step):
    assert result_problems(step, 100, 130, 144, on="emulator", strict=True) == []


@each_step
def test_right_on_a_hopper_gpu(step):
    if not step.runs_on(gpu := current_gpu()):
        pytest.skip(f"needs a GPU: {SM90.gpus}")
    try:
        step.build()
    except BuildError as error:
        if "not in the build cache" not in str(error):
            raise
        pytest.skip(f"no compiler here. Warm the cache with `pytest --full {__file__}`")
    for shape in (*RAGGED_SHAPES, (300, 520, 528)):
        assert result_problems(step, *shape, on="gpu") == []
    for shape in ((4096, 4096, 4096), (5000, 3001, 2064), (29, 1000, 7184)):
        assert result_problems(step, *shape, on="gpu", sm_count=gpu.sm_count) == []
