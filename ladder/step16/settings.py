"""What the tuner may try, and what to use until it has."""

from __future__ import annotations

import math

from common.bench import published
from common.runtime.targets import SM120
from common.sizes import Shape
from ladder import step14, step15
from ladder.step15.waves import rows_an_sm
from ladder.tuning.space import Round, Setting, knobs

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


_TALL_TILES_EDGE = 1.03
"""At 8k the article's tuner keeps the tall tile, although its waves cost 2% more there."""


def estimate(shape: Shape, sm_count: int) -> Setting:
    """A setting for an untimed GPU and shape: the published one, corrected for the SM count."""
    short, tall = (
        rows_an_sm(*shape[:2], step.STEP.roles.geometry, sm_count) for step in (step14, step15)
    )
    return _corrected(nearest_published(shape), tall > short * _TALL_TILES_EDGE, sm_count)


def every_estimate(sm_count: int) -> list[Setting]:
    """All that `estimate` can give on such a GPU."""
    return [_corrected(s, short, sm_count) for s in PUBLISHED.values() for short in (False, True)]


def _corrected(published: Setting, short_tile: bool, sm_count: int) -> Setting:
    setting = (
        {knob: knobs(step14.STEP)[knob] for knob in published} if short_tile else {**published}
    )
    if sm_count != SM120.sm_count:
        # A wave reads least when it is square, and smaller GPUs have less L2 to forgive more.
        setting["schedule.width"] = 2 ** round(math.log2(sm_count) / 2)
    return setting
