"""Tiles run in waves of one on each SM, and a wave takes just as long if it is half empty."""

from __future__ import annotations

import math

from common.runtime.operands import Tiling, count_tiles
from common.sizes import ceil_div


def count_waves(m: int, n: int, tiling: Tiling, sm_count: int) -> int:
    return ceil_div(math.prod(count_tiles(m, n, tiling)), sm_count)


def rows_an_sm(m: int, n: int, tiling: Tiling, sm_count: int) -> int:
    """The rows of tiles that the busiest SM computes, which is what sets the time."""
    return count_waves(m, n, tiling, sm_count) * tiling.tile_m


def useful_share(m: int, n: int, tiling: Tiling, sm_count: int) -> float:
    """The share of the tensor cores' time that goes neither to idle SMs nor to a tile's padding."""
    return m * n / (rows_an_sm(m, n, tiling, sm_count) * tiling.tile_n * sm_count)
