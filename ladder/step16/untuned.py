"""A setting for a GPU and a shape that nobody has timed."""

from __future__ import annotations

import math

from common.runtime.targets import SM120
from common.sizes import Shape
from ladder import step14, step15
from ladder.step15.waves import rows_an_sm
from ladder.step16.settings import PUBLISHED, nearest_published
from ladder.tuning.space import Setting, knobs

_TALL_TILES_EDGE = 1.03
"""At 8k the article's tuner keeps the tall tile, although its waves cost 2% more there."""


def estimate(shape: Shape, sm_count: int) -> Setting:
    """The published setting, corrected for what depends on the number of SMs."""
    short, tall = (
        rows_an_sm(*shape[:2], step.STEP.roles.geometry, sm_count) for step in (step14, step15)
    )
    return _corrected(nearest_published(shape), tall > short * _TALL_TILES_EDGE, sm_count)


def settings(sm_count: int) -> list[Setting]:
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
