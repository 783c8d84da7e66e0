"""What a GB300 reads from DRAM under a schedule, by our model of its L2, which has no hints."""

from __future__ import annotations

from common.bench.l2_model import NVFP4_BYTES, Footprint, simulate, waves_of
from common.runtime.targets import SM103
from common.schedule import Schedule
from common.sizes import ceil_div
from ladder.step00.geometry import PAIR
from ladder.step09.orders import TILE
from ladder.step09.routes import Routed
from ladder.step30.patches import Patches

L2_BYTES = 128 << 20


def dram_bytes(schedule: Schedule, side: int) -> float:
    """Of A and B, for a cube. The teams are taken to fill one side of the L2 and then the other."""
    if isinstance(schedule, Routed):
        schedule = schedule.for_shape((side, side, side))
    routes = schedule.routes(side // TILE, side // TILE, SM103.sm_count // PAIR)
    team = schedule.team // PAIR if isinstance(schedule, Patches) else 1
    waves = waves_of(routes, first_side=len(routes) // team // 2 * team)
    tile = Footprint.nvfp4(TILE, TILE, side)._replace(c=0)  # Since step05, C leaves first.
    return simulate(waves, tile, L2_BYTES, sides=2).dram


def with_band_kept(band_rows: int, side: int) -> float:
    """The same if the hints work perfectly, and nothing else lasts: A once, and B once a band."""
    return (1 + ceil_div(side // TILE, band_rows)) * side * side * NVFP4_BYTES
