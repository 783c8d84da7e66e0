"""The exercise of notebook 17: claim the next tile before loading this one."""

from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step10.roles import Helper
from ladder.step13.store import run_store_warp
from ladder.step17 import STEP

_SEEDS = range(3)


@checker
def check(loader: Helper) -> str:
    step = STEP.but(helpers=(loader, run_store_warp))
    for seed in _SEEDS:
        trace = run(step, 192, 512, 128, sm_count=2, trace=True, seed=seed).trace
        own = [span for span in trace if span.cta == 0]
        asks = sorted(span.start for span in own if span.unit == "launch control")
        loads = sorted(s.start for s in own if s.unit == "TMA" and "mbarrier" in s.site.opcode)
        first_loads = loads[:: len(loads) // len(asks)]
        for turn, (ask, load) in enumerate(zip(asks, first_loads, strict=True), 1):
            if ask > load:
                raise NotYetError(
                    f"The result is right, but in a CTA's tile number {turn} the request follows "
                    "the first load."
                )
    found = f"Each request now leads its loads, and {len(_SEEDS)} orders of answers all come right."
    return with_speed(found, STEP, step)
