"""From one layer's stored parts to an NVFP4Tensor."""

from __future__ import annotations

import json
import math

import torch

from common.checkpoints import convert, dialects, evidence
from common.checkpoints.dialects import (
    ATOMS,
    COMFYUI,
    COMPRESSED_TENSORS,
    MLX,
    MODELOPT,
    OLLAMA,
    PANELS,
    TORCHAO,
    Dialect,
    Parts,
)
from common.checkpoints.evidence import Verdict
from common.nvfp4 import panels, scale_layout
from common.nvfp4.elements import BLOCK
from common.nvfp4.tensor import NVFP4Tensor

_MEANINGS = {
    "svdquant_lora_": "SVDQuant's low-rank term",
    "zero_point": "a zero point for each block",
    "g_idx": "another order of the columns",
    "put.weight": "a rotation of its inputs or outputs",
    "lora_": "an adapter's low-rank term",
    "pre_scale": "a factor for each input",
    "scale": "a scale whose meaning the file does not give",
}
"""By a piece of its name, what a part is that we do not apply."""


def assemble(
    parts: Parts, dialect: Dialect, swizzled: bool | None, may_be_comfyui: bool
) -> NVFP4Tensor:
    _check_parts(parts, dialect)
    codes = parts[dialect.codes].read()
    if dialect is PANELS:
        codes, scales = _unpacked(codes, parts["weight_shape"].read().flatten().tolist())
    else:
        convert.check_one_matrix(codes)
        # Libraries differ in the types that they give the same bytes.
        codes = codes.view(torch.uint8)
        scales = parts[dialect.scales].read().view(torch.float8_e4m3fn)
    if dialect is COMFYUI:
        codes = codes << 4 | codes >> 4
    if dialect is MODELOPT and swizzled is None:
        _check_row_major(codes, scales, parts[dialect.scales].metadata, may_be_comfyui)
    if _is_swizzled(codes, scales, dialect, swizzled):
        scales = convert.unswizzle(scales, codes)
    weights = NVFP4Tensor(codes, scales, _tensor_scale(parts, dialect))
    convert.check_not_erased(weights, dialect.tensor_scale)
    return weights


def can_be_swizzled(codes: tuple[int, ...], scales: tuple[int, ...]) -> bool:
    """Whether scales of this shape fill the atoms of a matrix of that shape."""
    return len(codes) == 2 and 0 < math.prod(scales) == math.prod(
        scale_layout.swizzled_shape(codes[0], codes[1] // BLOCK)
    )


def _unpacked(packed: torch.Tensor, shape: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    if len(shape) != 2 or (packed.dtype, packed.shape) != (
        torch.uint8,
        panels.panels_shape(*shape),
    ):
        raise ValueError(f"its panels, of shape {list(packed.shape)}, hold no matrix of {shape}")
    return panels.unpack_panels(packed, *shape)


def _check_parts(parts: Parts, dialect: Dialect) -> None:
    """Every tensor under a layer's name is used or refused."""
    for part in sorted(parts.keys() - dialect.parts):
        meanings = (meaning for piece, meaning in _MEANINGS.items() if piece in part)
        raise ValueError(
            f"it has {part}, {next(meanings, 'a tensor that we do not know')}, which an NVFP4 "
            "product leaves out"
        )
    needed = {dialect.codes: "codes", dialect.scales: "block scales"}
    declared = '"per_tensor_scale"' in dialects.torchao_description(parts)
    if dialect not in (TORCHAO, MLX, OLLAMA) or declared:
        needed[dialect.tensor_scale] = "tensor scale"
    if dialect is PANELS:
        needed["weight_shape"] = "shape"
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


def _check_row_major(
    codes: torch.Tensor,
    scales: torch.Tensor,
    header: dict[str, str],
    may_be_comfyui: bool,
) -> None:
    """Under ModelOpt's names, it and comfy-kitchen both write swizzled scales, with no mark."""
    if not can_be_swizzled((len(codes), 2 * codes.shape[1]), scales.shape):
        return
    verdict = evidence.judge(codes, scales)
    # ModelOpt's swizzling leaves this key, but so does any other post-processing of the file.
    suspect = "quantization_config" in header or may_be_comfyui
    if verdict is Verdict.SWIZZLED:
        raise ValueError(
            "its block scales are swizzled, and the file does not say by what. Pass comfyui=True "
            "to load_checkpoint if comfy-kitchen quantised it, or swizzled=True if ModelOpt "
            "exported it with enable_swizzle_layout"
        )
    if verdict is Verdict.UNKNOWN and suspect:
        raise ValueError(
            "neither the file nor its values show whether its block scales are swizzled. Pass "
            "swizzled=True to load_checkpoint if ModelOpt exported it with enable_swizzle_layout, "
            "comfyui=True if comfy-kitchen quantised it, or else swizzled=False"
        )


def _is_swizzled(
    codes: torch.Tensor, scales: torch.Tensor, dialect: Dialect, told: bool | None
) -> bool:
    if dialect is TORCHAO:  # Its swizzled scales never have the row-major shape.
        return scales.shape != (len(codes), 2 * codes.shape[1] // BLOCK)
    return dialect in (COMFYUI, ATOMS) or (dialect in (MODELOPT, COMPRESSED_TENSORS) and bool(told))


def _tensor_scale(parts: Parts, dialect: Dialect) -> float:
    if dialect.tensor_scale not in parts:
        return 1.0
    return _multiplier(parts, dialect, dialect.tensor_scale, "tensor scale")


def input_scale(parts: Parts, dialect: Dialect) -> float | None:
    """None also for an expert that calibration never reached, whose scale is 0 or infinite."""
    part = next((part for part in dialect.input_scales if part in parts), None)
    if part is None or _one_value(parts, part) in (0, math.inf):
        return None
    return _multiplier(parts, dialect, part, "input scale")


def _one_value(parts: Parts, part: str) -> float:
    stored = parts[part]
    values = stored.read().double().flatten().tolist()
    # An expert's fused gate and up projections have a scale each, which are usually made equal.
    if len(values if stored.expert is None else set(values)) != 1:
        raise ValueError(
            f"{part} has shape {list(stored.shape)}, and not one value. Build an "
            "NVFP4Tensor from the rows of each value"
        )
    return float(values[0])


def _multiplier(parts: Parts, dialect: Dialect, part: str, meaning: str) -> float:
    value, divides = _one_value(parts, part), dialect is COMPRESSED_TENSORS
    if not 0 <= value < math.inf or (divides and value == 0):
        raise ValueError(
            f"{part}, its {meaning}, is {value}. It must be positive, and "
            "neither infinite nor NaN. Calibrate and export the model again"
        )
    return 1 / value if divides else value
