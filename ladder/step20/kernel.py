"""The skeleton of every Hopper kernel: producers fill rings, and two consumers empty them."""

from __future__ import annotations

from typing import Any

from common.device import dsl, mbarrier, memory, thread, tma
from common.device.cta import Cta
from common.device.ring import Cursor
from ladder.step20.geometry import CONSUMER_WARPS
from ladder.step20.roles import Roles


@dsl.jit
def gemm(roles: Roles[Any], args: Any) -> None:
    geometry = roles.geometry
    cta = Cta(roles, args, roles.shared)
    warp = thread.uniform(thread.index() // thread.WARP)

    if thread.index() == 0:
        cta.init_barriers()
        roles.schedule.set_up(cta)
    if dsl.const_expr(geometry.cluster > 1):
        thread.sync_cluster()
    else:
        thread.sync_cta()
    thread.wait_for_previous_launch()

    # The accumulators live in registers, so the consumers take all that the producers can spare.
    if warp < CONSUMER_WARPS:
        thread.claim_registers(geometry.consumer_registers)
        consume(cta, warp)
    else:
        thread.release_registers(geometry.producer_registers)
        roles.produce(cta, warp - CONSUMER_WARPS)

    if dsl.const_expr(geometry.cluster > 1):
        thread.sync_cluster()  # No CTA may leave while another can still signal it.


@dsl.jit
def run_loader(cta: Cta[Roles[Any]]) -> None:
    """One lane of a producer keeps the ring of operands full, from one tile into the next."""
    roles, ring = cta.roles, cta.rings.operands
    cursor = Cursor.start()
    tile = roles.schedule.first(cta)
    while tile.exists:
        for k in range(0, cta.args.k, roles.geometry.stage_k):
            ring.wait_free(cursor)
            memory.fence_for_async_readers()  # Or TMA may overtake the slot's last ordinary reads.
            mbarrier.arrive_expecting(ring.ready(cursor), roles.geometry.stage_bytes)
            roles.load_stage(cta, tile, k, cursor)
            cursor = ring.next(cursor)
        tile = roles.schedule.next(cta, tile)


@dsl.jit
def consume(cta: Cta[Roles[Any]], warp: dsl.Int32) -> None:
    roles = cta.roles
    scale = cta.tensor_scale() * roles.operands.shortfall
    cursors = {name: Cursor.start() for name in roles.geometry.shared.rings}
    tile = roles.schedule.first(cta)
    while tile.exists:
        slabs, cursors = roles.multiply(cta, warp, cursors)
        roles.store(cta, warp, tile, slabs, scale)
        tile = roles.schedule.next(cta, tile)
    tma.wait_stores_read(0)  # Shared memory must outlive the last store.
