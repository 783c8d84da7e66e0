"""Orders of tiles, worked out on the host. Each gives every cluster a route: its tiles in turn."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

from common.bench.l2_model import NVFP4_BYTES
from common.sizes import Shape, ceil_div

Place: TypeAlias = tuple[int, int]
"""A tile's row and column."""
Routes: TypeAlias = list[list[Place]]
"""One for each cluster: those of side 0 of the L2, then those of side 1."""

POCKET = 8
TILE = 256
"""The side of a GB300 tile, in values."""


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
"""Ours, which we have measured on Hopper. Those of the article's code follow."""


def plain(grid: Grid) -> Routes:
    """Down each column in turn. The article's text calls this row-major."""
    return deal_to_both_sides(_down_columns(grid.tiles), grid)


def pockets_8x8(grid: Grid) -> Routes:
    """Pockets of 8×8 tiles, which snake along N in bands of eight rows."""
    return deal_to_both_sides(_snaking(grid.tiles, 8, 8), grid)


def owned_plain(grid: Grid) -> Routes:
    """Each side goes down its own part of each column in turn."""
    return _own_rows(grid, _down_columns)


def owned_pockets_8x8(grid: Grid) -> Routes:
    """Each side takes pockets of 8×8 tiles from its own rows. It won at 8192³."""
    return _own_rows(grid, lambda pool: _snaking(pool, 8, 8))


def owned_pockets_8x4(grid: Grid) -> Routes:
    """The same, with pockets of eight rows and four columns."""
    return _own_rows(grid, lambda pool: _snaking(pool, 8, 4))


def owned_hilbert(grid: Grid) -> Routes:
    """Each side follows a Hilbert curve of its own through its rows."""
    return _own_rows(grid, _on_own_curve)


ARTICLE_ORDERS: tuple[Order, ...] = (
    plain,
    pockets_8x8,
    owned_plain,
    owned_pockets_8x8,
    owned_pockets_8x4,
    owned_hilbert,
)


def for_shape(shape: Shape) -> Order:
    """The choice that the article's code makes, from its author's measurements.

    Reordering lost there with 99 MB of operands, which the L2 can hold, and won with 159 MB.
    """
    m, n, k = shape
    fewer, more = sorted((ceil_div(m, TILE), ceil_div(n, TILE)))
    if (m + n) * k * NVFP4_BYTES < 128 << 20:
        return owned_pockets_8x8 if fewer == more == 32 else owned_plain
    return owned_pockets_8x4 if fewer >= 48 and more <= 1.25 * fewer else owned_hilbert


def by_shape(grid: Grid) -> Routes:
    """Stands for `for_shape`'s choice. A grid has no K, so here it is the shorter of M and N."""
    m, n = grid.rows * TILE, grid.columns * TILE
    return for_shape((m, n, min(m, n)))(grid)


def _own_rows(grid: Grid, walk: Callable[[Sequence[Place]], list[Place]]) -> Routes:
    """The first rows go to side 0 and the rest to side 1, to the tile, so they may share one."""
    if 0 in grid.split:
        return plain(grid)
    tiles, boundary = grid.tiles, _share_of_first_side(grid, whole_rows=False)
    first, second = grid.split
    return deal(walk(tiles[:boundary]), first) + deal(walk(tiles[boundary:]), second)


def _down_columns(tiles: Sequence[Place]) -> list[Place]:
    return sorted(tiles, key=lambda tile: tile[::-1])


def _snaking(tiles: Sequence[Place], height: int, width: int) -> list[Place]:
    def position(tile: Place) -> tuple[int, int, Place]:
        band, pocket = tile[0] // height, tile[1] // width
        return band, -pocket if band % 2 else pocket, tile

    return sorted(tiles, key=position)


def _on_own_curve(tiles: Sequence[Place]) -> list[Place]:
    """The curve starts in the first of these rows."""
    top = min((row for row, _ in tiles), default=0)
    side = 1 << max((max(row - top, column) for row, column in tiles), default=0).bit_length()
    return sorted(tiles, key=lambda tile: _along_curve((tile[0] - top, tile[1]), side))


def in_pockets(tiles: Sequence[Place]) -> list[Place]:
    """Down the rows and then across, so that it is A's panels that are read again and again."""
    top = min((row for row, _ in tiles), default=0)
    return sorted(tiles, key=lambda tile: (tile[1] // POCKET, (tile[0] - top) // POCKET, tile))


def _share_of_first_side(grid: Grid, whole_rows: bool = True) -> int:
    """The first side's tiles, in proportion to its clusters and with no extra wave."""
    tiles, (first, second) = grid.rows * grid.columns, grid.split
    waves = ceil_div(tiles, grid.clusters)
    fits = range(max(0, tiles - waves * second), min(tiles, waves * first) + 1)
    fair = tiles * first / grid.clusters
    return min(
        fits, key=lambda share: (whole_rows and share % grid.columns != 0, abs(share - fair))
    )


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
