"""The quantiser's kernel gives the recipe's bytes."""

import pytest
import torch

import ladder
from common.nvfp4 import quantizer as recipe
from common.nvfp4.elements import E4M3_NAN
from common.nvfp4.scale_layout import CUBLAS, Layout
from common.runtime.targets import SM80, SM89, SM90, SM103, SM120
from ladder.layer import quantizer
from ladder.running import execution
from ladder.running.execution import Options


def awkward(dtype):
    """Ties under scales that have no exact reciprocal, zeros of both signs, and a wide range."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(9, 80, generator=generator) * 2.0 ** torch.arange(-12, 15, 3)[:, None]
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6])
    x[0] = (torch.cat([ties, -ties]) * torch.tensor([[1.0], [3], [7], [11], [13]])).flatten()
    x[1, :16], x[1, 16:20], x[2, 5] = 0, -0.0, -0.0
    return x.to(dtype)


def emulated(x, scale, target, layout=CUBLAS):
    plan, made = quantizer.plan(x, None if scale is None else torch.tensor(scale), target, layout)
    execution.run(plan, Options(strict=True))
    return made


def assert_same(made, expected):
    assert torch.equal(made.codes, expected.codes)
    assert torch.equal(made.scales.view(torch.uint8), expected.scales.view(torch.uint8))
    assert made.tensor_scale == expected.tensor_scale


@pytest.mark.parametrize(
    ("target", "dtype", "layout"),
    [
        (SM90, torch.float32, CUBLAS),
        (SM103, torch.bfloat16, CUBLAS),
        (SM120, torch.float16, Layout(rows=64, run=64)),
        (SM80, torch.float32, CUBLAS),
        (SM89, torch.bfloat16, CUBLAS),
    ],
    ids=["Hopper", "GB300", "SM120", "A100", "RTX 40"],
)
def test_the_bytes_are_the_recipes(target, dtype, layout):
    x = awkward(dtype)
    for scale in (None, 1.0, 0.37, 1e-30, 1e30):
        made, expected = emulated(x, scale, target, layout), recipe.quantize(x, scale)
        assert_same(made, expected)
        assert torch.equal(made.laid_out, layout(expected.scales))


def test_arithmetic_rounds_every_scale_and_every_tie_as_the_instruction_does():
    scales = torch.arange(E4M3_NAN, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    ties = (scales[1:] + scales[:-1]) / 2
    peaks = 6 * torch.cat([scales, ties, ties * 0.999, ties * 1.001, torch.tensor([470, 1e20])])
    x = peaks[:, None] * torch.linspace(-1, 1, 16)
    assert_same(emulated(x, 1.0, SM80), recipe.quantize(x, 1.0))


@pytest.mark.parametrize("size", [0.0, 1e-42, 1e34])
def test_a_scale_is_fitted_to_any_size(size):
    x = awkward(torch.float32) * size
    assert_same(emulated(x, None, SM90), recipe.quantize(x))


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_what_is_no_number_gets_a_nan_scale(value):
    x = awkward(torch.float32)
    x[3, 20] = value
    for scale in (None, 1.0):
        marked = emulated(x, scale, SM90).scales.view(torch.uint8) == E4M3_NAN
        assert marked.nonzero().tolist() == [[3, 1]]


@pytest.mark.parametrize("dtype", quantizer.KINDS)
def test_quantize_on_the_gpu(dtype, hopper):
    for x in (awkward(dtype), torch.randn(4099, 4112).to(dtype), torch.randn(32, 64).to(dtype).T):
        for scale in (None, 1.0, 0.37, 1e-30):
            assert_same(ladder.quantize(x.cuda(), scale), recipe.quantize(x.cuda(), scale))
    x[3, 20] = torch.inf
    with pytest.raises(ValueError, match=r"x\[3, 20\] is inf"):
        ladder.quantize(x.cuda())
