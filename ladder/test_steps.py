"""What every step must do. A new stepNN folder is picked up here; its own test shows its idea."""

import pytest
import torch

import ladder
from common.nvfp4.cases import exact_case
from common.runtime.gpu import current_gpu
from ladder.testing import RAGGED_SHAPES, build_problems, exact_problems, result_problems

WALKS_K = ("geometry", "k_extent", "multiply", "load_operands", "load_stage", "operands", "grid")

# The scope keeps a step's tests together, so that the emulator decodes its PTX once.
pytestmark = pytest.mark.parametrize(
    "step", ladder.steps(), ids=lambda step: step.name, scope="module"
)


def test_builds_with_no_spills_or_remarks(step):
    gpu = current_gpu()
    target = step.target_on(gpu) if step.runs_on(gpu) else step.targets[0]
    assert build_problems(step, [target]) == []


@pytest.mark.full
def test_builds_with_no_spills_or_remarks_for_every_gpu(step):
    assert build_problems(step) == []


def test_right_and_clean_in_strict_mode_with_three_tiles_a_cluster(step):
    verified = step.verify(on="emulator", strict=True)
    m, n, _ = verified.shape
    geometry = step.roles.geometry
    tiles = -(-m // geometry.tile_m) * -(-n // geometry.tile_n)
    assert tiles >= 3 * verified.sm_count / geometry.cluster


@pytest.mark.parametrize("shape", RAGGED_SHAPES, ids=str)
def test_right_on_ragged_shapes(step, shape):
    assert result_problems(step, *shape) == []


def test_gpu_agrees_with_the_emulator_bit_for_bit(step):
    if not step.runs_on(current_gpu()):
        pytest.skip(f"needs a GPU: {step.targets[0].gpus}")
    case = exact_case(300, 520, 784)
    on_gpu = step(case.a.to("cuda"), case.b.to("cuda")).cpu()
    emulated = step(case.a, case.b, races=False)
    assert torch.equal(on_gpu.view(torch.int16), emulated.view(torch.int16))


@pytest.mark.parametrize("shape", [(4096, 4096, 4096), (5000, 3001, 2064)], ids=str)
def test_right_on_the_whole_gpu(step, shape):
    if not step.runs_on(current_gpu()):
        pytest.skip(f"needs a GPU: {step.targets[0].gpus}")
    assert result_problems(step, *shape, on="gpu", sm_count=current_gpu().sm_count) == []


@pytest.mark.full
@pytest.mark.parametrize("seed", [1, 2])
def test_clean_in_strict_mode_under_other_schedules(step, seed):
    assert exact_problems(step, *step.roles.default_shape, seed=seed) == []


@pytest.mark.full
def test_right_and_clean_for_every_tail_of_k(step):
    """A step that walks K with its parent's code needs only a sample."""
    walks_alike = step.parent and all(
        vars(step.roles).get(role) == vars(step.parent.roles).get(role) for role in WALKS_K
    )
    longest = max(384, getattr(step.roles.geometry, "group_k", 0) + 48)
    tails = range(16, longest + 16, 16)[:: 7 if walks_alike else 1]
    assert [problem for k in tails for problem in exact_problems(step, 40, 24, k, seed=k)] == []
