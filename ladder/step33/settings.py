"""The settings that the tuner tries, and those that GEMM³ publishes for four cubes on a B300."""

from __future__ import annotations

import math

from common.sizes import Shape
from ladder.tuning.space import Round, Setting

SPACE: tuple[Round, ...] = (
    {"schedule.rows": [1, 2, 4], "schedule.columns": [1, 2, 4]},
    {"schedule.band_rows": [4, 8, 16, 32], "schedule.keep_a": [0, 1]},
    {"schedule.last_columns": [0, 8]},
    {"drain.pause_ns": [0, 25, 50], "skeleton.prefetch_k": [0, 768]},
)
"""Every one is an argument of the kernel, so the whole search needs one build."""

_KNOBS = (
    "schedule.rows",
    "schedule.columns",
    "schedule.band_rows",
    "schedule.keep_a",
    "schedule.last_columns",
    "schedule.set_aside_mib",
    "drain.pause_ns",
    "skeleton.prefetch_k",
)
_CUBES = {
    4096: (2, 2, 4, 0, 0, 0, 50, 768),
    8192: (4, 2, 16, 1, 0, 48, 50, 0),
    16384: (4, 2, 16, 1, 8, 40, 55, 0),
    32768: (2, 4, 8, 1, 8, 48, 0, 0),
}
"""From its `presets.py`. At 8192 it also has a map of tiles of its own, in place of the bands."""


def published(shape: Shape) -> Setting:
    """That of the cube with the nearest amount of work."""
    side = math.log2(max(1, math.prod(shape))) / 3
    nearest = min(_CUBES, key=lambda cube: abs(math.log2(cube) - side))
    return dict(zip(_KNOBS, _CUBES[nearest], strict=True))
