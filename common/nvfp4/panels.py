"""The weights' codes and scales, in the order in which the layer's threads take them.

wgmma reads the activations from shared memory as TMA left them, so the order along K is theirs.
The weights can be arranged to suit: 64 rows by 64 values become one run of bytes, in which each
thread finds the register fragments of four MMAs in a single load. No bit is changed or added.

A `state_dict` holds this order, so another order needs another name there.
"""

from __future__ import annotations

import torch
from torch.nn.functional import pad

from common.nvfp4 import elements
from common.nvfp4.elements import BLOCK

SIDE = 64
"""A panel is this many rows of the weights, by this many values along K."""
CODE_BYTES = SIDE * SIDE // 2
PANEL_BYTES = CODE_BYTES + SIDE * SIDE // BLOCK

# A row is (panel, warp, lower, g), and lane 4g + t holds rows g and g + 8 of its warp's 16.
# A code's place along K is (panel, MMA, right, t, odd), and a scale's is (panel, word, MMA).
_CODES = ((4, 2, 8), (4, 2, 4, 2), (0, 4, 1, 3, 7, 5, 8, 6, 2))
_SCALES = ((4, 2, 8), (2, 2), (0, 4, 1, 3, 5, 2, 6))
_Order = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]


def panels_shape(n: int, k: int) -> tuple[int, int, int]:
    return (n + SIDE - 1) // SIDE, (k + SIDE - 1) // SIDE, PANEL_BYTES


def pack_panels(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    down, across, _ = panels_shape(len(codes), 2 * codes.shape[1])
    nibbles = _arrange(elements.unpack(codes), _CODES, down, across, SIDE)
    scales = _arrange(scales.view(torch.uint8), _SCALES, down, across, SIDE // BLOCK)
    return torch.cat([elements.pack(nibbles), scales], dim=1).view(down, across, PANEL_BYTES)


def row_exponents(scales: torch.Tensor) -> torch.Tensor:
    return pad(scales.view(torch.uint8), (0, 1)).amax(dim=1) >> 3  # The zero is for K = 0.


def unpack_panels(panels: torch.Tensor, n: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes and the block scales of the [n, k] matrix that was packed."""
    down, across, _ = panels.shape
    codes, scales = panels.flatten(0, 1).tensor_split([CODE_BYTES], dim=1)
    nibbles = _restore(elements.unpack(codes), _CODES, down, across)[:n, :k]
    scales = _restore(scales, _SCALES, down, across)[:n, : k // BLOCK]
    return elements.pack(nibbles), scales.contiguous().view(torch.float8_e4m3fn)


def _arrange(
    matrix: torch.Tensor, order: _Order, down: int, across: int, width: int
) -> torch.Tensor:
    rows, columns, axes = order
    padded = pad(matrix, (0, across * width - matrix.shape[1], 0, down * SIDE - len(matrix)))
    split = padded.reshape(down, *rows, across, *columns)
    return split.permute(axes).reshape(down * across, SIDE * width)


def _restore(panels: torch.Tensor, order: _Order, down: int, across: int) -> torch.Tensor:
    rows, columns, axes = order
    sizes = (down, *rows, across, *columns)
    split = panels.reshape([sizes[axis] for axis in axes]).movedim(tuple(range(len(axes))), axes)
    return split.reshape(down * SIDE, across * panels.shape[1] // SIDE)
