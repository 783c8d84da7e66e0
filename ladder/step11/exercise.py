"""The exercise of notebook 11: the best width for any GPU and tile."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral

from ladder.exercise import NotYetError, checker
from ladder.step11.schedule import Strips

_GPUS = {"an RTX PRO 6000": 188, "an RTX 5090": 170, "a DGX Spark": 48}
_TILES = ((128, 128), (192, 128), (256, 64), (64, 256))
_GRID = 256
_TOLERANCE = 1.05


def _rows_read(width: int, sm_count: int, tile_m: int, tile_n: int) -> int:
    strips = Strips(width)
    wave = (strips.place(turn, _GRID, _GRID) for turn in range(sm_count))
    rows, columns = zip(*wave, strict=True)
    return len(set(rows)) * tile_m + len(set(columns)) * tile_n


@checker
def check(width: Callable[[int, int, int], int]) -> str:
    for tile in _TILES:
        for gpu, sm_count in _GPUS.items():
            if not isinstance(chosen := width(sm_count, *tile), Integral):
                raise NotYetError(f"Return a whole number of tiles, not {chosen!r}.")
            rows = _rows_read(int(chosen), sm_count, *tile)
            fewest = min(_rows_read(other, sm_count, *tile) for other in range(1, sm_count))
            if rows > _TOLERANCE * fewest:
                raise NotYetError(
                    f"On {gpu} with tiles of {tile[0]}×{tile[1]}, a wave of width {chosen} reads "
                    f"{rows:,} rows of A and B. Another width reads only {fewest:,}. A row of "
                    "tiles that the wave only starts still counts in full."
                )
    return f"Within 5% of the best width on {len(_GPUS)} GPUs, for {len(_TILES)} shapes of tile."
