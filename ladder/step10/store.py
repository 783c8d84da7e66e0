"""Who sends a box to C, and who waits until its buffer may be written again."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl, named_barrier, thread, tma
from common.device.cta import Cta
from ladder.step10.epilogue import Box
from ladder.step10.roles import Roles

FREE, READY = 1, 2
"""Two named barriers: the next buffer may be written, and all of it has been."""


@dataclass(frozen=True)
class Store(dsl.Fixed):
    """What every MMA warp does around its writes. Each tile leaves the buffers as it found them."""

    def before_writing(self, cta: Cta[Roles], warp: dsl.Int32) -> None:
        pass

    def after_writing(self, cta: Cta[Roles], warp: dsl.Int32, box: Box) -> None:
        send_when_ready(cta, warp, box)
        wait_for_stores(cta, warp, pending=cta.roles.geometry.store_stages - 1)

    def after_tile(self, cta: Cta[Roles], warp: dsl.Int32) -> None:
        wait_for_stores(cta, warp, pending=0)

    def after_last_tile(self, cta: Cta[Roles], warp: dsl.Int32) -> None:
        pass


@dsl.jit
def send_when_ready(cta: Cta[Roles], warp: dsl.Int32, box: Box) -> None:
    named_barrier.sync(READY, cta.roles.geometry.mma_warps)
    if (warp == 0) & thread.elect():
        box.send(cta)


@dsl.jit
def wait_for_stores(cta: Cta[Roles], warp: dsl.Int32, pending: int) -> None:
    """Only the lane that sent a box can wait for it, so the other warps wait for that lane."""
    if warp == 0:
        tma.wait_stores_read(pending)
    named_barrier.sync(FREE, cta.roles.geometry.mma_warps)
