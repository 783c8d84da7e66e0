"""The two ends of the ring of FP16 tiles. No thread touches an operand: TMA writes, wgmma reads."""

from __future__ import annotations

from common.device import dsl, mbarrier, memory, thread, tma, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from ladder.step20.geometry import GROUP_WARPS
from ladder.step20.roles import Cursors, Roles, Slabs
from ladder.step21.geometry import ExpandedGeometry


@dsl.jit
def load_expanded(cta: Cta[Roles[ExpandedGeometry]], warp: dsl.Int32) -> None:
    geometry, ring = cta.roles.geometry, cta.rings.operands
    if warp == 0 and thread.elect():
        cursor = Cursor.start()
        tile = cta.roles.schedule.first(cta)
        while tile.exists:
            a_row = tile.row * geometry.tile_m + cta.rank * geometry.cta_rows
            b_row = tile.column * geometry.tile_n
            for k in range(0, cta.args.k, geometry.stage_k):
                ring.wait_free(cursor)
                mbarrier.arrive_expecting(ring.ready(cursor), geometry.stage_bytes)
                tma.load(cta.shared.a[cursor.slot], cta.args.a, (k, a_row), ring.ready(cursor))
                load_b(cta, cursor, k, b_row)
                cursor = ring.next(cursor)
            tile = cta.roles.schedule.next(cta, tile)


def load_b(cta: Cta[Roles[ExpandedGeometry]], cursor: Cursor, k: dsl.Int32, row: dsl.Int32) -> None:
    """Each CTA of a cluster loads its share of B's rows, and multicasts it to them all."""
    geometry = cta.roles.geometry
    share = cta.rank * (geometry.tile_n // geometry.cluster)
    everyone = 2**geometry.cluster - 1 if geometry.cluster > 1 else 0
    destination = cta.shared.b[cursor.slot] + share * wgmma.ROW_BYTES
    ready = cta.rings.operands.ready(cursor)
    tma.load(destination, cta.args.b, (k, row + share), ready, multicast=everyone)


@dsl.jit
def multiply_expanded(
    cta: Cta[Roles[ExpandedGeometry]], warp: dsl.Int32, cursors: Cursors
) -> tuple[Slabs, Cursors]:
    geometry, ring = cta.roles.geometry, cta.rings.operands
    slabs = [wgmma.zeros(geometry.tile_n) for _ in range(geometry.slabs)]
    previous = cursor = cursors["operands"]

    for k in range(0, cta.args.k, geometry.stage_k):
        ring.wait_ready(cursor)
        slabs = multiply_stage(cta, slabs, warp // GROUP_WARPS, cursor.slot)
        # Leave this stage's MMAs running, so that the tensor cores always have work queued.
        wgmma.wait(pending=1)
        if k > 0:
            release(cta, previous)
        previous, cursor = cursor, ring.next(cursor)

    wgmma.wait(pending=0)
    release(cta, previous)
    return [wgmma.result(slab) for slab in slabs], {"operands": cursor}


def multiply_stage(
    cta: Cta[Roles[ExpandedGeometry]], slabs: Slabs, consumer: dsl.Int32, slot: dsl.Int32
) -> Slabs:
    geometry = cta.roles.geometry
    a = cta.shared.a[slot] + consumer * geometry.consumer_rows * wgmma.ROW_BYTES
    slab_bytes = wgmma.M * wgmma.ROW_BYTES
    wgmma.fence()
    for byte in range(0, 2 * geometry.stage_k, 2 * wgmma.K):
        b_tile = wgmma.operand_descriptor(cta.shared.b[slot], byte)
        slabs = [
            wgmma.mma(slab, wgmma.operand_descriptor(a, index * slab_bytes + byte), b_tile)
            for index, slab in enumerate(slabs)
        ]
    wgmma.commit()
    return slabs


@dsl.jit
def release(cta: Cta[Roles[ExpandedGeometry]], cursor: Cursor) -> None:
    """Tell every CTA that writes into this slot that this warp has done with it."""
    if thread.lane() < cta.roles.geometry.cluster:
        mbarrier.arrive_in_cluster(memory.in_cta(cta.rings.operands.free(cursor), thread.lane()))
