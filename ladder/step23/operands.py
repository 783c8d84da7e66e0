"""The pass shuffles each 32 values of B, which costs it nothing, since memory bounds it."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from common.device import dsl, fp4, memory
from common.nvfp4.tensor import NVFP4Tensor
from ladder.step22.main_loop import GROUP_K
from ladder.step22.operands import PackedAExpandedB

GROUP_WORDS = GROUP_K // fp4.WORD_VALUES


@dataclass(frozen=True)
class InterleavedB(PackedAExpandedB):
    """An MMA takes each 8 values of A as one pair from each of a row's four threads.

    Thread t decodes word t into the pairs (0, 4), (1, 5), (2, 6) and (3, 7). So the pth 8 values
    of a group of B must be the pth pair of each of its four words.
    """

    shortfall: float = fp4.SHORTFALL**2

    def flatten(self, operand: NVFP4Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        codes = operand.codes
        if not codes.is_contiguous() or codes.data_ptr() % 16 or codes.shape[1] % 16:
            codes = pad(codes, (0, -codes.shape[1] % 16)).contiguous()
        return codes, operand.repacked_scales(in_whole_groups)

    def read(self, codes: dsl.Int64, scales: dsl.Int64, index: dsl.Int64) -> list[dsl.Int32]:
        group = index // GROUP_WORDS
        words = memory.load_global_16_bytes(codes + 16 * group)
        return [*words, memory.load_global(scales + 2 * group, "u16")]

    def decode(self, index: dsl.Int64, packed: list[dsl.Int32]) -> list[dsl.Int32]:
        *words, scale_bytes = packed
        pair, scales = dsl.Int32(index % GROUP_WORDS), fp4.decode_scales(scale_bytes)
        return [fp4.decode_pair(word, pair, scales[t // 2]) for t, word in enumerate(words)]


def in_whole_groups(scales: torch.Tensor) -> torch.Tensor:
    """Row-major, with an even number in each row. Most tensors' scales are that already."""
    if scales.is_contiguous() and scales.shape[1] % 2 == 0 and scales.data_ptr() % 2 == 0:
        return scales
    return pad(scales.view(torch.uint8), (0, scales.shape[1] % 2)).contiguous()
