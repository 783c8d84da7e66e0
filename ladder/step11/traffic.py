"""What a tile order asks of the L2 and of DRAM."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator

from common.bench.l2_model import Footprint, Traffic, Visit
from common.limits import rates, traffic
from common.runtime.operands import Tiling, count_tiles
from common.schedule import Schedule
from common.sizes import Shape


def waves(schedule: Schedule, rows: int, columns: int, sm_count: int) -> Iterator[list[Visit]]:
    """The tiles that run at the same time, if all take equally long."""
    for wave in itertools.zip_longest(*schedule.routes(rows, columns, sm_count)):
        yield [Visit(*tile) for tile in wave if tile]


def first_wave_panels(
    schedule: Schedule, rows: int, columns: int, sm_count: int
) -> tuple[int, int]:
    """The distinct panels of A and of B that it reads. A panel is a tile's rows over all of K."""
    wave = next(waves(schedule, rows, columns, sm_count))
    return len({tile.row for tile in wave}), len({tile.column for tile in wave})


def simulate(
    schedule: Schedule, tiling: Tiling, shape: Shape, sm_count: int, l2_bytes: int
) -> Traffic:
    """The bytes of A and B that the SMs ask for, and those that the L2 fetches from DRAM.

    The L2's policy and the pace of the SMs are the RTX PRO 6000's.
    """
    m, n, k = shape
    gpu = dataclasses.replace(rates.known()["RTX PRO 6000"], l2_megabytes=l2_bytes / 2**20)
    footprint = Footprint.nvfp4(tiling.tile_m, tiling.tile_n, k)
    cycles = tiling.tile_m * tiling.tile_n * k / rates.MACS_A_CYCLE
    return traffic.simulate(schedule, count_tiles(m, n, tiling), footprint, sm_count, cycles, gpu)
