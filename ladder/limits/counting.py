"""The emulator's counters for one tile of any K, from two short runs that the build cache keeps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from common.limits import memo
from common.limits.structure import Structure
from common.sizes import round_up
from ladder.running import execution
from ladder.running.execution import Options
from ladder.running.program import Program

Counts: TypeAlias = Mapping[str, float]

_SHORTEST_K = 256


def of_one_tile(program: Program, structure: Structure, k: int) -> list[Counts]:
    """For each launch, its counters and the number of its `ctas`. The GEMM's are for one stretch.

    Every count rises by the same amount with each period of the main loop. So two runs that end
    on the same tail as `k` give the counts at `k` exactly.
    """
    period = round_up(_SHORTEST_K, structure.group_k or structure.stage_k)
    short = period + k % period
    if k <= short + period:
        return _emulated(program, structure, k)
    first, second = (_emulated(program, structure, each) for each in (short, short + period))
    periods = (k - short) // period
    return [
        {name: n + (later[name] - n) * periods for name, n in counts.items()}
        for counts, later in zip(first, second, strict=True)
    ]


def _emulated(program: Program, structure: Structure, k: int) -> list[Counts]:
    m, n = (structure.tile_m, structure.tile_n)[:: -1 if structure.swapped else 1]
    sm_count = structure.cluster
    # Some programs split K however few the SMs are, and then each stretch must be `k` long.
    split = program.structure(program.blank_problem((m, n, k), sm_count)).split
    plan = program.plan(program.blank_problem((m, n, k * split), sm_count, "cpu"))

    def run() -> list[Counts]:
        found: list[Counts] = []
        for launch in plan.launches:
            alone = replace(plan, launches=[launch])
            counters = execution.run_in_emulator(alone, Options(sm_count, races=False))
            parts = split if launch is plan.launches[structure.gemm] else 1
            found.append({name: n / parts for name, n in {**counters, "ctas": launch.ctas}.items()})
        return found

    return memo.remembered("counts", (execution.digest(plan), split), run)
