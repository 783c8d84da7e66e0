"""The layer's kernel, with 16-bit and with FP8 activations."""

from dataclasses import replace

import pytest
import torch

import ladder
from common.device import thread
from common.limits import model
from common.nvfp4.cases import VerificationError, exact_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime import cache
from common.runtime.operands import Problem
from common.runtime.targets import SM90
from ladder.layer import choice, packing, tilings
from ladder.layer.checks import DTYPES
from ladder.layer.decoders import Bf16
from ladder.layer.exercise import every_code_and_scale
from ladder.layer.reference import fp8_error_bound, reference, rounded_activations, rounded_weights
from ladder.layer.tilings import kernel_of
from ladder.running import execution

THIN = tilings.split(16, 1, tilings.HALF_AN_SM)
WIDE = tilings.persistent(256)


@pytest.mark.parametrize("shape", [(1, 16), (64, 64), (70, 272), (0, 32), (3, 0)])
def test_packing_loses_no_bit(shape):
    weight = exact_case(0, *shape).b
    codes, scales = packing.unpack(packing.kept_with(weight))
    assert torch.equal(codes, weight.codes)
    assert torch.equal(scales.view(torch.uint8), weight.scales.view(torch.uint8))


@pytest.mark.parametrize(
    ("tiling", "shape", "dtype"),
    [
        (replace(THIN, split=1), (15, 60, 1808), torch.bfloat16),  # It wraps the ring.
        (replace(THIN, split=3), (13, 70, 1040), torch.float16),  # One stretch lies past K.
        (replace(tilings.split(128), split=2), (100, 136, 272), torch.bfloat16),
        (WIDE, (260, 264, 208), torch.bfloat16),  # Several tiles for each CTA.
        (tilings.persistent(336), (341, 130, 80), torch.bfloat16),  # A box lies wholly past M.
        (tilings.persistent(48, rounds=2), (50, 70, 144), torch.float16),  # A round is 16 + 8.
    ],
    ids=["thin", "thin-split", "split", "wide", "two-mmas", "odd-eights"],
)
def test_bit_equal_on_ragged_shapes_in_strict_mode(tiling, shape, dtype):
    assert "bit-equal" in str(
        tiling.variant(dtype=dtype).verify(*shape, on="emulator", strict=True, sm_count=2)
    )


def test_fp8_agrees_with_a_reference_that_rounds_alike(device):
    generator = torch.Generator().manual_seed(0)
    x, values = (torch.randn(rows, 272, generator=generator) for rows in (20, 70))
    # Rows of very different sizes, so that a scale taken from the wrong one would show.
    x = (x * 4.0 ** torch.arange(-10, 10)[:, None]).bfloat16().to(device)
    weight = ladder.quantize(values * 2.0 ** -(torch.arange(70)[:, None] % 18)).to(device)
    for m in (20, 8192):
        tiling = choice.best_tiling((m, 8192, 8192), 132, fp8=True)
        y = tiling(x, weight, strict=True)
        expected = reference(x, weight, activations="fp8")
        bound = fp8_error_bound(x, weight, expected)
        assert ((y - expected).abs() <= bound).all()
        assert ((y - reference(x, weight)).abs() > bound).float().mean() > 0.4


def test_fp8_rounds_every_code_under_every_scale_as_the_reference_does(device):
    every, x = every_code_and_scale(), torch.eye(32, dtype=torch.bfloat16, device=device)
    scales = every.scales.float()[:, :1]
    # Beside the largest scale, a small one underflows. Beside itself, it must be lifted.
    for other in (torch.full_like(scales, 448), scales):
        weight = NVFP4Tensor(every.codes, torch.cat([scales, other], 1).to(torch.float8_e4m3fn))
        y = ladder.linear(x, weight.to(device), activations="fp8")
        assert torch.equal(y.cpu().float(), rounded_weights(weight, "fp8").T)


@pytest.mark.parametrize(("k", "dtype"), [(4096, torch.float16), (8720, torch.bfloat16)])
def test_fp8_finds_a_tokens_peak_wherever_it_lies(k, dtype, device):
    x = torch.randn(5, k, generator=torch.Generator().manual_seed(k))
    x[0, 0], x[1, k // 2 + 1], x[2, -1], x[3, -2] = 900, -900, -900, torch.nan
    x, weight = x.to(device, dtype), exact_case(0, 16, k, device=device).b
    first = tilings.persistent(128, fp8=True).plan(Problem(x, weight, x.new_empty(5, 16), 1))
    execution.run(replace(first, launches=first.launches[:1]))
    rounded, scales = first.launches[0].scratch
    peaks = x.float().abs().amax(dim=1)
    torch.testing.assert_close(
        scales, peaks / torch.full_like(peaks, 448), rtol=0, atol=0, equal_nan=True
    )
    # The pass puts each block's values in an order of its own.
    values = rounded.view(torch.float8_e4m3fn).float() * scales[:, None]
    ours, theirs = (
        each.view(5, -1, 16).sort().values for each in (values, rounded_activations(x, "fp8"))
    )
    assert torch.equal(ours[[0, 1, 2, 4]], theirs[[0, 1, 2, 4]])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_code_under_every_scale_is_decoded_exactly(dtype, device):
    weight = every_code_and_scale().to(device)
    y = THIN(torch.eye(32, dtype=dtype, device=device), weight, races=False)
    assert torch.equal(y.float(), weight.dequantize().T)


def test_verify_catches_weights_in_a_wrong_order(monkeypatch):
    def swapped(weight):
        return packing.PackedWeight(kept(weight).panels.roll(1, -1), *kept(weight)[1:])

    kept = packing.kept_with
    monkeypatch.setattr(packing, "kept_with", swapped)
    with pytest.raises(VerificationError, match="outputs are wrong"):
        THIN.verify(8, 64, 64, on="emulator", races=False)


@pytest.mark.parametrize(
    "tiling",
    [THIN, WIDE, tilings.persistent(336), tilings.persistent(336, fp8=True)],
    ids=lambda tiling: tiling.name,
)
def test_ptxas_neither_spills_nor_serialises(tiling):
    assert tiling.is_fp8 or isinstance(tiling.roles.decoder, Bf16)
    build = cache.build(kernel_of(tiling.roles), SM90)
    assert build.spill_bytes == 0
    assert "serialized" not in build.report


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tilings.split(20), "tokens is 20"),
        (lambda: tilings.persistent(264), "tokens is 264"),
        (lambda: tilings.persistent(1024), "tokens is 1024"),
        (lambda: tilings.persistent(64, stage_k=32), "whole 64s"),
        (lambda: tilings.persistent(64, fp8=True, stage_k=64), "lines of 128"),
        (lambda: tilings.persistent(64, fp8=True, stage_k=192), "lines of 128"),
        (lambda: tilings.persistent(64, rounds=3), "in 3 rounds"),
        (lambda: tilings.persistent(272, rounds=1), "up to 256"),
        (lambda: tilings.persistent(256, stage_k=256, rounds=1), "too few stages"),
        (lambda: replace(THIN, split=5), "takes 1 to 4"),
        (lambda: replace(WIDE, split=2.5), "whole number"),
        (lambda: THIN.variant("A100"), "for a Hopper"),
        (lambda: THIN.variant(dtype=torch.float32), "not torch.float32"),
        (lambda: choice.best_tiling((0, 64, 64), 132), "above 0"),
    ],
)
def test_a_tiling_that_cannot_run_is_refused_before_it_is_built(make, message):
    with pytest.raises(ValueError, match=message):
        kernel_of(make().roles)


@pytest.mark.parametrize("fp8", [False, True])
def test_every_width_gets_rounds_that_tma_can_store(fp8):
    for tokens in range(256, 385, 16):
        roles = tilings.persistent(tokens, fp8).roles
        assert tokens // roles.epilogue.rounds <= 256 and roles.geometry.stages >= 3


def test_a_tiling_checks_its_operands_as_linear_does():
    x, weight = torch.ones(32, 3).bfloat16().T, exact_case(0, 20, 32).b
    assert torch.equal(THIN(x, weight, races=False), reference(x, weight).bfloat16())
    with pytest.raises(TypeError, match="bias must be"):
        THIN(x, weight, torch.ones(20))
    with pytest.raises(ValueError, match="K differs"):
        THIN(x[:, :16], weight)
    with pytest.raises(ValueError, match="takes a matrix"):
        THIN(x[None], weight)


def test_every_choice_fits_an_sm():
    for candidate in choice.candidates(False) + choice.candidates(True):
        assert kernel_of(candidate.roles).shared_bytes <= tilings.WHOLE_SM


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fp8", [False, True])
def test_every_choice_on_the_gpu(dtype, fp8, hopper, monkeypatch):
    monkeypatch.setenv("LADDER_REHEARSE", "0")
    for tiling in choice.candidates(fp8):
        m = 2 * tiling.roles.geometry.tokens + 3
        assert "emulated" not in tiling.variant(dtype=dtype).verify(m, 650, 3344, sm_count=4).where


def test_a_kernel_that_does_not_wait_for_the_launch_before_is_a_fault(monkeypatch):
    def multiply(*args):  # A role from outside the package makes it a new build.
        return THIN.roles.multiply(*args)

    monkeypatch.setattr(thread, "wait_for_previous_launch", lambda: None)
    hasty = replace(THIN, roles=replace(THIN.roles, multiply=multiply))
    with pytest.raises(ladder.KernelFault, match=r"griddepcontrol\.wait"):
        hasty.verify(8, 64, 64, on="emulator")


def test_a_tiling_has_limits_and_compares():
    assert WIDE.limits(8192, 8192, 8192, "H100").binding == model.TENSOR
    thin = THIN.limits(16, 4096, 4096, "H100")
    assert thin.work.dram_bytes == pytest.approx(4096 * 4096 * 9 / 16, rel=0.05)
    assert ladder.compare(WIDE, THIN, (16, 4096, 4096), "H100").outcome == "faster"
