"""The exercise of notebook 17: claim the next tile before loading this one."""

import itertools
from collections import defaultdict

from common.emulator.decoder import Op
from common.emulator.observer import Observer, Probe
from common.emulator.warp import Warp
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step10.roles import Helper
from ladder.step13.store import run_store_warp
from ladder.step17 import STEP

_SEEDS = range(3)
_EVENTS = {
    "clusterlaunchcontrol.try_cancel": "asks for the next tile",
    "cp.async.bulk.tensor.2d.shared": "loads",
    "clusterlaunchcontrol.query_cancel": "waits for the answer",
}
"""By how their opcodes start, in the order that each tile should have."""


class _Events(Observer):
    def __init__(self) -> None:
        self.by_warp: dict[Warp, list[str]] = defaultdict(list)

    def probe(self, op: Op) -> Probe | None:
        found = [event for start, event in _EVENTS.items() if op.site.opcode.startswith(start)]
        return (lambda warp, lanes: self.by_warp[warp].extend(found)) if found else None


@checker
def check(loader: Helper) -> str:
    step = STEP.but(helpers=(loader, run_store_warp))
    for seed in _SEEDS:
        run(step, 192, 512, 128, sm_count=2, seed=seed, observer=(seen := _Events()))
        for events in (each for each in seen.by_warp.values() if "loads" in each):
            done = (event for event, _ in itertools.groupby(events))
            pairs = zip(done, itertools.cycle(_EVENTS.values()))
            for index, (event, wanted) in enumerate(pairs):
                if event != wanted:
                    raise NotYetError(
                        f"The result is right, but in a CTA's tile number {index // 3 + 1} the "
                        f"load warp {event} before it {wanted}."
                    )
    found = f"Each request now leads its loads, and {len(_SEEDS)} orders of answers all come right."
    return with_speed(found, STEP, step)
