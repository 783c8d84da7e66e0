"""What can be said of a GB300 step's speed with no GPU."""

from __future__ import annotations

from common.bench import published
from common.display import gb300
from common.display.style import Picture
from common.runtime.targets import SM103
from ladder.families import rungs
from ladder.step import Step


def picture(step: Step) -> Picture:
    """The article's ladder, beside our estimate for each step up to this one."""
    figures = published.load("gb300")
    ours: dict[str, gb300.Estimate] = {}
    last = None
    for label, rung in rungs.up_to(step).items():
        if SM103 in rung.targets:
            speed = rung.limits(*figures["shape"], gpu="GB300").teraflops / 1000
            ours[label] = gb300.Estimate(speed, speed / last - 1 if last else None)
            last = speed
    return gb300.ladder(figures, ours, marked=rungs.label(step))
