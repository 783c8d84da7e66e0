"""What a schedule reads from DRAM on a GPU, by the model of the L2."""

from __future__ import annotations

import dataclasses
import hashlib
import random
from collections.abc import Sequence

import numpy as np

from common.bench import l2_model
from common.bench.l2_model import Footprint, Pace, Traffic
from common.limits import memo
from common.limits.rates import Rates
from common.runtime.reach import SOURCES
from common.schedule import Schedule


def simulate(
    schedule: Schedule,
    grid: tuple[int, int],
    footprint: Footprint,
    clusters: int,
    tile_cycles: float,
    gpu: Rates,
) -> Traffic:
    """The traffic of A and B, from an empty L2. `tile_cycles` are those of the tensor cores."""
    (rows, columns), l2_bytes = grid, gpu.l2_megabytes * 2**20
    once = rows * footprint.a + columns * footprint.b
    if once + rows * columns * footprint.c <= l2_bytes / gpu.l2_sides:
        return Traffic(rows * columns * (footprint.a + footprint.b), dram=once)
    routes = list(schedule.routes(rows, columns, min(clusters, rows * columns)))
    if not schedule.knows_sides:
        # It does not choose, so its clusters land anywhere. The seed is not the one that deals
        # out their speeds, or neighbours in the order would always be alike in speed.
        random.Random(1).shuffle(routes)
    return of_routes(routes, len(routes) // 2, footprint, tile_cycles, gpu)


def of_routes(
    routes: Sequence[Sequence[tuple[int, int]]],
    first_side: int,
    footprint: Footprint,
    tile_cycles: float,
    gpu: Rates,
) -> Traffic:
    """The first `first_side` routes run on side 0 of the L2."""
    pace = Pace(tile_cycles / gpu.top_mhz / 1e6, gpu.top_dram_tb_s * 1e12, gpu.cluster_spread)
    footprint = Footprint(*map(float, footprint))
    settings = (footprint, float(gpu.l2_megabytes * 2**20), pace, gpu.l2_sides, gpu.l2_eviction)

    def run() -> dict[str, float]:
        waves = l2_model.waves_of(routes, first_side)
        return dataclasses.asdict(l2_model.simulate_drifting(waves, *settings))

    digest = hashlib.sha256(SOURCES[l2_model.__name__])
    for route in routes:
        digest.update(np.array(route, np.int32).tobytes() + b";")
    return Traffic(**memo.remembered("l2", (digest.hexdigest(), first_side, settings), run))
