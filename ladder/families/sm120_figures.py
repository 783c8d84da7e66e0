"""What can be said of an SM120 step's speed with no GPU."""

from __future__ import annotations

from typing import Any

from common.bench import published
from common.display import sm120
from common.display.style import Picture
from common.sizes import Shape
from ladder.step import Step
from ladder.step11 import traffic
from ladder.step15 import waves
from ladder.tuning.tuned_step import TunedStep

SIDES = (2048, 4096, 8192, 16384, 32768)
"""The article's five cubes."""


def published_picture(step: Step) -> Picture:
    """All that the article gives in figures, beside this step's ceilings on the article's GPU."""
    found = {side: ceilings(step, (side, side, side)) for side in SIDES}
    return sm120.from_article(published.load("sm120"), found, marked=step.name)


def ceilings(step: Step, shape: Shape) -> sm120.Ceilings:
    gpu, (m, n, k) = published.load("sm120"), shape
    roles: Any = (step.for_shape(shape) if isinstance(step, TunedStep) else step).roles
    reads = traffic.simulate(
        roles.schedule, roles.geometry, shape, gpu["sm_count"], gpu["l2_bytes"]
    )
    seconds = (reads.dram + 2 * m * n) / gpu["dram_bytes_per_second"]
    return sm120.Ceilings(
        waves=gpu["peak"] * waves.useful_share(m, n, roles.geometry, gpu["sm_count"]),
        dram=2 * m * n * k / seconds / 1e12,
    )
