"""An order of patches in which A is read again and again, and the hint that goes with it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from common.device import dsl, tma
from common.device.cta import Cta
from common.schedule import Tile
from ladder.step30.patches import Patches


@dataclass(frozen=True)
class Sweep(Patches):
    """Finish a band of rows, from left to right, before starting the next."""

    band_rows: int = field(default=16, metadata=dsl.HOST_ONLY)
    """In tiles. A band is whole patches, and at least one."""
    keep_a: int = field(default=1, metadata=dsl.HOST_ONLY)
    """With 0, A is loaded like anything else."""
    last_columns: int = field(default=0, metadata=dsl.HOST_ONLY)
    """In these columns of tiles a band has little use left, so it is the first to leave instead."""
    set_aside_mib: int = field(default=48, metadata=dsl.HOST_ONLY)
    """What `ladder.set_aside` reserves of the L2 for lines that are kept."""

    def order(self, turn: dsl.Int32, sizes: Any) -> tuple[Any, Any]:
        band, within = (
            turn // (sizes.band * sizes.patches_across),
            turn % (sizes.band * sizes.patches_across),
        )
        # The last band may be lower. Past the last patch, the height is only kept from being 0.
        height = sizes.band - (band == sizes.whole_bands) * sizes.last_band_lacks
        return band * sizes.band + within % height, within // height

    def a_policy(self, cta: Cta[Any], tile: Tile) -> dsl.Int64:
        last, first, normal = map(
            tma.eviction_policy, ("evict_last", "evict_first", "evict_normal")
        )
        kept = dsl.Int64(dsl.select_(tile.column < cta.args.kept_columns, last, first))
        return dsl.Int64(dsl.select_(cta.args.keep_a != 0, kept, normal))

    def sizes(self, rows: int, columns: int, pairs: int) -> dict[str, int]:
        sizes = super().sizes(rows, columns, pairs)
        down = sizes["patches_down"]
        band = max(1, min(down, self.band_rows // self.rows))
        return sizes | {
            "band": band,
            "whole_bands": down // band,
            "last_band_lacks": -down % band,
            "keep_a": self.keep_a,
            "kept_columns": sizes["patches_across"] * self.columns - self.last_columns,
        }
