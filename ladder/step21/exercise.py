"""The exercise of notebook 21: a schedule that snakes."""

import itertools

from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step21 import STEP
from ladder.step21.schedule import Bands

_CLUSTERS, _MOST_PANELS = 66, 24


@checker
def check(schedule: Bands) -> str:
    for rows, columns in ((32, 32), (19, 5), (3, 1)):
        order = [schedule.place(turn, rows, columns) for turn in range(rows * columns)]
        if missed := set(itertools.product(range(rows), range(columns))) - set(order):
            raise NotYetError(f"Of {rows}×{columns} tiles, {min(missed)} is never computed.")
        for turn, (before, after) in enumerate(itertools.pairwise(order)):
            if abs(after[1] - before[1]) > 1:
                raise NotYetError(
                    f"Of {rows}×{columns} tiles, turn {turn} is at {before} and the next jumps to "
                    f"{after}, whose panel of B has long left the L2."
                )
    wave = [schedule.place(turn, 32, 32) for turn in range(_CLUSTERS)]
    if (panels := sum(len(set(side)) for side in zip(*wave, strict=True))) > _MOST_PANELS:
        raise NotYetError(
            f"No turn jumps, but the bands are gone: a wave of {_CLUSTERS} tiles reads {panels} "
            f"panels of A and B, where a band needs at most {_MOST_PANELS}."
        )
    tile = STEP.roles.geometry
    step = STEP.but(schedule=schedule)
    run(step, schedule.height * tile.tile_m + 1, tile.tile_n + 1, 16)
    found = (
        "No turn jumps, every tile is computed, and the compiled kernel is right across two bands."
    )
    return with_speed(found, STEP, step)
