"""A product's operands, in the forms that kernels read them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_COLUMNS, ATOM_ROWS
from common.nvfp4.tensor import NVFP4Tensor, Repack
from common.runtime.launch import Parameter
from common.runtime.tensor_map import TensorMap
from common.sizes import Shape, ceil_div, round_up

OUTPUT_COLUMNS = 16
"""C's rows are padded to this many values: the 32 bytes of the widest store."""

ATOM_K = ATOM_COLUMNS * BLOCK
"""The stretch of K that one 512-byte atom of scales covers."""

TENSOR_SCALES = {"a_tensor_scale": Parameter.POINTER, "b_tensor_scale": Parameter.POINTER}


class Tiling(Protocol):
    """One cluster of CTAs computes a tile of C at a time."""

    @property
    def tile_m(self) -> int: ...
    @property
    def tile_n(self) -> int: ...
    @property
    def cluster(self) -> int: ...


def count_tiles(m: int, n: int, tiling: Tiling) -> tuple[int, int]:
    """Down C, and across it."""
    return ceil_div(m, tiling.tile_m), ceil_div(n, tiling.tile_n)


@dataclass(frozen=True)
class Problem:
    """`c = a @ b.T` on a GPU with `sm_count` SMs. No dimension is 0.

    `c` is contiguous, 32-byte aligned, and padded to a multiple of OUTPUT_COLUMNS.
    """

    a: Any
    """An NVFP4Tensor. The layer's kernels take a matrix of 16-bit floats instead."""
    b: NVFP4Tensor
    c: torch.Tensor
    sm_count: int
    arguments: Mapping[str, torch.Tensor] = field(default_factory=dict)
    """Any further tensors that the kernel takes, such as a bias."""

    @property
    def m(self) -> int:
        return int(self.a.shape[0])

    @property
    def n(self) -> int:
        return self.b.shape[0]

    @property
    def k(self) -> int:
        return self.b.shape[1]

    @property
    def shape(self) -> Shape:
        return self.m, self.n, self.k

    def tensor_scales(self) -> dict[str, Any]:
        return dict(zip(TENSOR_SCALES, (self.a.tensor_scale, self.b.tensor_scale), strict=True))

    def tiles(self, tiling: Tiling) -> tuple[int, int]:
        return count_tiles(self.m, self.n, tiling)

    def persistent_ctas(self, tiling: Tiling) -> int:
        """One CTA on each SM, unless there are fewer tiles than that takes."""
        rows, columns = self.tiles(tiling)
        return min(rows * columns, max(1, self.sm_count // tiling.cluster)) * tiling.cluster


def blank(rows: int, k: int, device: str = "meta") -> NVFP4Tensor:
    """An operand of zeros. On the default device it has shapes and no memory."""
    if device == "meta":
        return _Shapes(rows, k)
    scales = torch.zeros((rows, k // BLOCK), dtype=torch.uint8).view(torch.float8_e4m3fn)
    return NVFP4Tensor(torch.zeros((rows, k // 2), dtype=torch.uint8), scales)


class _Shapes(NVFP4Tensor):
    """It only allocates on the meta device, where torch takes seconds to load its operators."""

    def __init__(self, rows: int, k: int) -> None:
        empty = functools.partial(torch.empty, dtype=torch.uint8, device="meta")
        self._codes = empty((rows, k // 2))
        self._scales = empty((rows, k // BLOCK), dtype=torch.float8_e4m3fn)
        self._tensor_scale, self._layouts = empty((), dtype=torch.float32), {}

    def repacked_scales(self, repack: Repack = scale_layout.swizzle) -> torch.Tensor:
        rows, columns = self._scales.shape
        one_column = repack(torch.zeros((rows, 1), dtype=torch.uint8).view(torch.float8_e4m3fn))
        if one_column.ndim < 3:  # Not a layout of atoms.
            return repack(self._scales)
        down, _, atom = one_column.shape
        return self._codes.new_empty((down, ceil_div(columns, ATOM_COLUMNS), atom))


def code_map(operand: NVFP4Tensor, rows: int, k: int, swizzle: int) -> TensorMap:
    """Boxes of one stage's codes, at coordinates (byte along K, row)."""
    codes = operand.codes
    height, width = codes.shape
    if codes.stride(1) != 1 or codes.stride(0) % 16 or codes.data_ptr() % 16:
        # TMA needs each row on a 16-byte boundary. It never reads the padding.
        codes = codes.new_empty((height, round_up(width, 16)))[:, :width].copy_(codes)
    return TensorMap(codes, box=(rows, k // 2), swizzle=swizzle)


def scale_map(operand: NVFP4Tensor, rows: int, k: int) -> TensorMap:
    """Boxes of whole atoms of cuBLASLt's layout, at coordinates (0, 0, k / 64, row / 128).

    A side of a box holds at most 256 elements, so each 512-byte atom is described as 4 × 128.
    """
    atoms = operand.repacked_scales()
    return TensorMap(
        atoms.view(*atoms.shape[:2], 4, 128), box=(ceil_div(rows, ATOM_ROWS), k // ATOM_K, 4, 128)
    )
