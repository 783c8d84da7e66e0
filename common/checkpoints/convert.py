"""From other libraries' tensors in memory to ours."""

from __future__ import annotations

import math
from typing import Any

import torch

from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK
from common.nvfp4.tensor import NVFP4Tensor
from common.nvfp4.validation import describe, readable

_MAGNITUDES = 0x77
"""The bits of a byte of codes that are not signs."""


def from_torchao(tensor: Any) -> NVFP4Tensor:
    """Convert torchao's `NVFP4Tensor`, such as a quantised layer's `weight`, without rounding.

    The codes are shared with it, and so are the block scales unless they are swizzled.
    """
    if not all(hasattr(tensor, part) for part in ("qdata", "scale", "per_tensor_scale")):
        found = describe(tensor) if type(tensor) is torch.Tensor else f"a {type(tensor).__name__}"
        raise TypeError(
            f"from_torchao takes torchao's NVFP4Tensor, not {found}. For floats or another "
            "format, call ladder.quantize on the values"
        )
    if getattr(tensor, "act_pre_scale", None) is not None:
        raise ValueError(
            "this tensor has an act_pre_scale, by which its layer multiplies its inputs. Apply "
            "that to x yourself, and set it to None"
        )
    codes, scales, tensor_scale = tensor.qdata.view(torch.uint8), tensor.scale, 1.0
    check_one_matrix(codes)
    if tensor.shape[1] != 2 * codes.shape[1]:
        raise ValueError(
            "this tensor is transposed, so its blocks run down the columns. Pass tensor.t(): "
            "products here are a @ b.T already"
        )
    if tensor.is_swizzled_scales:
        scales = unswizzle(scales, codes)
    if tensor.per_tensor_scale is not None:
        tensor_scale = tensor.per_tensor_scale
    if scales.dtype == torch.uint8:
        scales = scales.view(torch.float8_e4m3fn)
    converted = NVFP4Tensor(codes, scales, tensor_scale)
    check_not_erased(converted, "per_tensor_scale")
    return converted


def check_not_erased(weights: NVFP4Tensor, tensor_scale_name: str) -> None:
    """Scales of zero beside real codes mean that a layer was never calibrated."""
    codes, scales, tensor_scale = weights.parts()
    if not readable(codes) or (tensor_scale and scales.view(torch.uint8).any()):
        return
    if (codes & _MAGNITUDES).any():
        zero = "every block scale" if tensor_scale else f"{tensor_scale_name}, its tensor scale,"
        raise ValueError(
            f"{zero} is 0 although the codes are not, so every value would be 0. Calibrate and "
            "export the model again"
        )


def check_one_matrix(codes: torch.Tensor) -> None:
    if codes.ndim != 2:
        raise ValueError(
            f"its codes have shape {list(codes.shape)}, which is not one matrix. Build an "
            "NVFP4Tensor from each expert's slice of the codes and scales"
        )


def unswizzle(scales: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
    """The row-major block scales of `codes`, from cuBLASLt's layout in any shape."""
    rows, columns = codes.shape[0], 2 * codes.shape[1] // BLOCK
    if scales.numel() != (size := math.prod(scale_layout.swizzled_shape(rows, columns))):
        raise ValueError(
            f"codes of shape {list(codes.shape)} need {size} swizzled scales, not {scales.numel()}"
        )
    return scale_layout.unswizzle(scales, rows, columns)
