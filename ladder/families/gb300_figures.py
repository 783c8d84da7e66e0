"""What can be said of a GB300 step's speed with no GPU."""

from __future__ import annotations

from common.bench import published
from common.display import gb300
from common.display.style import Picture
from common.runtime.targets import SM103
from common.sizes import Shape
from ladder.families import rungs
from ladder.step import Step

_FIRST_PAST_THE_ARTICLE = "step30"


def picture(step: Step) -> Picture:
    """The article's ladder, beside our estimate for each step up to this one."""
    figures = published.load("gb300")
    if _FIRST_PAST_THE_ARTICLE in rungs.up_to(step):
        return _summit(step, since=figures["ladder"][-1]["step"])
    ours: dict[str, gb300.Estimate] = {}
    shape: Shape = figures["shape"]
    last = None
    for label, rung in rungs.up_to(step).items():
        if SM103 in rung.targets:
            speed = rung.limits(*shape, gpu="GB300").teraflops / 1000
            ours[label] = gb300.Estimate(speed, speed / last - 1 if last else None)
            last = speed
    return gb300.ladder(figures, ours, marked=rungs.label(step))


def _summit(step: Step, since: str) -> Picture:
    figures, ladder = published.load("b300"), rungs.up_to(step)
    *_, before, marked = ladder
    ours = {
        name: {s: ladder[name].limits(s, s, s, "GB300").microseconds for s in figures["sides"]}
        for name in (since, before, marked)
    }
    return gb300.summit(figures, ours)
