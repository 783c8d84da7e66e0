"""The exercise of notebook 17: claim the next tile before loading this one."""

from ladder.exercise import NotYetError, checker
from ladder.step10.roles import Helper
from ladder.step13.store import run_store_warp
from ladder.step17 import STEP

_SEEDS = range(3)


@checker
def check(loader: Helper) -> str:
    step = STEP.but(helpers=(loader, run_store_warp))
    for seed in _SEEDS:
        trace = step.count(192, 512, 128, sm_count=2, races=True, trace=True, seed=seed).trace
        asks, loads = (
            min(span.start for span in trace if span.cta == 0 and span.unit == unit)
            for unit in ("launch control", "TMA")
        )
        if asks > loads:
            raise NotYetError("The result is right, but the first request follows the first load.")
    return f"The request now leads the loads, and {len(_SEEDS)} orders of answers all come right."
