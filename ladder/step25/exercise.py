"""The exercise of notebook 25: fit the tile to the waves."""

from collections.abc import Callable

from common.sizes import ceil_div
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step25 import STEP
from ladder.tuning.space import resized

WIDTHS = (128, 160, 192, 224, 256)


def _waves(m: int, n: int, clusters: int, width: int) -> int:
    return ceil_div(ceil_div(n, STEP.roles.geometry.tile_m) * ceil_div(m, width), clusters)


@checker
def check(choose: Callable[[int, int, int], int]) -> str:
    problems = [(1025, 4096, 66), (1537, 4096, 66), (513, 14336, 66), (4096, 4096, 57)]
    for problem in [*problems, (300, 200, 2)]:
        if (width := choose(*problem)) not in WIDTHS:
            raise NotYetError(f"Return one of {WIDTHS}, and not {width!r}.")
        cost = {each: _waves(*problem, each) * each for each in WIDTHS}
        if cost[width] > cost[best := min(cost, key=cost.__getitem__)]:
            raise NotYetError(
                "At M = {} and N = {} on {} clusters, ".format(*problem)
                + f"width {width} takes {_waves(*problem, width)} waves, which is {cost[width]} "
                f"columns of MMAs. Width {best} needs {cost[best]}."
            )
    step = resized(STEP, tile_n=choose(*problems[0]))
    run(step, 300, 200, 32, sm_count=4)
    found = "Every choice is the cheapest, and the kernel is right at your width for 1025 tokens."
    return with_speed(found, STEP, step, (1025, 4096, 4096))
