"""The description of a tensor that TMA copies boxes from or to."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from common.runtime.targets import TARGETS

SWIZZLES = (0, 32, 64, 128)
PROMOTIONS = (0, 64, 128, 256)


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A strided tensor, and the box that one TMA instruction moves.

    `box` is in the tensor's own order of dimensions. Instructions, like the driver, list
    coordinates the other way round: the contiguous dimension first.
    `swizzle` is the width in bytes of the pattern in shared memory, or 0 for none.
    `promotion` is the least that a miss in the L2 fetches from DRAM, in bytes, or 0 for no least.
    """

    tensor: torch.Tensor
    box: tuple[int, ...]
    swizzle: int = 0
    promotion: int = 128

    def __post_init__(self) -> None:
        if self.promotion not in PROMOTIONS:
            raise ValueError(f"a promotion of {self.promotion} bytes is none of {PROMOTIONS}")
        if len(self.box) != self.tensor.ndim:
            raise ValueError(f"a box of {self.box} does not fit {self.tensor.ndim} dimensions")
        if self.tensor.ndim and self.tensor.shape[-1] > 1 and self.tensor.stride(-1) != 1:
            raise ValueError("a tensor map's last dimension must be contiguous")
        check_tiled(
            self.tensor.data_ptr(),
            8 * self.tensor.itemsize,
            self.extents,
            self.strides,
            self.box[::-1],
            self.swizzle,
        )

    @property
    def extents(self) -> tuple[int, ...]:
        """In elements, the contiguous dimension first."""
        return tuple(self.tensor.shape)[::-1]

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, of every dimension but the contiguous one."""
        return tuple(stride * self.tensor.itemsize for stride in self.tensor.stride()[-2::-1])


def check_tiled(
    address: int,
    element_bits: int,
    extents: tuple[int, ...],
    strides: tuple[int, ...],
    box: tuple[int, ...],
    swizzle: int,
) -> None:
    """Refuse what cuTensorMapEncodeTiled refuses, with the reason that the driver leaves out."""
    if not 1 <= len(extents) <= 5:
        reason = f"it has {len(extents)} dimensions, and TMA takes 1 to 5"
    elif address % 16:
        reason = f"its address {address:#x} is not a multiple of 16"
    elif not all(1 <= extent <= 2**32 for extent in extents):
        reason = f"its extents {extents} must each be from 1 to 2³²"
    elif any(stride % 16 or stride >= 2**40 for stride in strides):
        reason = f"its strides of {strides} bytes must be multiples of 16, below 2⁴⁰"
    elif not all(1 <= side <= 256 for side in box):
        reason = f"the sides of its box {box} must each be from 1 to 256"
    elif (row_bits := box[0] * element_bits) % 128:
        reason = f"a row of its box has {row_bits / 8:g} bytes, which is not a multiple of 16"
    elif math.prod(box) * element_bits > 8 * max(target.shared_bytes for target in TARGETS):
        reason = f"its box {box} is larger than any SM's shared memory"
    elif swizzle not in SWIZZLES:
        reason = f"its swizzle of {swizzle} bytes is none of {SWIZZLES}"
    elif swizzle and row_bits > 8 * swizzle:
        reason = f"a row of its box has {row_bits // 8} bytes, more than its {swizzle}-byte swizzle"
    else:
        return
    raise ValueError(f"illegal tensor map: {reason}")
