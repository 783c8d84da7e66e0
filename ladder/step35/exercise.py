"""The exercise of notebook 35: the largest split whose clusters all run at once."""

from collections.abc import Callable, Sequence

from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step30.placement import GB300_GPCS
from ladder.step35 import STEP
from ladder.thin.split import MOST_SPLIT
from ladder.tuning.space import configure

_CHIPS = (GB300_GPCS, (20, 20, 18, 18, 18, 18, 18, 18), (18, 18, 16, 16, 16, 16, 16, 16))
_SHAPE = (128, 4096, 7168)


def _clusters(split: int, gpcs: Sequence[int]) -> int:
    return sum(sms // split for sms in gpcs)


@checker
def check(choose: Callable[[int, Sequence[int]], int]) -> str:
    splits = range(1, MOST_SPLIT + 1)
    for gpcs in _CHIPS:
        for tiles in (32, 48, 24, 18, 37, 8, 100):
            if (split := choose(tiles, gpcs)) not in splits:
                raise NotYetError(f"Return a split from 1 to {MOST_SPLIT}, and not {split!r}.")
            where = f"With {tiles} tiles on GPCs of {gpcs} SMs"
            if (room := _clusters(split, gpcs)) < tiles:
                raise NotYetError(f"{where}, only {room} clusters of {split} run at once.")
            if split < (best := max(each for each in splits if _clusters(each, gpcs) >= tiles)):
                raise NotYetError(f"{where}, you split in {split}, and clusters of {best} fit.")
    split = int(choose(32, GB300_GPCS))
    step = configure(STEP.for_shape(_SHAPE), {"grid.split": split})
    run(step, 100, 100, 1040)
    found = f"Every split is the largest that fits, and the kernel is right in clusters of {split}."
    return with_speed(found, STEP, step, _SHAPE)
