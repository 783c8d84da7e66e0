"""A model of the L2 under a GEMM: what an order of tiles costs in DRAM traffic and between sides.

`simulate` has the tiles of a wave walk along K in step, which is quick and ranks orders well.
`simulate_drifting` gives each cluster a clock of its own, which a long launch needs: clusters that
drift apart stop sharing their reads, and those that hit catch up with those that miss.
docs/limits.md compares both with Nsight Compute.
"""

from __future__ import annotations

import heapq
import math
import random
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Literal, NamedTuple

NVFP4_BYTES = 9 / 16
"""A value's code and its share of a scale."""

_SLICES = 16
"""A panel is followed in this many stretches of K, so that it need not fit in the cache whole."""
_MOST_READS = 150_000
"""A launch of more stretches than this is taken to go on as it ended."""

Eviction = Literal["least recent", "random"]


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


class Pace(NamedTuple):
    """What moves the clusters' clocks."""

    tile_seconds: float
    """If the tile never waits for DRAM."""
    dram_bytes_per_second: float
    spread: float
    """How much longer the slowest cluster takes than the fastest, as a share."""


class _LeastRecent:
    def __init__(self, capacity: float) -> None:
        self._free = capacity
        self._blocks: OrderedDict[Hashable, float] = OrderedDict()

    def touch(self, block: Hashable, size: float) -> float:
        """How many of the block's bytes were missing. Afterwards they are all here."""
        if block in self._blocks:
            self._blocks.move_to_end(block)
            return 0
        self._blocks[block] = size
        self._free -= size
        while self._free < 0 and self._blocks:
            self._free += self._blocks.popitem(last=False)[1]
        return size


class _Random:
    """Each new line displaces any other with equal chance, so a block decays exponentially."""

    def __init__(self, capacity: float) -> None:
        self._capacity, self._filled = capacity, 0.0
        self._filled_at_touch: dict[Hashable, float] = {}

    def touch(self, block: Hashable, size: float) -> float:
        since = self._filled - self._filled_at_touch.get(block, -math.inf)
        # Until the cache is full, a new line takes an empty place.
        displaced = min(since, self._filled - self._capacity) if since < math.inf else since
        missing = -size * math.expm1(-max(0, displaced) / self._capacity)
        self._filled += missing
        self._filled_at_touch[block] = self._filled
        return missing


class _L2:
    """Every block has an equal share homed on each side. An SM looks on its own side first.

    A miss there goes to the data's home, and both sides keep a copy.
    """

    def __init__(self, l2_bytes: float, sides: int, eviction: Eviction = "least recent") -> None:
        kind = _Random if eviction == "random" else _LeastRecent
        self._sides = [kind(l2_bytes / sides) for _ in range(sides)]
        self.traffic = Traffic()

    def read(self, block: Hashable, size: float, side: int) -> float:
        """The bytes that came from DRAM."""
        near, fetched = self._sides[side], 0.0
        for home, far in enumerate(self._sides):
            missing = near.touch((block, home), size / len(self._sides))
            if missing and far is not near:
                self.traffic.crossed += missing
                missing = far.touch((block, home), missing)
            fetched += missing
        self.traffic.dram += fetched
        return fetched

    def write(self, size: float) -> None:
        for side in self._sides:
            side.touch(object(), size / len(self._sides))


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
    """Run `waves`, each in step, through a cold L2 of one or two equal sides."""
    l2 = _L2(l2_bytes, sides)
    for wave in waves:
        l2.traffic.requested += len(wave) * (footprint.a + footprint.b)
        panels = {("a", tile.row, tile.side % sides): footprint.a for tile in wave}
        panels |= {("b", tile.column, tile.side % sides): footprint.b for tile in wave}
        for stretch in range(_SLICES):
            for (operand, index, side), size in panels.items():
                l2.read((operand, index, stretch), size / _SLICES, side)
        l2.write(len(wave) * footprint.c)
    return l2.traffic


def simulate_drifting(
    waves: Sequence[Sequence[Visit]],
    footprint: Footprint,
    l2_bytes: float,
    pace: Pace,
    sides: int = 1,
    eviction: Eviction = "least recent",
) -> Traffic:
    """As `simulate`, but each cluster goes at its own speed and queues for DRAM when it misses."""
    clusters, l2 = len(waves[0]), _L2(l2_bytes, sides, eviction)
    # Fewer stretches are quicker, and will do while one of every tile fits in half the cache.
    slices = min(_SLICES, math.ceil(2 * clusters * (footprint.a + footprint.b) / l2_bytes) + 1)
    followed = list(islice(waves, max(2, _MOST_READS // (clusters * slices))))
    routes = [[wave[n] for wave in followed if n < len(wave)] for n in range(clusters)]
    slowness = [1 + pace.spread * rank / clusters for rank in range(clusters)]
    random.Random(0).shuffle(slowness)

    arrives: dict[Hashable, float] = {}
    dram_free, fetched_in_wave = 0.0, [0.0] * len(followed)
    ready = [(0.0, cluster, 0) for cluster in range(clusters)]
    while ready:
        now, cluster, position = heapq.heappop(ready)
        turn, stretch = divmod(position, slices)
        if turn == len(routes[cluster]):
            continue
        row, column, side = routes[cluster][turn]
        done = now + pace.tile_seconds / slices * slowness[cluster]
        reads = (("a", row, stretch), footprint.a), (("b", column, stretch), footprint.b)
        for block, panel_bytes in reads:
            if fetched := l2.read(block, size := panel_bytes / slices, side % sides):
                fetched_in_wave[turn] += fetched
                dram_free = max(dram_free, now) + fetched / pace.dram_bytes_per_second
                wait = (dram_free - now) * fetched / size
                arrives[block] = max(arrives.get(block, 0), now + wait)
            done = max(done, arrives.get(block, 0))
        if stretch == slices - 1:
            l2.write(footprint.c)
        heapq.heappush(ready, (done, cluster, position + 1))

    tiles, seen, last = sum(map(len, waves)), sum(map(len, followed)), len(followed) // 2
    late_bytes_a_tile = sum(fetched_in_wave[last:]) / sum(map(len, followed[last:]))
    return Traffic(
        requested=tiles * (footprint.a + footprint.b),
        dram=l2.traffic.dram + (tiles - seen) * late_bytes_a_tile,
        crossed=l2.traffic.crossed * tiles / seen,
    )
