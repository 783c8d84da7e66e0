"""The loop over whole groups stays as it was. After it, one branch chooses a compiled tail."""

from __future__ import annotations

from typing import Any

from common.device import dsl
from common.device.ring import Cursor
from common.nvfp4.elements import BLOCK
from ladder.step00.geometry import Geometry
from ladder.step00.roles import PairCta
from ladder.step02.group import Group
from ladder.step02.main_loop import issue_group, run_groups
from ladder.step07.plan import WholeMmas


def multiply_with_tail(
    cta: PairCta,
    d: dsl.Int32,
    scale_tmem: dsl.Int32,
    operands: Cursor,
    scales: Cursor,
    accumulator: Cursor,
) -> tuple[Cursor, Cursor]:
    geometry = cta.roles.geometry
    plan: Any = cta.roles.k_extent
    extent = plan(geometry, cta.args.k)
    tail_k = dsl.Int32(plan.tail_k(geometry, dsl.Uint32(extent)))  # Unsigned: a cheaper remainder.
    operands, scales = run_groups(
        cta, d, scale_tmem, operands, scales, extent - tail_k, accumulator
    )
    tail = Group(cta, d, scale_tmem, operands, scales, extent > tail_k, accumulator)
    return issue_tail(tail, plan, tail_k)


def tail_lengths(geometry: Geometry, plan: WholeMmas) -> list[int]:
    """Every length of tail that some K has."""
    every_k = range(BLOCK, 2 * geometry.group_k, BLOCK)
    return sorted({plan.tail_k(geometry, plan(geometry, k)) for k in every_k} - {0})


@dsl.jit
def issue_tail(tail: Group, plan: WholeMmas, tail_k: dsl.Int32) -> tuple[Cursor, Cursor]:
    """Each length of tail has code of its own, with no test inside it."""
    geometry = tail.cta.roles.geometry
    operands, scales = tail.operands.first, tail.scales.first
    lengths = tail_lengths(geometry, plan)
    for index in dsl.range_constexpr(len(lengths)):
        length = lengths[index]
        if tail_k == length:
            operands, scales = issue_group(tail, plan.tail(geometry, length))
    return operands, scales
