"""The layer's skeleton: one lane loads, and warpgroups decode the weights and multiply."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from common.device import dsl, mbarrier, memory, thread, tma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.schedule import Tile
from ladder.layer.packing import PANEL_BYTES, SIDE

if TYPE_CHECKING:
    from ladder.layer.roles import Roles

PIECE_BYTES = 256
"""A side of a TMA box holds at most 256 elements, so a panel is described as nine pieces."""
PANEL_PIECES = PANEL_BYTES // PIECE_BYTES
_LOADER_REGISTERS, _CONSUMER_REGISTERS = 40, 232


@dsl.jit
def linear(roles: Roles, args: Any) -> None:
    geometry = roles.geometry
    cta = Cta(roles, args, roles.shared)
    warp = thread.uniform(thread.index() // thread.WARP)
    tile = roles.schedule.first(cta)

    if thread.index() == 0:
        cta.init_barriers()
    if warp == geometry.consumer_warps and thread.elect():
        prefetch(cta, tile)
    thread.sync_cta()
    thread.wait_for_previous_launch()
    thread.allow_dependent_launch()

    if warp < geometry.consumer_warps:
        if dsl.const_expr(geometry.trades_registers):
            thread.claim_registers(_CONSUMER_REGISTERS)
        roles.epilogue.consume(cta, warp, tile)
    else:
        if dsl.const_expr(geometry.trades_registers):
            thread.release_registers(_LOADER_REGISTERS)
        if warp == geometry.consumer_warps and thread.elect():
            run_loader(cta, tile)
        thread.sync_warp()
        roles.epilogue.join()
    thread.meet_cluster()  # No CTA may leave while another can still read its sums.


def first_k(cta: Cta[Roles]) -> dsl.Int32:
    """Each CTA of a cluster takes `args.k` of K. Past the end, TMA reads zeros."""
    return cta.rank * cta.args.k


def first_feature(cta: Cta[Roles], tile: Tile) -> dsl.Int32:
    return tile.row * cta.roles.geometry.features


def first_token(cta: Cta[Roles], tile: Tile) -> dsl.Int32:
    return tile.column * cta.roles.geometry.tokens


def weight_box(cta: Cta[Roles], tile: Tile, k: dsl.Int32) -> tuple[Any, ...]:
    return 0, k // SIDE * PANEL_PIECES, first_feature(cta, tile) // SIDE


@dsl.jit
def prefetch(cta: Cta[Roles], tile: Tile) -> None:
    """As in step27: the launch before may still be running, but the L2 can be filled already."""
    args, start = cta.args, first_k(cta)
    tma.prefetch_map(args.x)
    for k in range(start, start + args.prefetch_k, cta.roles.geometry.stage_k):
        tma.prefetch(args.weights, weight_box(cta, tile, k))


@dsl.jit
def run_loader(cta: Cta[Roles], tile: Tile) -> None:
    roles, ring = cta.roles, cta.rings.operands
    cursor, start = Cursor.start(), first_k(cta)
    while tile.exists:
        for k in range(start, start + cta.args.k, roles.geometry.stage_k):
            ring.wait_free(cursor)
            memory.fence_for_async_readers()  # The refill must not overtake the threads' reads.
            mbarrier.arrive_expecting(ring.ready(cursor), roles.stage_bytes)
            load_stage(cta, tile, k, cursor)
            cursor = ring.next(cursor)
        tile = roles.schedule.next(cta, tile)


def load_stage(cta: Cta[Roles], tile: Tile, k: dsl.Int32, cursor: Cursor) -> None:
    """One copy brings the codes and their scales, and one more each line of x."""
    roles, ready = cta.roles, cta.rings.operands.ready(cursor)
    tma.load(cta.shared.weights[cursor.slot], cta.args.weights, weight_box(cta, tile, k), ready)
    for line in range(roles.lines):
        destination = cta.shared.x[cursor.slot] + line * roles.geometry.line_bytes
        tma.load(destination, cta.args.x, (k + line * roles.line_k, first_token(cta, tile)), ready)
