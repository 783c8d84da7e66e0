"""One pipeline of stores for the whole kernel, in place of one for each tile."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl
from common.device.cta import Cta
from ladder.step10.epilogue import Box
from ladder.step10.roles import Roles
from ladder.step10.store import Store, send_when_ready, wait_for_stores


@dataclass(frozen=True)
class PipelinedStore(Store):
    """Wait for a buffer only when it is about to be written, and for all of them only once."""

    def before_writing(self, cta: Cta[Roles], warp: dsl.Int32) -> None:
        wait_for_stores(cta, warp, pending=cta.roles.geometry.store_stages - 1)

    def after_writing(self, cta: Cta[Roles], warp: dsl.Int32, box: Box) -> None:
        send_when_ready(cta, warp, box)

    def after_tile(self, cta: Cta[Roles], warp: dsl.Int32) -> None:
        pass

    def after_last_tile(self, cta: Cta[Roles], warp: dsl.Int32) -> None:
        wait_for_stores(cta, warp, pending=0)  # Shared memory must outlive the last store.
