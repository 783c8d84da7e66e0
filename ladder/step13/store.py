"""The two sides of a hand-over. Each side waits at one barrier, and only arrives at the other."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl, named_barrier, thread, tma
from common.device.cta import Cta
from common.schedule import Tile
from ladder.step10.epilogue import Box, boxes_of
from ladder.step10.roles import Roles
from ladder.step10.store import FREE, READY, Store


@dataclass(frozen=True)
class HandOver(Store):
    """The MMA warps fill a buffer, say so, and go on."""

    def before_writing(self, cta: Cta[Roles], warp: dsl.Int32) -> None:
        named_barrier.sync(FREE, cta.roles.geometry.mma_warps + 1)

    def after_writing(self, cta: Cta[Roles], warp: dsl.Int32, box: Box) -> None:
        named_barrier.arrive(READY, cta.roles.geometry.mma_warps + 1)

    def after_tile(self, cta: Cta[Roles], warp: dsl.Int32) -> None:
        pass


@dsl.jit
def run_store_warp(cta: Cta[Roles]) -> None:
    buffer = dsl.Int32(0)
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        buffer = send_tile(cta, tile, buffer)
        tile = cta.roles.schedule.next(cta, tile)
    tma.wait_stores_read(pending=0)


@dsl.jit
def send_tile(cta: Cta[Roles], tile: Tile, buffer: dsl.Int32) -> dsl.Int32:
    geometry = cta.roles.geometry
    boxes, buffer = boxes_of(cta, tile, buffer)
    for index in dsl.range_constexpr(len(boxes)):
        tma.wait_stores_read(pending=geometry.store_stages - 1)
        named_barrier.arrive(FREE, geometry.mma_warps + 1)
        named_barrier.sync(READY, geometry.mma_warps + 1)
        if thread.elect():
            boxes[index].send(cta)
    return buffer
