"""What makes codes and scales a valid NVFP4 matrix."""

from __future__ import annotations

import math
from typing import Any

import torch

from common.nvfp4.elements import BLOCK, E4M3_NAN


def describe(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {value.dtype} tensor of shape {list(value.shape)}"
    return f"a {type(value).__name__}"


def readable(tensor: torch.Tensor) -> bool:
    """Whether the host may look at the values: not on `meta`, nor while a graph is captured."""
    return not tensor.is_meta and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def check_k(k: int) -> None:
    if k % BLOCK:
        raise ValueError(
            f"K is {k}, but one NVFP4 scale covers {BLOCK} values, so K must be a multiple of "
            f"{BLOCK}. Pad K with {-k % BLOCK} zeros: torch.nn.functional.pad(x, (0, {-k % BLOCK}))"
        )


def check_layout(codes: torch.Tensor, scales: torch.Tensor) -> None:
    for name, tensor, dtype in (
        ("codes", codes, torch.uint8),
        ("scales", scales, torch.float8_e4m3fn),
    ):
        if not isinstance(tensor, torch.Tensor) or tensor.dtype != dtype:
            raise TypeError(
                f"{name} must be a {dtype} tensor, not {describe(tensor)}. Reinterpret raw bytes "
                f"with .view({dtype}), or make an NVFP4Tensor from floats with ladder.quantize"
            )
        if tensor.ndim != 2:
            raise ValueError(f"{name} must be a matrix, not {describe(tensor)}. Reshape it to 2-D")
    if codes.device != scales.device:
        raise ValueError(
            f"codes are on {codes.device} and scales on {scales.device}. Move one with .to()"
        )
    rows, k = codes.shape[0], codes.shape[1] * 2
    check_k(k)
    if scales.shape != (rows, k // BLOCK):
        raise ValueError(
            f"codes of shape {list(codes.shape)} need scales of shape {[rows, k // BLOCK]}, not "
            f"{list(scales.shape)}. Pass them row-major, neither padded nor swizzled"
        )


def check_block_scales(scales: torch.Tensor) -> None:
    if not readable(scales):
        return
    invalid = scales.view(torch.uint8) >= E4M3_NAN
    if invalid.any():
        row, column = invalid.nonzero()[0].tolist()
        raise ValueError(
            f"block scale [{row}, {column}] is {scales[row, column].float().item()}. Block scales "
            "must be neither negative nor NaN, because tensor cores read them as unsigned. "
            "Quantise again, with the signs in the codes"
        )


def checked_tensor_scale(value: Any) -> float:
    """`value` rounded to FP32, where the kernels apply it."""
    try:
        scale = torch.tensor(float(value), dtype=torch.float64, device="cpu").float().item()
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"tensor_scale must be one number, not {describe(value)}") from None
    if not 0 <= scale < math.inf:
        raise ValueError(
            f"tensor_scale is {scale} in FP32. It must be finite, and neither negative nor NaN. "
            "Pass 1.0 for a tensor that has block scales only"
        )
    return scale
