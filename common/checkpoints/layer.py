"""From one layer's stored parts to an NVFP4Tensor."""

from __future__ import annotations

import json
import math

import torch

from common.checkpoints import convert, dialects
from common.checkpoints.dialects import COMFYUI, COMPRESSED_TENSORS, MLX, TORCHAO, Dialect, Parts
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_COLUMNS, ATOM_ROWS
from common.nvfp4.tensor import NVFP4Tensor

CHANGES_THE_PRODUCT = {
    "svdquant_lora_a": "SVDQuant's low-rank term",
    "weight_zero_point": "a zero point for each block",
    "weight_g_idx": "another order of the columns",
    "global_scale": "a scale whose meaning the file does not give",
}


def assemble(parts: Parts, dialect: Dialect, swizzled: bool | None) -> NVFP4Tensor:
    _check_parts(parts, dialect)
    convert.check_one_matrix(codes := parts[dialect.codes].read())
    # Libraries differ in the types that they give the same bytes.
    codes = codes.view(torch.uint8)
    scales = parts[dialect.scales].read().view(torch.float8_e4m3fn)
    if dialect is COMFYUI:
        codes = codes << 4 | codes >> 4
    if _is_swizzled(parts, dialect, swizzled):
        scales = convert.unswizzle(scales, codes)
    weights = NVFP4Tensor(codes, scales, _tensor_scale(parts, dialect))
    convert.check_not_erased(weights, dialect.tensor_scale)
    return weights


def _check_parts(parts: Parts, dialect: Dialect) -> None:
    for part, meaning in CHANGES_THE_PRODUCT.items():
        if part in parts:
            raise ValueError(f"it has {part}, {meaning}, which an NVFP4 product leaves out")
    needed = {dialect.codes: "codes", dialect.scales: "block scales"}
    declared = '"per_tensor_scale"' in dialects.torchao_description(parts)
    if dialect not in (TORCHAO, MLX) or declared:
        needed[dialect.tensor_scale] = "tensor scale"
    for part, meaning in needed.items():
        if part not in parts:
            raise ValueError(
                f"{part}, its {meaning}, is missing. If this is one shard, open the whole folder"
            )
    if mark := parts.get(dialects.COMFYUI_MARK):
        _check_comfyui_format(mark.read().numpy().tobytes())


def _check_comfyui_format(mark: bytes) -> None:
    try:
        is_nvfp4 = json.loads(mark)["format"] == "nvfp4"
    except (ValueError, LookupError, TypeError, RecursionError):
        is_nvfp4 = False
    if not is_nvfp4:
        raise ValueError(f"its {dialects.COMFYUI_MARK} does not say nvfp4, but {mark[:80]!r}")


def _is_swizzled(parts: Parts, dialect: Dialect, told: bool | None) -> bool:
    (rows, k), scales = dialects.matrix_shape(parts[dialect.codes]), parts[dialect.scales]
    if dialect in (COMFYUI, MLX):
        return dialect is COMFYUI
    if dialect is TORCHAO:  # Its swizzled scales never have the row-major shape.
        return scales.shape != (rows, k // BLOCK)
    # ModelOpt's may, and the only trace is this key, which any post-processing of the file adds.
    whole_atoms = math.prod(scales.shape) % (ATOM_ROWS * ATOM_COLUMNS) == 0
    if told is None and whole_atoms and "quantization_config" in scales.metadata:
        raise ValueError(
            "the file does not say whether its block scales are swizzled. Pass swizzled=True to "
            "load_checkpoint if ModelOpt exported it with enable_swizzle_layout, comfyui=True if "
            "comfy-kitchen quantised it, or else swizzled=False"
        )
    return bool(told)


def _tensor_scale(parts: Parts, dialect: Dialect) -> float:
    scale = _one_scale(parts, dialect, dialect.tensor_scale, "tensor scale")
    return 1.0 if scale is None else scale


def input_scale(parts: Parts, dialect: Dialect) -> float | None:
    part = "input_global_scale" if dialect is COMPRESSED_TENSORS else "input_scale"
    return _one_scale(parts, dialect, part, "input scale")


def _one_scale(parts: Parts, dialect: Dialect, part: str, meaning: str) -> float | None:
    if not (stored := parts.get(part)):
        return None
    values = stored.read().double().flatten().tolist()
    # An expert's fused gate and up projections have a scale each, which are usually made equal.
    if len(values if stored.expert is None else set(values)) != 1:
        raise ValueError(
            f"{part} has shape {list(stored.shape)}, and not one value. Build an "
            "NVFP4Tensor from the rows of each value"
        )
    value, divides = float(values[0]), dialect is COMPRESSED_TENSORS
    if not 0 <= value < math.inf or (divides and value == 0):
        raise ValueError(
            f"{part}, its {meaning}, is {value}. It must be positive, and "
            "neither infinite nor NaN. Calibrate and export the model again"
        )
    return 1 / value if divides else value
