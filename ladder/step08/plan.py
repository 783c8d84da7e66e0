"""A plan for K that mixes both sizes of MMA. Every multiple of 32 from 64 on is a sum of them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, pairwise

from common.device import dsl
from common.sizes import round_up
from ladder.step00.geometry import Geometry
from ladder.step02.group import Mma
from ladder.step07.main_loop import GRAIN
from ladder.step07.plan import WholeMmas

SHORT_K = 64

ENDINGS = {0: (), 64: (64,), 96: (96,), 128: (64, 64), 160: (64, 96), 224: (64, 64, 96)}
"""The MMAs for what is left after whole stages of scales. The short ones go first, because they
must start on a multiple of 64: they can neither begin in mid-atom nor straddle two stages."""


@dataclass(frozen=True)
class FoldedTail(WholeMmas):
    """On a B200 every MMA is short already, and there is nothing to fold."""

    def __call__(self, geometry: Geometry, k: dsl.Int32) -> dsl.Int32:
        if geometry.mma_k == SHORT_K:
            return super().__call__(geometry, k)
        return round_up(k, GRAIN) + (k <= GRAIN) * GRAIN

    def tail_k(self, geometry: Geometry, extent: dsl.Int32) -> dsl.Int32:
        return _left_over(extent, geometry.group_k)

    def tail(self, geometry: Geometry, tail_k: int) -> list[Mma]:
        ending = _left_over(tail_k, geometry.scale_k)
        mmas = super().tail(geometry, tail_k - ending)
        window = tail_k - ending
        for start, end in pairwise(accumulate(ENDINGS[ending], initial=window)):
            # An MMA's scales must be neighbours in TMEM, also when they come from two stages.
            mmas.append(Mma(start, end, window if end <= window + geometry.scale_k else start))
        return mmas


def _left_over(length: dsl.Int32, unit: int) -> dsl.Int32:
    """The remainder. One of 32 is too short for any MMA, so it takes a whole unit with it."""
    return length % unit + (length % unit == GRAIN) * unit
