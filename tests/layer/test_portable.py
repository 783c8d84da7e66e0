"""The portable kernel, and its builds for GPUs that have no ladder."""

import statistics

import pytest
import torch

import ladder
from common.limits import model
from common.nvfp4.cases import exact_case
from common.runtime import cache
from common.runtime import gpu as runtime
from common.runtime.targets import ARCHITECTURES, SM80, SM86, SM110
from ladder.benchmark.layer import MEASUREMENTS
from ladder.layer import checks, choice, portable_tilings, quantizer
from ladder.layer.exercise import every_code_and_scale
from ladder.layer.portable import kernel_of
from ladder.layer.portable_tilings import best_tiling, candidates, tiling
from ladder.layer.reference import reference
from ladder.running import execution


def test_limits_count_the_copies_and_the_ctas_that_share_an_sm():
    found = tiling(16, 2, 8).limits(16, 8192, 8192, "H100")
    weights, x = 8192 * 8192 * 9 // 16, 8192 // 32 * 16 * 8192 * 2
    assert found.work.loaded_bytes == pytest.approx(weights + x, rel=0.02)
    assert found.binding == model.DRAM and "rough" in repr(found)


@pytest.mark.full
def test_the_estimate_has_the_error_that_it_states():
    def upper_quartile(name, choose):
        record, errors = MEASUREMENTS[name].shipped(), []
        (arm,) = record.arms("step")
        for shape in record.shapes:
            if chosen := choose(shape):
                estimate = chosen.limits(*shape, "H100").microseconds
                errors.append(abs(estimate / record.result(arm, shape).median - 1))
        return statistics.quantiles(errors, n=4)[-1]

    def with_whole_tiles(shape):
        chosen = choice.best_tiling(shape, 132)
        shares = chosen.is_persistent and chosen.sharing(shape, 132).shared_tiles
        return None if shares or choice.is_for_portable(shape, 132) else chosen

    assert upper_quartile("real", with_whole_tiles) == pytest.approx(model.LAYER_ERROR, abs=0.03)
    assert upper_quartile("portable", lambda shape: best_tiling(shape, 132)) < model.LAYER_ERROR


@pytest.mark.parametrize(
    ("chosen", "target", "dtype", "shape"),
    [
        (tiling(8, 3, 8), None, torch.bfloat16, (11, 70, 1616)),  # A tile spans two panels.
        (tiling(8, 3, 8), None, torch.bfloat16, (1, 1, 16)),  # Seven teams have nothing to do.
        (tiling(16, 2, 2, team_warps=2), SM80, torch.float16, (17, 129, 432)),
        (tiling(8, 1, 1, stages=1), SM110, torch.bfloat16, (3, 17, 160)),
        (portable_tilings.gemv(2), SM80, torch.bfloat16, (2, 20, 272)),
    ],
)
def test_bit_equal_on_ragged_shapes_in_strict_mode(chosen, target, dtype, shape):
    found = chosen.variant(target, dtype).verify(*shape, on="emulator", strict=True)
    assert "bit-equal" in str(found)


@pytest.mark.parametrize("dtype", checks.DTYPES)
def test_every_code_under_every_scale_is_decoded_exactly(dtype, device):
    weight = every_code_and_scale().to(device)
    y = ladder.linear(torch.eye(32, dtype=dtype, device=device), weight, portable=True)
    assert torch.equal(y.float(), weight.dequantize().T)


def test_what_is_no_number_stays_in_its_token(device):
    x = torch.ones(3, 48, dtype=torch.bfloat16, device=device)
    x[1, 0] = torch.nan  # It lies where the first token's last panel would go on.
    y = ladder.linear(x, exact_case(0, 20, 48, device=device).b, portable=True)
    assert y.isfinite().sum(dim=1).tolist() == [20, 0, 20]


@pytest.mark.parametrize("target", [SM80, SM110], ids=lambda target: target.name)
def test_it_is_the_default_on_a_gpu_that_is_no_hopper(target, monkeypatch):
    gpu = runtime.Gpu(0, "A GPU", target.capability, 2, 9)
    monkeypatch.setattr(checks, "gpu_for", lambda *arguments: gpu)
    plans, run = [], execution.run
    monkeypatch.setattr(execution, "run", lambda plan, *rest: plans.append(plan) or run(plan))
    x, weight = torch.arange(96).view(3, 32).bfloat16(), exact_case(0, 20, 32).b
    assert torch.equal(ladder.linear(x, weight), reference(x, weight).bfloat16())
    ((launch,),) = (plan.launches for plan in plans)
    assert (plans[0].target, launch.kernel.name) == (target, "portable")
    assert launch.dependent == (target == SM110)


@pytest.mark.parametrize("target", [SM86, SM110], ids=lambda target: target.name)
def test_a_gpu_gets_only_tilings_that_fit_its_shared_memory(target):
    chosen = best_tiling((16, 5120, 17408), 128, target.gpus)
    assert (chosen.targets, chosen.roles.geometry.teams) == ((target,), 8 if target == SM86 else 16)
    sizes = [kernel_of(each.roles).shared_bytes for each in candidates(target)]
    assert max(sizes) <= target.shared_bytes


def test_more_tokens_get_wider_tiles():
    widths = [best_tiling((m, 8192, 8192), 128).roles.geometry.tokens for m in (1, 16, 4096)]
    assert widths == [8, 16, 64]


@pytest.mark.full
@pytest.mark.parametrize("target", ARCHITECTURES, ids=lambda target: target.name)
def test_every_target_assembles_with_no_spills(target):
    kernels = [
        kernel_of(each.variant(dtype=dtype).roles)
        for each in candidates(target)
        for dtype in checks.DTYPES
    ]
    plan, _ = quantizer.plan(torch.empty(1, 16, dtype=torch.bfloat16), None, target)
    kernels += [launch.kernel for launch in plan.launches]
    assert not any(cache.build(kernel, target).spill_bytes for kernel in kernels)


@pytest.mark.parametrize("dtype", checks.DTYPES)
def test_every_choice_on_the_gpu(dtype, monkeypatch):
    if not (gpu := runtime.current_gpu()) or not gpu.architecture:
        pytest.skip("needs a GPU: sm_80 or later")
    monkeypatch.setenv("LADDER_REHEARSE", "0")
    for each in candidates(gpu.architecture):
        m = 2 * each.roles.geometry.tokens + 3
        assert "emulated" not in each.variant(dtype=dtype).verify(m, 650, 3344).where
