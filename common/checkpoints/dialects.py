"""What each library calls the parts of a layer, and how to tell NVFP4 from other formats."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from common.checkpoints.files import Stored
from common.nvfp4.elements import BLOCK

Parts = Mapping[str, Stored]
"""One layer's tensors, by the last part of their names."""


CACHE_SCALES = {"q_scale", "k_scale", "v_scale", "k_bias", "v_bias", "output_scale", "prob_scale"}
"""They are for rounding attention's cache or a layer's result, which we leave in 16 bits."""
COMFYUI_MARK = "comfy_quant"
OUR_MARK = "nvfp4_ladder"
"""A key in the header of a file that `save_pretrained` wrote from our layers."""
AWQ_SCALE = "pre_quant_scale"
_ANY_LAYERS = {"bias", "input_scale", "weight_shape", AWQ_SCALE, COMFYUI_MARK, *CACHE_SCALES}


@dataclass(frozen=True)
class Dialect:
    library: str
    codes: str
    scales: str
    tensor_scale: str
    input_scales: tuple[str, ...] = ("input_scale_2", "input_scale")
    """The activations' tensor scale is the first of these that a layer has. Quark has both."""
    more: tuple[str, ...] = ()

    @property
    def parts(self) -> set[str]:
        """All that a layer may hold."""
        own = {self.codes, self.scales, self.tensor_scale, *self.input_scales, *self.more}
        return own | _ANY_LAYERS


MODELOPT = Dialect("ModelOpt", "weight", "weight_scale", "weight_scale_2")
COMFYUI = replace(MODELOPT, library="ComfyUI")
"""ModelOpt's names, but the even index is in the high nibble, and the scales are swizzled."""
COMPRESSED_TENSORS = Dialect(
    "compressed-tensors",
    "weight_packed",
    "weight_scale",
    "weight_global_scale",
    ("input_global_scale",),
)
TORCHAO = Dialect(
    "torchao",
    "_weight_qdata",
    "_weight_scale",
    "_weight_per_tensor_scale",
    ("_weight_act_per_tensor_scale",),
)
MLX = Dialect("MLX", "weight", "scales", "")
OLLAMA = Dialect("Ollama", "weight", "weight.scale", "weight.global_scale")
PANELS = Dialect(
    "ladder.nn", "weight_panels", "weight_panels", "weight_scale_2", more=("weight_exponents",)
)
ATOMS = Dialect("ladder.nn", "weight_codes", "weight_atoms", "weight_scale_2")
"""These two are a layer's own `state_dict`, in the layouts that its kernels read."""
EXPERTS_PANELS = ("gate_up_panels", "down_panels")
"""The codes in the `state_dict` of a `ladder.nn.Experts`."""

_UNQUANTIZED = ("BF16", "F16", "F32", "F64")
_NEVER_CODES = (*_UNQUANTIZED, "I64", "U64", "BOOL", "C64")
_VALUES_AN_ELEMENT = {"F4": 1, "U8": 2, "I8": 2, "U32": 8}
_FOREIGN_CODES = {
    "qweight": "integers packed by GPTQ or AutoAWQ",
    "blocks": "MXFP4",
    "weight.absmax": "quantised by bitsandbytes",
    "weight.bias": "Ollama's integers",
    "biases": "MLX's integers",
}

_TORCHAO_KEY = re.compile(
    r"(?P<module>.*\.|)_(?P<name>\w+?)_(?P<part>qdata|(act_)?(per_tensor_|pre_)?scale)"
)
_JOINED_KEY = re.compile(
    r"(?P<layer>.*[^._])_(?P<part>blocks|pre_quant_scale|weight(_packed|_zero_point|\w*_scale\w*)?)"
)
_DOTTED_KEY = re.compile(r"(?P<layer>.*)\.weight\.(?P<part>.+)")


def group_into_layers(tensors: Mapping[str, Stored]) -> dict[str, Parts]:
    """Each tensor under a quantised layer's name is one of its parts, known to us or not."""
    places = {key: _place(key) for key in tensors}
    joined = {layer for key, (layer, part) in places.items() if key == f"{layer}_{part}"}
    # Beside `experts.down_proj_weight_scale`, the codes are plain `experts.down_proj`.
    places |= {key: (key, "weight") for key in joined & places.keys()}
    layers = _grouped(tensors, places)

    stems: dict[str, tuple[str, str]] = {}
    for layer, parts in layers.items():
        if not is_quantized(parts) or parts.keys() & _FOREIGN_CODES:
            continue
        stems[f"{layer}."] = layer, ""
        if layer in joined:
            stems[f"{layer}_"] = layer, ""
        if (codes := parts.get(TORCHAO.codes)) is not None:
            stems[codes.key.removesuffix("qdata")] = layer, "_weight_"
    for key, (own, _) in places.items():
        if f"{own}." not in stems:
            ends = (found.end() for found in re.finditer(r"[._]", key))
            for stem in (key[:end] for end in ends if key[:end] in stems):  # The longest wins.
                if stem.endswith(".") or "." not in key[len(stem) :]:
                    places[key] = stems[stem][0], stems[stem][1] + key[len(stem) :]
    return _grouped(tensors, places)


def _grouped(tensors: Mapping[str, Stored], places: dict[str, tuple[str, str]]) -> dict[str, Parts]:
    layers: dict[str, dict[str, Stored]] = {}
    for key, (layer, part) in places.items():
        layers.setdefault(layer, {})[part] = tensors[key]
    return dict(layers)


def _place(key: str) -> tuple[str, str]:
    """A module with several weights, such as fused experts, joins each to its parts with a `_`."""
    if found := _TORCHAO_KEY.fullmatch(key):
        layer = f".{found['module']}{found['name']}".removesuffix(".weight")[1:]
        return layer, f"_weight_{found['part']}"
    if found := _JOINED_KEY.fullmatch(key):
        return found["layer"], found["part"]
    if found := _DOTTED_KEY.fullmatch(key):  # bitsandbytes and Ollama
        return found["layer"], f"weight.{found['part']}"
    layer, _, part = key.rpartition(".")
    return layer, part


def dialect_of(parts: Parts) -> Dialect:
    for dialect in (COMPRESSED_TENSORS, TORCHAO):
        if dialect.codes in parts or dialect.tensor_scale in parts:
            return dialect
    for dialect in (PANELS, ATOMS, OLLAMA):
        if dialect.scales in parts or (dialect is ATOMS and dialect.codes in parts):
            return dialect
    if MLX.scales in parts and MLX.codes in parts and MODELOPT.scales not in parts:
        return MLX
    # ModelOpt can write ComfyUI's mark into the header too, but then adds a key of its own.
    header = next(iter(parts.values())).metadata if parts else {}
    marked = "_quantization_metadata" in header and "quantization_config" not in header
    return COMFYUI if marked or COMFYUI_MARK in parts else MODELOPT


def torchao_description(parts: Parts) -> str:
    """The JSON in which torchao gives a weight's class and lists its parts, or ""."""
    for stored in parts.values():
        if found := _TORCHAO_KEY.fullmatch(stored.key):
            return stored.metadata.get(f"{found['module']}{found['name']}", "")
    return ""


def is_quantized(parts: Parts) -> bool:
    dialect = dialect_of(parts)
    if dialect.codes in parts:
        return parts[dialect.codes].dtype not in _UNQUANTIZED
    # An unquantised module may well have a parameter called `biases` or `blocks`.
    named = parts.keys() & {dialect.scales, dialect.tensor_scale}
    return bool(named) or any(may_hold_codes(parts[p]) for p in parts.keys() & _FOREIGN_CODES)


def may_hold_codes(stored: Stored) -> bool:
    """Floats of 16 bits or more do not, and nor do indices, masks or single numbers."""
    fewest_axes = 2 if stored.dtype == "I32" else 1
    return stored.dtype not in _NEVER_CODES and len(stored.shape) >= fewest_axes


def matrix_shape(codes: Stored) -> tuple[int, ...]:
    """The shape of the 4-bit values that `codes` holds."""
    *rows, packed = codes.shape or (0,)
    return (*rows, packed * _VALUES_AN_ELEMENT.get(codes.dtype, 0))


def other_format(parts: Parts) -> str | None:
    """What a layer is, if not NVFP4. One that only lacks a part counts as NVFP4, but damaged."""
    for part, name in _FOREIGN_CODES.items():
        if part in parts:
            return name
    dialect = dialect_of(parts)
    if dialect in (PANELS, ATOMS):
        return None
    codes, scales = parts.get(dialect.codes), parts.get(dialect.scales)
    block = _block_length(codes, scales) if codes and scales else None
    # Of the formats that we know, only NVFP4 has two levels of scales, or MLX's blocks of 16.
    plain = dialect.tensor_scale in parts or (dialect in (MLX, OLLAMA) and block == BLOCK)
    if codes and codes.dtype not in ("U8", "F4") and not (plain and block == BLOCK):
        kinds = {"F8": "FP8", "I8": "INT8", "I3": "packed integers"}
        kind = kinds.get(codes.dtype[:2])
        if dialect in (MLX, OLLAMA):
            kind = f"another of {dialect.library}'s formats"
        return f"{kind or 'unknown'} (its {dialect.codes} is {codes.dtype})"
    if not codes or not scales:
        return None
    plain |= '"NVFP4Tensor"' in torchao_description(parts)
    plain |= block == BLOCK and dialect is not TORCHAO  # A look-up will miss its tensor scale.
    if scales.dtype == "F8_E8M0" or (scales.dtype == "U8" and (block == 2 * BLOCK or not plain)):
        return "MXFP4 or another MX format (its block scales are powers of two, not E4M3)"
    if scales.dtype not in ("F8_E4M3", "U8"):
        return f"integers or another format (its block scales are {scales.dtype}, not E4M3)"
    if block == 2 * BLOCK:
        return f"FP4 in blocks of {2 * BLOCK} (and not of {BLOCK})"
    return None


def _block_length(codes: Stored, scales: Stored) -> float | None:
    """The values for each scale, if the scales have a row for each row of the codes."""
    *rows, k = matrix_shape(codes)
    if not rows or tuple(rows) != scales.shape[:-1] or not scales.shape[-1]:
        return None
    return k / scales.shape[-1]
