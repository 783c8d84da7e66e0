"""The exercise of notebook 33: choose a patch for any shape, without a GPU."""

from collections.abc import Callable
from itertools import product

from common.runtime.targets import SM103
from common.sizes import ceil_div
from ladder.exercise import NotYetError, checker, run
from ladder.step33 import STEP

PATCHES = [patch for patch in product((1, 2, 4), repeat=2) if patch != (4, 4)]
PAIRS = SM103.sm_count // 2
_SHAPES = ((8192, 8192), (4096, 4096), (1280, 14336), (2304, 2048), (512, 18432), (200, 28672))


def _waves(m: int, n: int, rows: int, columns: int) -> int:
    return ceil_div(ceil_div(m, 256 * rows) * ceil_div(n, 256 * columns), PAIRS // (rows * columns))


def _reads(rows: int, columns: int) -> float:
    return (1 / rows + 1 / columns) / 2


@checker
def check(patch_for: Callable[[int, int], tuple[int, int]]) -> str:
    for m, n in _SHAPES:
        if (patch := patch_for(m, n)) not in PATCHES:
            raise NotYetError(f"For {m}×{n} yours is {patch!r}, which is none of {PATCHES}.")
        if (waves := _waves(m, n, *patch)) > (fewest := _waves(m, n, 1, 1)):
            raise NotYetError(f"For {m}×{n}, {patch} takes {waves} waves where {fewest} do.")
        least = min(_reads(*each) for each in PATCHES if _waves(m, n, *each) == fewest)
        if _reads(*patch) > least:
            raise NotYetError(
                f"For {m}×{n}, {patch} reads {_reads(*patch):.0%} of what lone pairs do. Another "
                f"patch reads {least:.0%}, in as few waves."
            )
    rows, columns = patch_for(*_SHAPES[0])
    step = STEP.with_setting({"schedule.rows": rows, "schedule.columns": columns})
    run(step, 256 * rows + 1, 256 * columns, 16)
    return f"No shape takes an extra wave. At 8192×8192 you choose {rows}×{columns} tiles."
