"""The block's operands. The experts' weights are in the panels that the layer's kernels read."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import torch

from common.nvfp4.panels import pack_panels, unpack_panels
from common.nvfp4.tensor import NVFP4Tensor

Activation: TypeAlias = Literal["silu", "gelu_tanh"]
HALF_STRIP = 8
"""A thread's two rows of an MMA are this far apart, in a warp's strip of 16."""


class Projection(NamedTuple):
    """E matrices of [N, K]. In a gated one, 8 rows of the gate and 8 of `up` take turns."""

    panels: torch.Tensor
    """uint8 [E, panels down, panels across, PANEL_BYTES]."""
    scales: torch.Tensor
    """FP32 [E, 2]: the tensor scales of each strip's upper and lower 8 rows."""
    bias: torch.Tensor | None
    """[E, N], in the order of the rows."""


class Weights(NamedTuple):
    """A block's experts."""

    gate_up: Projection
    down: Projection
    intermediate: int
    activation: Activation


class Call(NamedTuple):
    """What the block is called with."""

    x: torch.Tensor
    """[tokens, hidden]."""
    index: torch.Tensor  # type: ignore[assignment]
    weights: torch.Tensor
    """These two are [tokens, top k]."""


def interleave(rows: torch.Tensor) -> torch.Tensor:
    """Put each feature's gate and `up` in one thread's two rows. The gate's rows come first."""
    return torch.unflatten(rows, 0, (2, -1, HALF_STRIP)).transpose(0, 1).flatten(0, 2)


def separate(rows: torch.Tensor) -> torch.Tensor:
    """Undo `interleave`."""
    return torch.unflatten(rows, 0, (-1, 2, HALF_STRIP)).transpose(0, 1).flatten(0, 2)


def pack(*halves: NVFP4Tensor, gated: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """One expert's panels and two scales, from a whole matrix or from a gate and an `up`."""
    codes, scales = (torch.cat([half.parts()[part] for half in halves]) for part in (0, 1))
    if gated:
        codes, scales = interleave(codes), interleave(scales)
    tensor_scales = torch.stack([halves[0].tensor_scale, halves[-1].tensor_scale])
    return pack_panels(codes, scales), tensor_scales


def unpack(projection: Projection, expert: int, n: int, k: int, gated: bool) -> list[NVFP4Tensor]:
    """A copy of one expert's gate and `up`, or of its one matrix, in the standard order."""
    panels, tensor_scales = projection.panels[expert], projection.scales[expert]
    codes, scales = unpack_panels(panels, n, k)
    parts = [codes, scales.view(torch.uint8)]
    pieces = [separate(part).chunk(2) if gated else (part,) for part in parts]
    return [
        NVFP4Tensor.of_parts(codes, scales, scale.clone())
        for codes, scales, scale in zip(*pieces, tensor_scales, strict=False)
    ]
