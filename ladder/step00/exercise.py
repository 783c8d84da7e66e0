"""The exercise of notebook 00: load B's scales without multicast."""

from ladder.exercise import NotYetError, checker, line_of, run, with_speed
from ladder.step00 import STEP
from ladder.step00.roles import Loader

_SHAPE = (512, 512, 960)


@checker
def check(load_scales: Loader) -> str:
    step = STEP.but(load_scales=load_scales)
    counters = run(step, *_SHAPE, sm_count=2)
    for site in counters.by_site["tma_loads"]:
        if "multicast" in site.opcode:
            raise NotYetError(f"The result is right, but a load still multicasts:{line_of(site)}")
    before, after = STEP.count(*_SHAPE)["tma_load_bytes"], counters["tma_load_bytes"]
    found = (
        f"The result is right, and TMA now reads {after / before - 1:.1%} more bytes from the L2."
    )
    return with_speed(found, STEP, step)
