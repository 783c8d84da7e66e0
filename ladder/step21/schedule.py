"""A tile order for operands that no longer fit in the L2 cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from common.device import dsl
from common.schedule import RowMajor


@dataclass(frozen=True)
class Bands(RowMajor):
    """Go down a band of `height` rows of tiles before moving right.

    The tiles that run together then form a block, which reads few distinct rows of A and B.
    """

    height: int = 8

    def place(self, turn: dsl.Int32, rows: dsl.Int32, columns: dsl.Int32) -> tuple[Any, Any]:
        band, within = turn // (self.height * columns), turn % (self.height * columns)
        # The last band may be lower. Past the last tile, the height is only kept from being 0.
        height = self.height - (band == rows // self.height) * (-rows % self.height)
        return band * self.height + within % height, within // height
