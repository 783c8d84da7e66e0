"""A set of a warp's lanes, in each of the forms that instructions need."""

from __future__ import annotations

import functools

import numpy as np

from common.emulator.numerics import Array

WARP = 32
EVERY_LANE = 2**WARP - 1
LANE_IDS = np.arange(WARP)


class Lanes:
    __slots__ = ("bits", "first", "full", "ids", "index", "mask")

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.full = bits == EVERY_LANE
        self.ids = [lane for lane in range(WARP) if bits >> lane & 1]
        self.first = self.ids[0]
        self.index = np.array(self.ids)
        self.mask = np.isin(LANE_IDS, self.index)

    def pick(self, values: Array) -> Array:
        """The rows of these lanes."""
        return values if self.full else values[self.index]

    def spread(self, values: Array) -> Array:
        """One row for each of these lanes, to one for each lane of the warp."""
        if self.full:
            return values
        spread = np.zeros((WARP, *values.shape[1:]), values.dtype)
        spread[self.index] = values
        return spread


lanes_of = functools.lru_cache(maxsize=4096)(Lanes)


def true_lanes(predicate: Array) -> int:
    return _pack(predicate.tobytes())


@functools.lru_cache(maxsize=4096)
def _pack(flags: bytes) -> int:
    return sum(1 << lane for lane, flag in enumerate(flags) if flag)
