"""Orders of tiles, worked out on the host. Each gives every cluster a route: its tiles in turn."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

from common.sizes import ceil_div

Place: TypeAlias = tuple[int, int]
"""A tile's row and column."""
Routes: TypeAlias = list[list[Place]]
"""One for each cluster: those of side 0 of the L2, then those of side 1."""

POCKET = 8


class Grid(NamedTuple):
    """The tiles of C, and the clusters that share them."""

    rows: int
    columns: int
    split: tuple[int, int]
    """The clusters on each side of the L2. With no clear sides, all count as side 0."""

    @property
    def clusters(self) -> int:
        return sum(self.split)

    @property
    def tiles(self) -> list[Place]:
        return list(product(range(self.rows), range(self.columns)))


Order: TypeAlias = Callable[[Grid], Routes]


def deal(tiles: Sequence[Place], clusters: int) -> Routes:
    """Like cards, so that tiles which are neighbours in the list run at the same time."""
    return [list(tiles[first::clusters]) for first in range(clusters)]


def deal_to_both_sides(tiles: Sequence[Place], grid: Grid) -> Routes:
    """As in a schedule that knows nothing of sides. Any regular pattern would own something."""
    return random.Random(0).sample(deal(tiles, grid.clusters), grid.clusters)


def row_major(grid: Grid) -> Routes:
    return deal_to_both_sides(grid.tiles, grid)


def pockets(grid: Grid) -> Routes:
    """Finish each block of 8×8 tiles before starting the next."""
    return deal_to_both_sides(in_pockets(grid.tiles), grid)


def hilbert(grid: Grid) -> Routes:
    """Follow a Hilbert curve, on which every stretch is a compact blob."""
    side = 1 << (max(grid.rows, grid.columns) - 1).bit_length()
    return deal_to_both_sides(sorted(grid.tiles, key=lambda tile: _along_curve(tile, side)), grid)


def owned(grid: Grid) -> Routes:
    """Give each side its own rows, so that only that side reads their panels of A.

    With no sides there is nothing to own, and pockets alone lost to row-major in the article.
    """
    if 0 in grid.split:
        return row_major(grid)
    tiles, boundary = grid.tiles, _share_of_first_side(grid)
    pools = tiles[:boundary], tiles[boundary:]
    return [
        route
        for pool, clusters in zip(pools, grid.split, strict=True)
        for route in deal(in_pockets(pool), clusters)
    ]


ORDERS: tuple[Order, ...] = (row_major, pockets, hilbert, owned)


def in_pockets(tiles: Sequence[Place]) -> list[Place]:
    """Down the rows and then across, so that it is A's panels that are read again and again."""
    top = min((row for row, _ in tiles), default=0)
    return sorted(tiles, key=lambda tile: (tile[1] // POCKET, (tile[0] - top) // POCKET, tile))


def _share_of_first_side(grid: Grid) -> int:
    """Whole rows, in proportion to the clusters. One row is split only to save a whole wave."""
    tiles, (first, second) = grid.rows * grid.columns, grid.split
    waves = ceil_div(tiles, grid.clusters)
    fits = range(max(0, tiles - waves * second), min(tiles, waves * first) + 1)
    fair = tiles * first / grid.clusters
    return min(fits, key=lambda share: (share % grid.columns != 0, abs(share - fair)))


def _along_curve(tile: Place, side: int) -> int:
    """The curve crosses a square's quarters in a U, and is mirrored in the first and the last."""
    if side == 1:
        return 0
    (row, column), half = tile, side // 2
    quarter = [(0, 0), (0, 1), (1, 1), (1, 0)].index((row // half, column // half))
    row, column = row % half, column % half
    if quarter == 0:
        row, column = column, row
    elif quarter == 3:
        row, column = half - 1 - column, half - 1 - row
    return quarter * half * half + _along_curve((row, column), half)
