"""A checkpoint's NVFP4 layers, read from disk one at a time."""

from __future__ import annotations

import difflib
import functools
import json
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from common.checkpoints import config, dialects, experts, layer
from common.checkpoints.dialects import AWQ_SCALE, COMFYUI, MODELOPT, Dialect, Parts
from common.checkpoints.files import CheckpointError, Stored, find_tensors
from common.nvfp4.tensor import NVFP4Tensor


class NoSuchLayerError(CheckpointError, KeyError):
    """The checkpoint has no NVFP4 layer of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes.


def load_checkpoint(
    path: str | os.PathLike[str], *, swizzled: bool | None = None, comfyui: bool | None = None
) -> Checkpoint:
    """Open a safetensors file or a sharded folder of NVFP4 weights.

    It may be from ModelOpt, compressed-tensors, torchao, Quark, ComfyUI, MLX, Ollama or our own
    layers. The result maps a layer's name, such as "model.layers.0.mlp.up_proj", to its weights.
    Expert 3 of a stack is "<name>.3".

    `swizzled` says whether ModelOpt's export was given `enable_swizzle_layout`. `comfyui` says
    whether comfy-kitchen quantised the file, for one that has lost ComfyUI's marks. A look-up
    asks for them if it needs them.
    """
    checkpoint = Checkpoint(Path(path).expanduser(), swizzled, comfyui)
    checkpoint.check_has_layers()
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

    def __init__(
        self, path: Path, swizzled: bool | None = None, comfyui: bool | None = None
    ) -> None:
        self.path, self._swizzled, self._comfyui = path, swizzled, comfyui
        self._layers = dialects.group_into_layers(find_tensors(path))
        self._config = config.read(path)
        self._nvfp4: dict[str, Parts] = {}
        self.other_formats: dict[str, str] = {}
        """The layers and lone tensors that are quantised, but not to NVFP4, and what each is."""
        self.packed_experts: list[str] = []
        """The blocks that are stored as the `state_dict` of a `ladder.nn.Experts`."""
        for name, parts in self._layers.items():
            self._sort(name, parts)

    def check_has_layers(self) -> None:
        if not self._nvfp4:
            matrices = (name for name, parts in self._layers.items() if _is_linear(parts))
            example = next(iter(self.other_formats or matrices), None)
            why = "" if example is None else f": {self._why_absent(example)}"
            raise CheckpointError(f"{self.path} has no NVFP4 layer{why}")

    def __getitem__(self, name: str) -> NVFP4Tensor:
        if AWQ_SCALE in self._parts(name):
            raise CheckpointError(
                f"layer {name} of {self.path} has AWQ's {AWQ_SCALE}, so its weights alone give "
                "the wrong product. Get both with `weights, scale = checkpoint.awq_layer(name)`, "
                "and quantise `x * scale` in place of x"
            )
        return self._read(name)

    def gate_and_up(self, name: str) -> list[NVFP4Tensor]:
        """A fused expert's matrix, or its two halves if each has a tensor scale of its own."""
        parts = self._parts(name)
        stored = parts.get(part := self._dialect(parts).tensor_scale)
        if (
            not stored
            or stored.expert is None
            or math.prod(stored.shape) != 2
            or AWQ_SCALE in parts
        ):
            return [self[name]]
        halves = []
        for half in (0, 1):
            whole = self._read(name, {**parts, part: replace(stored, element=half)})
            codes, scales, tensor_scale = whole.memory()
            halves.append(NVFP4Tensor(codes.chunk(2)[half], scales.chunk(2)[half], tensor_scale))
        return halves

    def awq_layer(self, name: str) -> tuple[NVFP4Tensor, torch.Tensor]:
        """The weights, and the FP32 factor for each input. It is 1 for a layer that has none."""
        weights, stored = self._read(name), self._parts(name).get(AWQ_SCALE)
        return weights, stored.read().float() if stored else torch.ones(weights.shape[1])

    def bias(self, name: str) -> torch.Tensor | None:
        stored = self._parts(name).get("bias")
        return stored.read() if stored else None

    def input_scale(self, name: str) -> float | None:
        """The tensor scale that calibration chose for the layer's inputs, if there is one."""
        parts = self._parts(name)
        try:
            return layer.input_scale(parts, self._dialect(parts))
        except ValueError as error:
            raise CheckpointError(f"layer {name} of {self.path}: {error}") from None

    def unquantized(self) -> dict[str, Stored]:
        """By their keys, the tensors that are in no quantised layer, less the cache's scales."""
        return {
            stored.key: stored
            for parts in self._layers.values()
            if not dialects.is_quantized(parts)
            for part, stored in parts.items()
            if part not in dialects.CACHE_SCALES or math.prod(stored.shape) > 1
        }

    def saved_notes(self) -> dict[str, Any]:
        """What `save_pretrained` noted in the header, if it was a model of ours."""
        return dict(json.loads(self._header.get(dialects.OUR_MARK, "{}")))

    def __iter__(self) -> Iterator[str]:
        return iter(self._nvfp4)

    def __len__(self) -> int:
        return len(self._nvfp4)

    def __contains__(self, name: object) -> bool:
        return name in self._nvfp4  # Mapping's own would read the layer.

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._nvfp4:  # Mapping's own would search every name for a near one.
            return default
        return self[name]

    def __repr__(self) -> str:
        libraries = {self._dialect(parts).library for parts in self._nvfp4.values()}
        return (
            f"<Checkpoint {self.path.name}: {len(self)} NVFP4 layer{'s' * (len(self) > 1)} in the "
            f"format of {' and '.join(sorted(libraries))}>"
        )

    def _sort(self, name: str, parts: Parts) -> None:
        """Every tensor that may be quantised ends up in `_nvfp4` or in `other_formats`."""
        if dialects.is_quantized(parts):
            stack = experts.split(parts)
            if what := dialects.other_format(stack[0] if stack else parts):
                self.other_formats[name] = what
                return
            each = {f"{name}.{expert}": own for expert, own in enumerate(stack)}
            self._nvfp4 |= each or {name: parts}
            return  # A look-up refuses any part that it does not use.
        if parts.keys() >= {*dialects.EXPERTS_PANELS}:
            self.packed_experts.append(name)
            self.other_formats[name] = "the state_dict of a ladder.nn.Experts"
            return
        for part, stored in parts.items():
            if part != dialects.COMFYUI_MARK and dialects.may_hold_codes(stored):
                what = f"a tensor of {stored.dtype} that is no part of a layer that we know"
                self.other_formats[stored.key] = what

    @property
    def _header(self) -> dict[str, str]:
        parts = next(iter((self._nvfp4 or self._layers).values()))
        return next(iter(parts.values())).metadata

    @functools.cached_property
    def _may_be_comfyui(self) -> bool:
        """Not if we were told, or transformers saved it, or any layer's scales lack the padding."""
        if (
            self._comfyui is False
            or dialects.OUR_MARK in self._header
            or "model_type" in self._config
        ):
            return False
        return all(
            layer.can_be_swizzled(dialects.matrix_shape(codes), scales.shape)
            for parts in self._nvfp4.values()
            if (codes := parts.get(MODELOPT.codes)) and (scales := parts.get(MODELOPT.scales))
        )

    def _dialect(self, parts: Parts) -> Dialect:
        dialect = dialects.dialect_of(parts)
        if self._comfyui is None or dialect not in (MODELOPT, COMFYUI):
            return dialect
        return COMFYUI if self._comfyui else MODELOPT

    def _parts(self, name: str) -> Parts:
        if name not in self._nvfp4:
            raise NoSuchLayerError(f"in {self.path}, {self._why_absent(name)}")
        return self._nvfp4[name]

    def _why_absent(self, name: str) -> str:
        if name in self.packed_experts:
            return f"{name} is a whole ladder.nn.Experts, which ladder.nn.from_pretrained reads"
        if name in self.other_formats:
            return (
                f"layer {name} is {self.other_formats[name]}. Dequantise it with the library that "
                "wrote it, and call ladder.quantize on the values"
            )
        if f"{name}.0" in self._nvfp4:
            return f"{name} is a stack of experts. Ask for one, such as '{name}.0'"
        if name in self._layers:
            return (
                f"layer {name} is not quantised. Read it with safetensors, and call "
                "ladder.quantize on it"
            )
        (nearest,) = difflib.get_close_matches(str(name), self._nvfp4, n=1, cutoff=0)
        return f"there is no layer {name!r}. The nearest name is {nearest!r}"

    def _read(self, name: str, parts: Parts | None = None) -> NVFP4Tensor:
        parts = parts or self._parts(name)
        try:
            if rotation := config.online_transform(self._config, name):
                raise ValueError(
                    f"the transform_config of its config.json puts the rotation {rotation} round "
                    "it, which an NVFP4 product leaves out"
                )
            return layer.assemble(parts, self._dialect(parts), self._swizzled, self._may_be_comfyui)
        except (ValueError, TypeError) as error:
            raise CheckpointError(f"layer {name} of {self.path}: {error}") from None


def _is_linear(parts: Parts) -> bool:
    return "weight" in parts and len(parts["weight"].shape) == 2
