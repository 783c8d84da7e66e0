"""A checkpoint's NVFP4 layers, read from disk one at a time."""

from __future__ import annotations

import difflib
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from common.checkpoints import convert, dialects
from common.checkpoints.dialects import COMPRESSED_TENSORS, TORCHAO, Parts
from common.checkpoints.files import CheckpointError, find_tensors
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_COLUMNS, ATOM_ROWS
from common.nvfp4.tensor import NVFP4Tensor

_AWQ_SCALE = "pre_quant_scale"
_CHANGES_THE_PRODUCT = {
    "svdquant_lora_a": "SVDQuant's low-rank term",
    "weight_zero_point": "a zero point for each block",
    "weight_g_idx": "another order of the columns",
}


class NoSuchLayerError(CheckpointError, KeyError):
    """The checkpoint has no NVFP4 layer of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes.


def load_checkpoint(path: str | os.PathLike[str], *, swizzled: bool | None = None) -> Checkpoint:
    """Open a safetensors file or a sharded folder from ModelOpt, compressed-tensors or torchao.

    The result maps a layer's name, such as "model.layers.0.mlp.up_proj", to its weights.
    `swizzled` says whether ModelOpt's export was given `enable_swizzle_layout`.
    """
    checkpoint = Checkpoint(Path(path).expanduser(), swizzled)
    if others := checkpoint.other_formats:
        name, what = next(iter(others.items()))
        warnings.warn(
            f"{path} has layers in other formats, which are left out: {name} is {what}. "
            f".other_formats lists all {len(others)}",
            stacklevel=2,
        )
    return checkpoint


class Checkpoint(Mapping[str, NVFP4Tensor]):
    """Each look-up reads one layer into a new [outputs, inputs] tensor on the CPU."""

    def __init__(self, path: Path, swizzled: bool | None = None) -> None:
        self.path, self._swizzled = path, swizzled
        self._layers = dialects.group_into_layers(find_tensors(path))
        formats = {
            name: dialects.other_format(parts)
            for name, parts in self._layers.items()
            if dialects.is_quantized(parts)
        }
        self.other_formats = {name: what for name, what in formats.items() if what}
        """The layers that are quantised, but not to NVFP4, and what each is."""
        self._nvfp4 = {name: self._layers[name] for name, what in formats.items() if not what}
        if not self._nvfp4:
            matrices = (name for name, parts in self._layers.items() if _is_linear(parts))
            example = next(iter(self.other_formats or matrices), None)
            why = "" if example is None else f": {self._why_absent(example)}"
            raise CheckpointError(f"{path} has no NVFP4 layer{why}")

    def __getitem__(self, name: str) -> NVFP4Tensor:
        if _AWQ_SCALE in self._parts(name):
            raise CheckpointError(
                f"layer {name} of {self.path} has AWQ's {_AWQ_SCALE}, so its weights alone give "
                "the wrong product. Get both with `weights, scale = checkpoint.awq_layer(name)`, "
                "and quantise `x * scale` in place of x"
            )
        return self._read(name)

    def awq_layer(self, name: str) -> tuple[NVFP4Tensor, torch.Tensor]:
        """The weights, and the FP32 factor for each input. It is 1 for a layer that has none."""
        weights, stored = self._read(name), self._parts(name).get(_AWQ_SCALE)
        return weights, stored.read().float() if stored else torch.ones(weights.shape[1])

    def __iter__(self) -> Iterator[str]:
        return iter(self._nvfp4)

    def __len__(self) -> int:
        return len(self._nvfp4)

    def __contains__(self, name: object) -> bool:
        return name in self._nvfp4  # Mapping's own would read the layer.

    def __repr__(self) -> str:
        libraries = {dialects.dialect_of(parts).library for parts in self._nvfp4.values()}
        return (
            f"<Checkpoint {self.path.name}: {len(self)} NVFP4 layer{'s' * (len(self) > 1)} in the "
            f"format of {' and '.join(sorted(libraries))}>"
        )

    def _parts(self, name: str) -> Parts:
        if name not in self._nvfp4:
            raise NoSuchLayerError(f"in {self.path}, {self._why_absent(name)}")
        return self._nvfp4[name]

    def _why_absent(self, name: str) -> str:
        if name in self.other_formats:
            return (
                f"layer {name} is {self.other_formats[name]}. Dequantise it with the library that "
                "wrote it, and call ladder.quantize on the values"
            )
        if name in self._layers:
            return (
                f"layer {name} is not quantised. Read it with safetensors, and call "
                "ladder.quantize on it"
            )
        (nearest,) = difflib.get_close_matches(str(name), self._nvfp4, n=1, cutoff=0)
        return f"there is no layer {name!r}. The nearest name is {nearest!r}"

    def _read(self, name: str) -> NVFP4Tensor:
        parts = self._parts(name)
        try:
            return _assemble(parts, self._swizzled)
        except (ValueError, TypeError) as error:
            raise CheckpointError(f"layer {name} of {self.path}: {error}") from None


def _is_linear(parts: Parts) -> bool:
    return "weight" in parts and len(parts["weight"].shape) == 2


def _assemble(parts: Parts, swizzled: bool | None) -> NVFP4Tensor:
    dialect = dialects.dialect_of(parts)
    for part, meaning in _CHANGES_THE_PRODUCT.items():
        if part in parts:
            raise ValueError(f"it has {part}, {meaning}, which an NVFP4 product leaves out")
    needed = {dialect.codes: "codes", dialect.scales: "block scales"}
    if dialect is not TORCHAO or _declares_tensor_scale(parts):
        needed[dialect.tensor_scale] = "tensor scale"
    for part, meaning in needed.items():
        if part not in parts:
            raise ValueError(
                f"{part}, its {meaning}, is missing. If this is one shard, open the whole folder"
            )

    codes, scales = parts[dialect.codes].read(), parts[dialect.scales].read()
    convert.check_one_matrix(codes)
    if _is_swizzled(parts, swizzled):
        scales = convert.unswizzle(scales, codes)
    return NVFP4Tensor(codes, scales, _tensor_scale(parts))


def _declares_tensor_scale(parts: Parts) -> bool:
    """It is optional in torchao, which lists a weight's parts in the file's metadata."""
    stored = next(iter(parts.values()))
    return '"per_tensor_scale"' in stored.metadata.get(
        f"{stored.key.rpartition('.')[0]}.weight", ""
    )


def _is_swizzled(parts: Parts, told: bool | None) -> bool:
    dialect = dialects.dialect_of(parts)
    (rows, packed), scales = parts[dialect.codes].shape, parts[dialect.scales]
    if dialect is TORCHAO:  # Its swizzled scales never have the row-major shape.
        return scales.shape != (rows, 2 * packed // BLOCK)
    # ModelOpt's may, and the only trace is this key, which any post-processing of the file adds.
    whole_atoms = math.prod(scales.shape) % (ATOM_ROWS * ATOM_COLUMNS) == 0
    if told is None and whole_atoms and "quantization_config" in scales.metadata:
        raise ValueError(
            "the file does not say whether its block scales are swizzled. Pass swizzled=True to "
            "load_checkpoint if it was exported with enable_swizzle_layout, or else swizzled=False"
        )
    return bool(told)


def _tensor_scale(parts: Parts) -> float:
    dialect = dialects.dialect_of(parts)
    if not (stored := parts.get(dialect.tensor_scale)):
        return 1.0
    if math.prod(stored.shape) != 1:
        raise ValueError(
            f"{dialect.tensor_scale} has shape {list(stored.shape)}, and not one value"
        )
    value, divides = float(stored.read()), dialect is COMPRESSED_TENSORS
    if not 0 <= value < math.inf or (divides and value == 0):
        raise ValueError(
            f"{dialect.tensor_scale}, its tensor scale, is {value}. It must be positive, and "
            "neither infinite nor NaN. Calibrate and export the model again"
        )
    return 1 / value if divides else value
