"""What each library calls the parts of a layer, and how to tell NVFP4 from other formats."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from common.checkpoints.files import Stored
from common.nvfp4.elements import BLOCK

Parts = Mapping[str, Stored]
"""One layer's tensors, by the last part of their names."""


@dataclass(frozen=True)
class Dialect:
    library: str
    codes: str
    scales: str
    tensor_scale: str


MODELOPT = Dialect("ModelOpt", "weight", "weight_scale", "weight_scale_2")
COMPRESSED_TENSORS = Dialect(
    "compressed-tensors", "weight_packed", "weight_scale", "weight_global_scale"
)
TORCHAO = Dialect("torchao", "_weight_qdata", "_weight_scale", "_weight_per_tensor_scale")

_UNQUANTIZED = ("BF16", "F16", "F32", "F64")
_FOREIGN_CODES = {"qweight": "integers packed by GPTQ or AutoAWQ", "blocks": "MXFP4"}


def group_into_layers(tensors: Mapping[str, Stored]) -> dict[str, Parts]:
    layers: dict[str, dict[str, Stored]] = {}
    for key, stored in tensors.items():
        # gpt-oss joins a layer's name and its part with an underscore.
        layer, _, part = key.rpartition("_" if key.endswith("_blocks") else ".")
        layers.setdefault(layer, {})[part] = stored
    return dict(layers)


def dialect_of(parts: Parts) -> Dialect:
    for dialect in (COMPRESSED_TENSORS, TORCHAO):
        if dialect.codes in parts or dialect.tensor_scale in parts:
            return dialect
    return MODELOPT


def is_quantized(parts: Parts) -> bool:
    dialect = dialect_of(parts)
    if dialect.codes in parts:
        return parts[dialect.codes].dtype not in _UNQUANTIZED
    return bool(parts.keys() & {dialect.scales, dialect.tensor_scale, *_FOREIGN_CODES})


def other_format(parts: Parts) -> str | None:
    """What a layer is, if not NVFP4. One that only lacks a part counts as NVFP4, but damaged."""
    for part, name in _FOREIGN_CODES.items():
        if part in parts:
            return name
    dialect = dialect_of(parts)
    codes, scales = parts.get(dialect.codes), parts.get(dialect.scales)
    if codes and codes.dtype != "U8":
        name = {"F8": "FP8", "I8": "INT8", "I3": "packed integers"}.get(codes.dtype[:2], "unknown")
        return f"{name} (its {dialect.codes} is {codes.dtype})"
    if not codes or not scales:
        return None
    if scales.dtype in ("U8", "F8_E8M0"):
        return "MXFP4 or another MX format (its block scales are powers of two, not E4M3)"
    if scales.dtype != "F8_E4M3":
        return f"integers or another format (its block scales are {scales.dtype}, not E4M3)"
    if len(codes.shape) == 2 and scales.shape == (codes.shape[0], codes.shape[1] / BLOCK):
        return f"FP4 in blocks of {2 * BLOCK} (and not of {BLOCK})"
    return None
