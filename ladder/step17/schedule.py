"""A schedule that the hardware deals: launch a CTA for every tile, and let the early ones steal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from common.device import dsl, launch_control, mbarrier, memory, thread
from common.device.cta import Cta
from common.device.ring import Cursor
from common.device.shared import Barriers, Buffer, SharedPlan
from common.runtime.operands import Problem
from common.schedule import Tile
from ladder.step10.geometry import Geometry
from ladder.step10.loader import load_tile
from ladder.step10.roles import Roles
from ladder.step11.schedule import Strips

ANSWERS = 2
"""Two slots, because the load warp may be a whole tile ahead of the store warp."""


@dataclass(frozen=True)
class Stealing(Strips):
    """CTA i stands for tile i of the strips. A tile's `turn` counts those that this CTA has had."""

    steals: ClassVar[bool] = True

    def ctas(self, problem: Problem, geometry: Geometry) -> int:
        rows, columns = problem.tiles(geometry)
        return rows * columns

    def shared(self, geometry: Geometry, walkers: int) -> SharedPlan:
        plan, size = geometry.shared, launch_control.ANSWER_BYTES
        return SharedPlan(
            rings={**plan.rings, "answers": Barriers(ANSWERS, free_arrivals=walkers)},
            buffers={"answers": Buffer(size, ANSWERS, align=size), **plan.buffers},
        )

    def first(self, cta: Cta[Roles]) -> Tile:
        return self._tile(cta, thread.cta_index())._replace(turn=dsl.Int32(0))

    def next(self, cta: Cta[Roles], tile: Tile) -> Tile:
        """Every warp reads the answer to the claim that was made during `tile`."""
        ring, cursor = cta.rings.answers, cursor_of(tile)
        ring.wait_ready(cursor)
        granted, index = launch_control.read_answer(cta.shared.answers[cursor.slot])
        memory.fence_for_async_readers()  # The next answer must not overtake this read.
        mbarrier.arrive_for_warp(ring.free(cursor))
        stolen = self._tile(cta, thread.uniform(index))
        return stolen._replace(turn=tile.turn + 1, exists=granted)


def cursor_of(tile: Tile) -> Cursor:
    return Cursor(tile.turn & 1, tile.turn >> 1 & 1)


@dsl.jit
def claim_next(cta: Cta[Roles], tile: Tile) -> None:
    ring, cursor = cta.rings.answers, cursor_of(tile)
    ring.wait_free(cursor)
    if thread.elect():
        mbarrier.arrive_expecting(ring.ready(cursor), launch_control.ANSWER_BYTES)
        launch_control.try_cancel(cta.shared.answers[cursor.slot], ring.ready(cursor))


@dsl.jit
def load_and_claim(cta: Cta[Roles]) -> None:
    cursor = Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        cursor = load_tile(cta, tile, cursor)
        # As late as can be: a tile claimed early may be one that an idle SM was about to start.
        claim_next(cta, tile)
        tile = cta.roles.schedule.next(cta, tile)
