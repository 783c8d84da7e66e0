"""The picture of a step's bounds, before and after its change."""

from __future__ import annotations

from common.display import bounds as plots
from common.display.style import Picture
from common.sizes import Shape
from ladder import families
from ladder.limits.analysis import choose_gpu, limits
from ladder.step import Step


def bounds(before: Step | None, after: Step, shape: Shape | None = None) -> Picture:
    """`before` may be None. The shape is by default the one at which `after`'s change shows."""
    shape = shape or families.of(after.targets[0]).shape_for(after)
    gpu = choose_gpu(None, *([before] if before else []), after).name
    old = limits(before, shape, gpu) if before else None
    return plots.before_and_after(old, limits(after, shape, gpu))
