"""The weights as the layer's kernels read them: in the panels of `common.nvfp4.panels`."""

from __future__ import annotations

from typing import NamedTuple

import torch

from common.nvfp4.panels import (
    CODE_BYTES,
    PANEL_BYTES,
    SIDE,
    pack_panels,
    row_exponents,
    unpack_panels,
)
from common.nvfp4.tensor import NVFP4Tensor

__all__ = [
    "CODE_BYTES",
    "PANEL_BYTES",
    "SIDE",
    "PackedWeight",
    "kept_with",
    "pack_panels",
    "row_exponents",
    "unpack",
]


class PackedWeight(NamedTuple):
    """An [N, K] NVFP4 matrix, as the layer's kernels read it."""

    panels: torch.Tensor
    """uint8 [panels down, panels across, PANEL_BYTES], padded with zeros."""
    exponents: torch.Tensor
    """uint8 [N]: the exponent field of each row's largest block scale, which FP8 needs."""
    tensor_scale: torch.Tensor
    k: int


def unpack(weight: PackedWeight) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes and the block scales that were packed."""
    return unpack_panels(weight.panels, len(weight.exponents), weight.k)


def kept_with(weight: NVFP4Tensor) -> PackedWeight:
    """The tensor's own packed copy, made at its first use and again after each edit."""
    panels, exponents = weight.repacked(pack_panels), weight.repacked_scales(row_exponents)
    return PackedWeight(panels, exponents, weight.tensor_scale, 2 * weight.memory()[0].shape[1])
