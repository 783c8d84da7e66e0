"""Tell from a layer's bytes whether its block scales are swizzled, where its file does not say.

A block with a larger scale has smaller codes, since its largest value stands further out from the
rest. That holds between a block and its own scale, and not between it and a misplaced one.
"""

from __future__ import annotations

import enum
import math

import torch

from common.nvfp4 import elements, scale_layout
from common.nvfp4.elements import BLOCK, E2M1_MAX
from common.nvfp4.scale_layout import ATOM_COLUMNS, ATOM_ROWS

_ENOUGH_BLOCKS = 16_384
_DECISIVE = 4.0
"""The standard deviations by which one layout must fit better than the other."""
_FITTED = 0.95
"""A quantiser gives nearly every block the largest code. Random codes have it in 88% of blocks."""


class Verdict(enum.Enum):
    ROW_MAJOR = enum.auto()
    SWIZZLED = enum.auto()
    UNKNOWN = enum.auto()


def judge(codes: torch.Tensor, scales: torch.Tensor) -> Verdict:
    """`scales` has as many bytes as the swizzled scales of `codes` would."""
    rows, columns = len(codes), 2 * codes.shape[1] // BLOCK
    if scales.shape != (rows, columns):
        return Verdict.SWIZZLED
    rows = min(rows, ATOM_ROWS * math.ceil(_ENOUGH_BLOCKS / (ATOM_ROWS * columns)))
    codes, plain = codes[:rows], scales[:rows].view(torch.uint8)
    other = scale_layout.unswizzle(plain, rows, columns)
    sizes = elements.decode_e2m1(elements.unpack(codes)).abs().view(rows, columns, BLOCK)
    # Both layouts keep four neighbours together, so only differences among those tell anything.
    means = _within_words(sizes.mean(dim=-1))
    lead = _fit(_within_words(plain.float()), means) - _fit(_within_words(other.float()), means)
    if abs(lead) > _DECISIVE * math.sqrt(2 / (rows * columns * (1 - 1 / ATOM_COLUMNS))):
        return Verdict.ROW_MAJOR if lead > 0 else Verdict.SWIZZLED

    peaks = sizes.amax(dim=-1)
    if plain.equal(other) and codes.equal(codes << 4 | codes >> 4):
        return Verdict.ROW_MAJOR  # Every reading gives the same values.
    fitted = (peaks == E2M1_MAX).sum() >= _FITTED * peaks.count_nonzero()
    return Verdict.UNKNOWN if fitted else Verdict.ROW_MAJOR  # No library that swizzles made it.


def _within_words(blocks: torch.Tensor) -> torch.Tensor:
    words = blocks.view(len(blocks), -1, ATOM_COLUMNS)
    return (words - words.mean(dim=-1, keepdim=True)).flatten()


def _fit(scales: torch.Tensor, means: torch.Tensor) -> float:
    return -float(torch.nn.functional.cosine_similarity(scales, means, dim=0))
