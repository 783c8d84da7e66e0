"""What a layer should give: plain torch, with the roundings that each kind of activation makes."""

from __future__ import annotations

import torch

from common.nvfp4 import quantizer
from common.nvfp4.cases import VerificationError
from common.nvfp4.elements import E4M3_MAX
from common.nvfp4.tensor import NVFP4Tensor
from ladder.layer import packing
from ladder.layer.checks import Activations
from ladder.layer.fp8 import SMALLEST_PEAK

_FP8_SUM_BITS = 13
"""Hopper keeps about this many bits of each term when it adds FP8 products."""


def reference(
    x: torch.Tensor,
    weight: NVFP4Tensor,
    bias: torch.Tensor | None = None,
    activations: Activations = None,
    input_scale: float | None = None,
) -> torch.Tensor:
    """`ladder.linear` in FP64, before its result is rounded."""
    rounded = rounded_activations(x, activations, input_scale).double()
    y = rounded @ rounded_weights(weight, activations).double().T
    return y if bias is None else y + bias


def rounded_activations(
    x: torch.Tensor, activations: Activations, input_scale: float | None = None
) -> torch.Tensor:
    """The values that reach the tensor cores, in FP32."""
    values = x.float()
    if activations == "nvfp4":
        rows = values.reshape(-1, x.shape[-1])
        return quantizer.quantize(rows, input_scale).dequantize().view(x.shape)
    if activations == "fp8":
        peaks = values.abs().amax(dim=-1, keepdim=True).clamp(min=SMALLEST_PEAK)
        largest = torch.full_like(peaks, E4M3_MAX)  # Torch divides by a number's reciprocal.
        return _to_e4m3(values * (largest / peaks)) * (peaks / largest)
    return values


def rounded_weights(weight: NVFP4Tensor, activations: Activations) -> torch.Tensor:
    """Only FP8 rounds them again. A code times its scale has up to six bits, and E4M3 has four."""
    if activations != "fp8":
        return weight.dequantize()
    codes, scales, tensor_scale = weight.parts()
    unscaled = NVFP4Tensor(codes, scales.view(torch.float8_e4m3fn)).dequantize()
    factors = (1 << 15 - packing.row_exponents(scales).int())[:, None] / 128
    return _to_e4m3(unscaled * factors) / factors * tensor_scale


def check(
    x: torch.Tensor, weight: NVFP4Tensor, bias: torch.Tensor, fp8: bool, y: torch.Tensor
) -> str:
    """Raise unless `y` is the layer's result, for data whose sums are exact in FP32."""
    expected = reference(x, weight, bias, "fp8" if fp8 else None)
    if fp8:
        wrong = ~((y - expected).abs() <= fp8_error_bound(x, weight, expected))
    else:
        wrong = y != expected.to(y.dtype)
    if wrong.any():
        row, column = wrong.nonzero()[0].tolist()
        raise VerificationError(
            f"{wrong.sum()} of {wrong.numel()} outputs are wrong. The first is y[{row}, {column}], "
            f"which is {y[row, column].item()} and should be {expected[row, column].item()}.",
            y[row, column],
        )
    return (
        f"exact data: {'within the rounding of its sums' if fp8 else 'bit-equal to the reference'}"
    )


def fp8_error_bound(x: torch.Tensor, weight: NVFP4Tensor, expected: torch.Tensor) -> torch.Tensor:
    """The reference rounds the operands alike, which leaves the sums and the result's rounding."""
    size = rounded_activations(x, "fp8").abs() @ rounded_weights(weight, "fp8").abs().T
    sums = 2.0 ** (3 - _FP8_SUM_BITS if x.is_cuda else -16) * size
    return sums + torch.finfo(x.dtype).eps / 2 * (expected.abs() + sums)


def _to_e4m3(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn).float()
