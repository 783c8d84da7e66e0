"""The main loop. A warp reads the next fragments before it multiplies those that it holds."""

from __future__ import annotations

from common.device import dsl, mbarrier, mma
from common.device.cta import Cta
from common.device.ring import Cursor
from ladder.step10.geometry import WARPS_ACROSS
from ladder.step10.roles import Fragments, Roles, Sums


@dsl.jit
def multiply(cta: Cta[Roles], warp: dsl.Int32, cursor: Cursor) -> tuple[Sums, Cursor]:
    geometry, ring = cta.roles.geometry, cta.rings.operands
    sums = [[mma.zeros()] * (geometry.tile_n // WARPS_ACROSS // mma.N)] * geometry.bands

    ring.wait_ready(cursor)
    sums, held = finish_stage(cta, warp, cursor, sums, cta.roles.read(cta, warp, cursor.slot, 0))
    for _ in range(geometry.stage_k, cta.args.k, geometry.stage_k):
        cursor = ring.next(cursor)
        ring.wait_ready(cursor)
        first = cta.roles.read(cta, warp, cursor.slot, 0)
        sums, held = finish_stage(cta, warp, cursor, accumulate(cta, sums, held), first)
    return accumulate(cta, sums, held), ring.next(cursor)


def finish_stage(
    cta: Cta[Roles], warp: dsl.Int32, cursor: Cursor, sums: Sums, held: Fragments
) -> tuple[Sums, Fragments]:
    """Read the rest of a stage and hand it back. Its last fragments are still to be multiplied."""
    for k in range(mma.K, cta.roles.geometry.stage_k, mma.K):
        following = cta.roles.read(cta, warp, cursor.slot, k)
        sums, held = accumulate(cta, sums, held), following
    mbarrier.arrive_for_warp(cta.rings.operands.free(cursor))
    return sums, held


def accumulate(cta: Cta[Roles], sums: Sums, fragments: Fragments) -> Sums:
    return [
        [cta.roles.mma(d, a, b) for d, b in zip(band, fragments.b, strict=True)]
        for band, a in zip(sums, fragments.a, strict=True)
    ]
