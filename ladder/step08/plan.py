"""A plan for K that ends in one or two MMAs of K=64, wherever those fit better than K=96."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, pairwise

from common.device import dsl
from common.sizes import require, round_up
from ladder.step00.geometry import Geometry
from ladder.step02.group import Mma
from ladder.step07.plan import WholeMmas

SHORT_K = 64

ENDINGS = {0: (), 64: (64,), 96: (96,), 128: (64, 64)}
"""The MMAs for what is left after whole stages of scales."""


@dataclass(frozen=True)
class FoldedTail(WholeMmas):
    """What is left after whole stages of scales takes MMAs of one size, whichever pads less.

    That gives four endings: 64, 96, 64 + 64 and 96 + 96. So a short MMA always starts on an atom
    of scales, as it must, and a long one never follows it, which no GPU is known to have run.
    On a B200 every MMA is short already, and there is nothing to fold.
    """

    def __call__(self, geometry: Geometry, k: dsl.Int32) -> dsl.Int32:
        short, long = round_up(k, SHORT_K), round_up(k, geometry.mma_k)
        return long + (short < long) * (short - long)  # The smaller, on the host or the GPU.

    def tail(self, geometry: Geometry, tail_k: int) -> list[Mma]:
        require(geometry, "scale_k", (64, 128, 192), "a longer stage would need more ENDINGS")
        window = tail_k - tail_k % geometry.scale_k
        edges = pairwise(accumulate(ENDINGS[tail_k - window], initial=window))
        return super().tail(geometry, window) + [Mma(start, end, window) for start, end in edges]
