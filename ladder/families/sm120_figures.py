"""What can be said of an SM120 step's speed with no GPU."""

from __future__ import annotations

import math

from common.bench import published
from common.display import cubes, sm120
from common.display.style import Picture
from common.limits import model
from common.sizes import Shape
from ladder import catalog
from ladder.families import rungs
from ladder.step import Step

SIDES = (2048, 4096, 8192, 16384, 32768)
"""The article's five cubes."""
_GPU = "RTX PRO 6000"


def published_picture(step: Step) -> Picture:
    """All that the article gives in figures, beside our estimate for each step up to this one."""
    anchor = catalog.load("step10")
    ours = {
        label: {side: rung.limits(side, side, side, _GPU).teraflops for side in SIDES}
        for label, rung in ({anchor.name: anchor} | rungs.up_to(step)).items()
    }
    return cubes.ladder(published.load("sm120"), ours)


def ceilings(step: Step, shape: Shape) -> sm120.Ceilings:
    """Two of `step.limits`' bounds, in TFLOP/s."""
    bounds, operations = step.limits(*shape, _GPU).bounds, 2 * math.prod(shape) / 1e6
    return sm120.Ceilings(operations / bounds[model.TENSOR], operations / bounds[model.DRAM])
