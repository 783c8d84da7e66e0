"""From floats to NVFP4, by the recipe of NVIDIA's ModelOpt."""

import math

import torch

from common.nvfp4 import validation
from common.nvfp4.elements import BLOCK, E2M1_MAX, E4M3_MAX, E4M3_MIN, encode_e2m1, pack
from common.nvfp4.tensor import NVFP4Tensor

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def quantize(x: torch.Tensor, tensor_scale: float | torch.Tensor | None = None) -> NVFP4Tensor:
    """Quantise a float [rows, K] matrix along K.

    By default the tensor scale maps the largest magnitude to 6 × 448, the format's largest.
    With `tensor_scale=1.0` there is one level of scales, and values saturate at ±2688.
    """
    check_matrix(x)
    values = _finite_values(x)
    rows, k = values.shape
    blocks = values.reshape(rows, k // BLOCK, BLOCK)
    block_max = blocks.abs().amax(dim=-1)
    if tensor_scale is None:
        tensor_scale = _fit_tensor_scale(block_max)
    # A tensor, because CUDA divides by a Python number through its reciprocal, which moves ties.
    scale = values.new_full((), usable_tensor_scale(tensor_scale))

    wanted = block_max / (E2M1_MAX * scale)
    scales = wanted.where(wanted != 0, 1.0).clamp(E4M3_MIN, E4M3_MAX).to(torch.float8_e4m3fn)
    nibbles = encode_e2m1(blocks / (scales.float() * scale)[..., None])
    return NVFP4Tensor(pack(nibbles.reshape(rows, k)).contiguous(), scales.contiguous(), scale)


def usable_tensor_scale(value: float | torch.Tensor) -> float:
    scale = validation.checked_tensor_scale(value)
    if torch.tensor(scale, dtype=torch.float32, device="cpu") * E4M3_MIN == 0:
        raise ValueError(
            f"cannot quantise with a tensor_scale of {scale}. Pass a larger one, or leave "
            "it out to have it fitted"
        )
    return scale


def was_calibrated(input_scale: float | torch.Tensor) -> bool:
    """An expert that calibration never reached has 0 or infinity. Other bad values are errors."""
    if isinstance(input_scale, torch.Tensor) and input_scale.is_meta:
        return True
    one = not isinstance(input_scale, torch.Tensor) or input_scale.numel() == 1
    return not (one and input_scale in (0, math.inf)) and usable_tensor_scale(input_scale) > 0


def _fit_tensor_scale(block_max: torch.Tensor) -> float:
    if not block_max.any():
        return 1.0
    scale = block_max.max().cpu() / (E2M1_MAX * E4M3_MAX)
    return max(scale.item(), torch.finfo(torch.float32).tiny)


def check_matrix(x: torch.Tensor) -> None:
    if not isinstance(x, torch.Tensor) or x.dtype not in _FLOATS:
        raise TypeError(
            f"quantize takes a torch tensor of 16-, 32- or 64-bit floats, not "
            f"{validation.describe(x)}. Convert it with torch.as_tensor(x).float()"
        )
    if x.ndim != 2:
        raise ValueError(
            f"quantize takes a [rows, K] matrix, not {validation.describe(x)}. "
            "Reshape it with x.reshape(-1, x.shape[-1])"
        )
    validation.check_k(x.shape[1])


def _finite_values(x: torch.Tensor) -> torch.Tensor:
    values = x.detach().float()
    finite = values.isfinite()
    if not finite.all():
        row, column = (~finite).nonzero()[0].tolist()
        raise ValueError(
            f"x[{row}, {column}] is {x[row, column].item()}, and NVFP4 has no NaN, no infinity and "
            "nothing beyond FP32's range. Replace such values first, as with torch.nan_to_num"
        )
    return values
