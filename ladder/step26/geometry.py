"""step20's stages, for a tile of half the height."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from common.nvfp4.scale_layout import ATOM_ROWS
from common.sizes import Shape
from ladder.step20.geometry import DecodingGeometry


@dataclass(frozen=True)
class ShortGeometry(DecodingGeometry):
    # Twice the tiles need half the split, and a cluster of two is the largest that fills the GPU.
    tile_m: int = 128
    stages: int = 6
    default_shape: ClassVar[Shape] = (136, 264, 784)
    """What `verify` checks: ragged, and long enough for one tile to wrap the ring."""

    def __post_init__(self) -> None:
        if ATOM_ROWS % self.tile_n:
            raise ValueError(
                f"tile_n is {self.tile_n}, and must divide {ATOM_ROWS}, or a tile's scales could "
                "lie in two atoms"
            )
