"""`ladder.linear`."""

from __future__ import annotations

import torch

from common.nvfp4.tensor import NVFP4Tensor
from common.nvfp4.validation import describe
from ladder.layer import checks, eager, nvfp4, operators, packing
from ladder.layer.checks import Activations
from ladder.layer.packing import PackedWeight


def linear(
    x: torch.Tensor,
    weight: NVFP4Tensor,
    bias: torch.Tensor | None = None,
    activations: Activations = None,
    *,
    input_scale: float | torch.Tensor | None = None,
) -> torch.Tensor:
    """`x @ weight.T + bias`, for FP16 or BF16 `x` of shape [..., K], in the type of `x`.

    It runs on torch's current stream, and may be captured in a CUDA graph or compiled. CPU tensors
    go to the emulator.

    Args:
        activations: None multiplies `x` as it is. "fp8" and "nvfp4" round it first.
        input_scale: the calibrated tensor scale for "nvfp4". By default each call fits one.
    """
    if not isinstance(weight, NVFP4Tensor):
        raise TypeError(
            f"weight must be an NVFP4Tensor, not {describe(weight)}. Call ladder.quantize(weight) "
            "once, and keep the result"
        )
    checks.check_activations(activations, input_scale is not None)
    checks.check_operands(x, weight.shape, weight.device, bias)
    if torch.compiler.is_compiling() and isinstance(input_scale, int | float):
        input_scale = x.new_full((), input_scale, dtype=torch.float32)
    scale = None if input_scale is None else nvfp4.scale_on(x.device, input_scale, wait=False)

    if _needs_operator(x, bias):
        y: torch.Tensor = operators.linear(x, *weight.parts(), bias, scale, activations)
        return y
    if activations == "nvfp4":
        return eager.nvfp4_linear(x, weight, bias, scale)
    return eager.packed_linear(x, packing.kept_with(weight), bias, activations == "fp8")


def packed_linear(
    x: torch.Tensor, weight: PackedWeight, bias: torch.Tensor | None, fp8: bool
) -> torch.Tensor:
    """For weights that exist only in the kernel's order."""
    checks.check_operands(x, (weight.exponents.shape[0], weight.k), weight.panels.device, bias)
    if _needs_operator(x, bias):
        y: torch.Tensor = operators.packed_linear(x, *weight[:3], bias, fp8)
        return y
    return eager.packed_linear(x, weight, bias, fp8)


def nvfp4_linear(
    x: torch.Tensor, weight: NVFP4Tensor, bias: torch.Tensor | None, scale: torch.Tensor | None
) -> torch.Tensor:
    """For a module, which has checked its weights and its input scale already."""
    n, k_bytes = weight.codes.shape
    checks.check_operands(x, (n, 2 * k_bytes), weight.device, bias)
    if _needs_operator(x, bias):
        y: torch.Tensor = operators.linear(x, *weight.parts(), bias, scale, "nvfp4")
        return y
    return eager.nvfp4_linear(x, weight, bias, scale)


def _needs_operator(x: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Torch's dispatcher takes longer than a small layer does, so plain inference goes round it."""
    if torch.compiler.is_compiling() or x.is_meta:
        return True
    return torch.is_grad_enabled() and (
        x.requires_grad or (bias is not None and bias.requires_grad)
    )
