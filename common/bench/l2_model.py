"""A model of the L2 under a GEMM: what an order of tiles costs in DRAM traffic and between sides.

The tiles of a wave walk along K in step, and each side of the cache drops its least recently
used data. Real clusters drift apart, and a real L2 has sets and a policy that is not published,
so read these figures as a ranking of orders rather than as a prediction.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

NVFP4_BYTES = 9 / 16
"""A value's code and its share of a scale."""

_SLICES = 16
"""A panel is followed in this many stretches of K, so that it need not fit in the cache whole."""


class Visit(NamedTuple):
    """A tile, and the side of the SMs that compute it."""

    row: int
    column: int
    side: int = 0


class Footprint(NamedTuple):
    """The bytes that one tile reads of A and of B, over all of K, and leaves in the L2 of C."""

    a: float
    b: float
    c: float

    @staticmethod
    def nvfp4(tile_m: int, tile_n: int, k: int) -> Footprint:
        return Footprint(tile_m * k * NVFP4_BYTES, tile_n * k * NVFP4_BYTES, tile_m * tile_n * 2)


@dataclass
class Traffic:
    """Bytes of A and B."""

    requested: float = 0
    dram: float = 0
    crossed: float = 0
    """From one side of the L2 to the other."""

    @property
    def hit_rate(self) -> float:
        return 1 - self.dram / self.requested


class _Side:
    def __init__(self, capacity: float) -> None:
        self._free = capacity
        self._blocks: OrderedDict[Hashable, float] = OrderedDict()

    def touch(self, block: Hashable, size: float) -> bool:
        """Whether the block was here. Afterwards it is."""
        if block in self._blocks:
            self._blocks.move_to_end(block)
            return True
        self._blocks[block] = size
        self._free -= size
        while self._free < 0 and self._blocks:
            self._free += self._blocks.popitem(last=False)[1]
        return False


def waves_of(routes: Sequence[Sequence[tuple[int, int]]], first_side: int) -> list[list[Visit]]:
    """The tiles at each turn of the clusters' routes. The first `first_side` are on side 0."""
    visits = [
        [Visit(*tile, side=int(cluster >= first_side)) for tile in route]
        for cluster, route in enumerate(routes)
    ]
    return [[visit for visit in wave if visit] for wave in zip_longest(*visits)]


def simulate(
    waves: Iterable[Sequence[Visit]], footprint: Footprint, l2_bytes: float, sides: int = 1
) -> Traffic:
    """Run `waves` through a cold L2 of one or two equal sides.

    Every block has an equal share homed on each side. An SM looks on its own side first. A miss
    there goes to the data's home, and both sides keep a copy.
    """
    caches, traffic = [_Side(l2_bytes / sides) for _ in range(sides)], Traffic()

    def read(block: Hashable, size: float, side: int) -> None:
        for home in range(sides):
            if not caches[side].touch((block, home), size):
                traffic.crossed += size * (home != side)
                at_home = home != side and caches[home].touch((block, home), size)
                traffic.dram += size * (not at_home)

    for wave in waves:
        traffic.requested += len(wave) * (footprint.a + footprint.b)
        panels = {("a", tile.row, tile.side % sides): footprint.a for tile in wave}
        panels |= {("b", tile.column, tile.side % sides): footprint.b for tile in wave}
        for stretch in range(_SLICES):
            for (operand, index, side), size in panels.items():
                read((operand, index, stretch), size / _SLICES / sides, side)
        for cache in caches:
            cache.touch(object(), len(wave) * footprint.c / sides)
    return traffic
