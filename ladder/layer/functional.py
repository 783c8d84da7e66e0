"""`ladder.linear` and `ladder.quantize`."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from common.nvfp4 import quantizer as recipe
from common.nvfp4 import validation
from common.nvfp4.elements import E4M3_NAN
from common.nvfp4.tensor import NVFP4Tensor, Swizzled
from common.nvfp4.validation import describe
from common.runtime import torch_private
from common.runtime.gpu import gpu_at
from common.runtime.toolchain import BuildError
from ladder.layer import checks, eager, operators, packing, quantizer
from ladder.layer.checks import Activations
from ladder.layer.packing import PackedWeight
from ladder.running import execution


def linear(
    x: torch.Tensor,
    weight: NVFP4Tensor,
    bias: torch.Tensor | None = None,
    activations: Activations = None,
    *,
    input_scale: float | torch.Tensor | None = None,
    portable: bool = False,
) -> torch.Tensor:
    """`x @ weight.T + bias`, for FP16 or BF16 `x` of shape [..., K], in the type of `x`.

    It runs on torch's current stream, and may be captured in a CUDA graph or compiled. CPU tensors
    go to the emulator. Under autocast, `x` and the bias are first converted as torch's are.

    Args:
        activations: None multiplies `x` as it is. "fp8" and "nvfp4" round it first.
        input_scale: the calibrated tensor scale for "nvfp4". By default each call fits one.
        portable: use the `mma.sync` kernel at any shape. All GPUs but a Hopper do so anyway.
    """
    if not isinstance(weight, NVFP4Tensor):
        raise TypeError(
            f"weight must be an NVFP4Tensor, not {describe(weight)}. Call ladder.quantize(weight) "
            "once, and keep the result"
        )
    checks.check_activations(activations, input_scale is not None, portable)
    if torch_private.any_autocast():
        x, bias = autocast(x, bias)
    codes = weight.memory()[0]  # Building `weight.shape` takes half a microsecond.
    n, k_bytes = codes.shape
    checks.check_operands(x, (n, 2 * k_bytes), codes.device, bias)
    scale = None
    if input_scale is not None:
        if torch.compiler.is_compiling() and isinstance(input_scale, int | float):
            input_scale = x.new_full((), input_scale, dtype=torch.float32)
        scale = _scale_on(x.device, input_scale, wait=False)

    if needs_operator(x, bias):
        y: torch.Tensor = operators.linear(x, *weight.parts(), bias, scale, activations, portable)
        return y
    if activations == "nvfp4":
        return eager.nvfp4_linear(x, weight, bias, scale)
    return eager.packed_linear(x, packing.kept_with(weight), bias, activations == "fp8", portable)


def packed_linear(
    x: torch.Tensor, weight: PackedWeight, bias: torch.Tensor | None, fp8: bool
) -> torch.Tensor:
    """For weights that exist only in the kernel's order."""
    checks.check_operands(x, (weight.exponents.shape[0], weight.k), weight.panels.device, bias)
    if needs_operator(x, bias):
        y: torch.Tensor = operators.packed_linear(x, *weight[:3], bias, fp8)
        return y
    return eager.packed_linear(x, weight, bias, fp8)


def nvfp4_linear(
    x: torch.Tensor,
    weight: Sequence[torch.Tensor],
    bias: torch.Tensor | None,
    scale: torch.Tensor | None,
) -> torch.Tensor:
    """For weights that exist only as codes, swizzled block scales and a tensor scale."""
    n, k_bytes = weight[0].shape
    checks.check_operands(x, (n, 2 * k_bytes), weight[0].device, bias)
    if needs_operator(x, bias):
        y: torch.Tensor = operators.swizzled_linear(x, *weight, bias, scale)
        return y
    return eager.nvfp4_linear(x, Swizzled(*weight), bias, scale)


def autocast(
    x: torch.Tensor, bias: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Both in the type that autocast gives the operands of `torch.nn.functional.linear`."""
    if not is_autocast(x):
        return x, bias
    dtype = torch.get_autocast_dtype(x.device.type)
    return x.to(dtype), bias.to(dtype) if isinstance(bias, torch.Tensor) else bias


def is_autocast(x: torch.Tensor) -> bool:
    return (
        isinstance(x, torch.Tensor)
        and x.dtype in (*checks.DTYPES, torch.float32)
        and not x.is_meta
        and torch.is_autocast_enabled(x.device.type)
    )


def quantize(x: torch.Tensor, tensor_scale: float | torch.Tensor | None = None) -> NVFP4Tensor:
    """Quantise a float [rows, K] matrix along K.

    By default the tensor scale maps the largest magnitude to 6 × 448, the format's largest.
    With `tensor_scale=1.0` there is one level of scales, and values saturate at ±2688.
    On a GPU from sm_80 on, a kernel does the work, and gives the same bytes.
    """
    recipe.check_matrix(x)
    gpu = gpu_at(x.device.index) if x.is_cuda and not torch_private.is_traced() else None
    if not (gpu and gpu.architecture and x.numel() and x.dtype in quantizer.KINDS):
        return recipe.quantize(x, tensor_scale)
    given = None if tensor_scale is None else _scale_on(x.device, tensor_scale, wait=True)
    with torch.inference_mode(False):
        plan, made = quantizer.plan(eager.dense(x.detach()), given, gpu.architecture)
    try:
        execution.run(plan)
    except BuildError:  # A machine with no compiler, whose cache was made without this kernel.
        return recipe.quantize(x, tensor_scale)
    if validation.readable(x) and made.scales.view(torch.uint8).max() >= E4M3_NAN:
        return recipe.quantize(x, tensor_scale)  # It raises, and says which value is no number.
    return NVFP4Tensor.of_parts(made.codes, made.scales, made.tensor_scale)


def _scale_on(device: torch.device, scale: float | torch.Tensor, wait: bool) -> torch.Tensor:
    """One FP32 number on `device`. If it is there already, checking its value takes a `wait`."""
    if (
        isinstance(scale, torch.Tensor)
        and (scale.device, scale.numel()) == (device, 1)
        and not ((wait or scale.is_cpu) and _is_readable(scale))
    ):
        return scale.float()
    value = recipe.usable_tensor_scale(scale)
    return torch.full((), value, dtype=torch.float32, device=device)


def _is_readable(scale: torch.Tensor) -> bool:
    return not torch_private.is_traced() and validation.readable(scale)


def needs_operator(x: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Torch's dispatcher takes longer than a small layer does, so plain inference goes round it."""
    if torch_private.is_traced() or x.is_meta:
        return True
    return torch.is_grad_enabled() and (
        x.requires_grad or (bias is not None and bias.requires_grad)
    )
