"""Which method suits a call. The host never sees the routing, so it goes by the mean load."""

from __future__ import annotations

import math

import torch

from common.runtime.launch import Plan
from common.runtime.targets import SM90, Target
from ladder.experts import reference
from ladder.experts.methods import Hopper, Method, Portable, Sorted, Unsorted

UNSORTED = Unsorted()
_MOST_UNSORTED = 0.2
"""The assignments for each expert, up to which few enough of them meet."""

HOPPER = {
    16: Hopper(48, 8, stage_k=128, ctas_an_sm=2),
    96: Hopper(80, 16, stage_k=128, consumers=4),
    math.inf: Hopper(192, 32, stage_k=64, consumers=3),
}
PORTABLE = {
    8: Portable(16, 1, strips=2, teams=2, team_warps=2),
    32: Portable(32, 1, strips=2, teams=1, team_warps=4),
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


def plans(target: Target, dtype: torch.dtype) -> list[Plan]:
    """One for each method that may be chosen on the target, so that its kernels can be built."""
    call, block = (
        reference.random_call(1, (1, 1, 16), dtype=dtype),
        reference.random_weights(1, 16, 16),
    )
    methods = [UNSORTED, *PORTABLE.values(), *(HOPPER.values() if target == SM90 else ())]
    return [
        Plan("experts", target, call.x.device, m.launches(call, block, call.x, target))
        for m in methods
    ]
