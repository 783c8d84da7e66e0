"""What the tuner may try, and what to use until it has."""

from __future__ import annotations

import math

from common.bench import published
from common.sizes import Shape
from ladder.tuning.space import Round, Setting

# All combinations would be thousands of builds. So knobs that compete for something share a round.
SPACE: tuple[Round, ...] = (
    {
        "geometry.tile_m": (128, 192, 256),
        "geometry.mma_warps": (8, 12),
        "geometry.stages": (2, 3, 4),
    },
    {"schedule.width": (4, 8, 16, 32, 64)},
    {
        "geometry.stages": (3, 4),
        "geometry.store_columns": (32, 64),
        "geometry.store_stages": (1, 2, 3),
    },
    {"geometry.helper_registers": (24, 32, 40)},
)

PUBLISHED: dict[int, Setting] = {
    int(size): {
        "geometry.tile_m": 192,
        "geometry.mma_warps": 12,
        "geometry.stages": 3,
        "schedule.width": found["swizzle"],
        "geometry.store_columns": found["epilogue_columns"],
        "geometry.store_stages": found["epilogue_stages"],
        "geometry.helper_registers": found["load_registers"],
    }
    for size, found in published.load("sm120")["version_7_settings"].items()
}
"""Colfax's winners on an RTX PRO 6000, for Colfax's kernel, by the side of the cube."""


def nearest_published(shape: Shape) -> Setting:
    """That of the cube with the most similar amount of work."""
    work = max(1, math.prod(shape))
    return PUBLISHED[min(PUBLISHED, key=lambda side: abs(math.log(side**3 / work)))]
