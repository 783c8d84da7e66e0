"""The exercise of notebook 00: load B's scales without multicast."""

from ladder.exercise import NotYetError, checker
from ladder.step00 import STEP
from ladder.step00.roles import Loader

_SHAPE = (256, 768, 960)


@checker
def check(load_scales: Loader) -> str:
    step = STEP.but(load_scales=load_scales)
    counters = step.count(*_SHAPE, sm_count=2, races=True, strict=True)
    if any("multicast" in site.opcode for site in counters.by_site["tma_loads"]):
        raise NotYetError("The result is right, but a load still multicasts.")
    before, after = STEP.count(*_SHAPE)["tma_load_bytes"], counters["tma_load_bytes"]
    return (
        f"The result is right, and TMA now reads {after / before - 1:.1%} more bytes from the L2."
    )
