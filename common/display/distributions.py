"""Pictures of what quantisation does to values."""

from __future__ import annotations

import torch

from common.display.style import BLUE, GREY, ORANGE, PALE, Picture, canvas
from common.nvfp4.elements import BLOCK, E2M1_VALUES
from common.nvfp4.tensor import NVFP4Tensor


def blocks(x: torch.Tensor, quantized: NVFP4Tensor, row: int = 0, count: int = 3) -> Picture:
    """The first blocks of a row, each over the 15 values that its scale lets it take."""
    picture, axes = canvas("Each block of 16 gets a ruler of its own", 3.8)
    for block in range(count):
        step = float(quantized.scales[row, block].float() * quantized.tensor_scale)
        levels = [value * step for value in E2M1_VALUES]
        axes.hlines(levels, block * BLOCK - 0.3, (block + 1) * BLOCK - 0.7, color=PALE)
    along = range(count * BLOCK)
    before, after = x[row, : len(along)], quantized.dequantize()[row, : len(along)]
    axes.vlines(along, before, after, color=GREY)
    axes.plot(along, before, "o", color=BLUE, markersize=4, label="weight")
    axes.plot(along, after, "_", color=ORANGE, markersize=9, markeredgewidth=2, label="in NVFP4")
    axes.set(xlabel="position along K", ylabel="value")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return picture


def row_errors(exact: torch.Tensor, outputs: dict[str, torch.Tensor]) -> Picture:
    """How far each token's outputs are from the exact ones, for two ways of computing them."""
    picture, axes = canvas("The error of each token's output", 3.4)
    for (name, output), colour, marker in zip(outputs.items(), (BLUE, ORANGE), "os", strict=False):
        errors = 100 * (output - exact).norm(dim=1) / exact.norm(dim=1)
        axes.plot(errors, marker, color=colour, markersize=4, label=name)
    axes.set(xlabel="token", ylabel="error, % of the output's norm", ylim=(0, None))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return picture
