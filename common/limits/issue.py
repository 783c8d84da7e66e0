"""The cycles that a kernel's warps spend on issuing its SASS."""

from __future__ import annotations

from typing import NamedTuple

from common.limits import sass
from common.limits.sass import Loop
from common.runtime.toolchain import Build
from common.sizes import ceil_div

SCHEDULERS = 4
"""An SM has four, and each issues one instruction a cycle, from one of its own warps."""


class Issue(NamedTuple):
    """In cycles, for one tile."""

    least: float
    """The busiest warp's stalls, or the busiest scheduler's instructions if those are more."""
    in_turn: float
    """The stalls of all that scheduler's warps, less the MMAs' own, which the tensor cores set."""


def of_one_tile(build: Build, mmas_a_warp: float, mma_warps: int, stages: float) -> Issue | None:
    """`stages` is how many slots of the ring a tile takes. None if there is no main loop."""
    if not (main := sass.main_loop(build)):
        return None
    sharing = [(main, mmas_a_warp / main.mmas)] * ceil_div(mma_warps, SCHEDULERS)
    apart: list[tuple[Loop, float]] = []
    for loop in _helper_loops(build):
        if _has(loop, "UTMALDG"):  # A loader waits once a stage, however far it is unrolled.
            passes = stages / sum(each.is_barrier_wait for each in loop.instructions)
            (sharing if mma_warps >= SCHEDULERS else apart).append((loop, passes))
        elif _has(loop, "LDS"):  # A warpgroup rewrites each stage, with a warp on each scheduler.
            sharing.append((loop, stages))
    busiest_warp = max(passes * loop.stall_cycles for loop, passes in (*sharing, *apart))
    instructions = sum(passes * len(loop.instructions) for loop, passes in sharing)
    in_turn = sum(
        passes * sum(1 if each.is_mma else each.stall for each in loop.instructions)
        for loop, passes in sharing
    )
    return Issue(max(busiest_warp, instructions), in_turn)


def drain_cycles(build: Build) -> float:
    """The stalls of one tile's epilogue, which is what the loop over tiles holds besides MMAs."""
    loops, main = sass.loops(build), sass.main_loop(build)
    if from_tmem := [loop.stall_cycles for loop in loops if _has(loop, "LDTM")]:
        return max(from_tmem)
    if not main:
        return 0
    around = (loop for loop in loops if set(loop.instructions) > set(main.instructions))
    tile = max(around, key=lambda loop: loop.stall_cycles, default=main)
    return max(0, tile.stall_cycles - main.stall_cycles * tile.mmas / main.mmas)


def _has(loop: Loop, *names: str) -> bool:
    return any(each.name in names for each in loop.instructions)


def _helper_loops(build: Build) -> list[Loop]:
    """The innermost that wait at a barrier, and then start copies or write to shared memory."""
    found = [
        loop
        for loop in sass.loops(build)
        if not loop.mmas and _has(loop, "UTMALDG", "STS", "STSM")
        if any(each.is_barrier_wait for each in loop.instructions)
    ]
    return [
        loop
        for loop in found
        if not any(set(other.instructions) < set(loop.instructions) for other in found)
    ]
