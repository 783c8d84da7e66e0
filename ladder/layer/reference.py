"""What a layer should give: plain torch, with the roundings that each kind of activation makes."""

from __future__ import annotations

import torch

from common.nvfp4 import quantizer
from common.nvfp4.elements import E4M3_MAX
from common.nvfp4.tensor import NVFP4Tensor
from ladder.layer import packing
from ladder.layer.checks import Activations
from ladder.layer.fp8 import SMALLEST_PEAK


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


def _to_e4m3(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn).float()
