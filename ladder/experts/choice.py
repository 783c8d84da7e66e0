"""Which method suits a call. The host never sees the routing, so it goes by the mean load."""

from __future__ import annotations

import math

from ladder.experts.methods import Hopper, Method, Portable, Sorted, Unsorted

UNSORTED = Unsorted()
_MOST_UNSORTED = 0.25
"""The assignments for each expert, up to which few enough of them meet."""

HOPPER = {8: Hopper(16, 8, 256, 2, 2), 64: Hopper(80, 16, 64, 2, 2), math.inf: Hopper(256, 32, 64)}
PORTABLE = {
    8: Portable(16, 1, strips=2, teams=2, team_warps=2),
    24: Portable(32, 1, strips=2, teams=1, team_warps=4),
    math.inf: Portable(64, 1, strips=2, teams=1, team_warps=4),
}
"""Each method, by the most assignments for each expert that it is used for."""


def best_method(assignments: int, experts: int, portable: bool = False) -> Method:
    if assignments <= _MOST_UNSORTED * experts:
        return UNSORTED
    return best_tiles(assignments, experts, portable)


def best_tiles(assignments: int, experts: int, portable: bool = False) -> Sorted:
    table = PORTABLE if portable else HOPPER
    return next(method for most, method in table.items() if assignments <= most * experts)
