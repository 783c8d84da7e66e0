"""Notebook 03's two races: one to look at, and one to mend by releasing at exactly 36 columns."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from common.device import dsl, half, tcgen05, thread
from common.device.cta import Cta
from common.device.ring import Cursor
from common.schedule import Tile
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step00.geometry import Geometry
from ladder.step00.roles import Roles
from ladder.step03 import STEP
from ladder.step03.accumulators import TwoAccumulators


@dataclass(frozen=True)
class OneBandSooner(TwoAccumulators):
    def bands_before_release(self, geometry: Geometry) -> int:
        return super().bands_before_release(geometry) - 1


def read(d: dsl.Int32, first: int, count: int) -> list[dsl.Float32]:
    """This thread's row of `count` columns of the accumulator at `d`, and wait for them."""
    at = d + (thread.index() // thread.WARP * thread.WARP << 16) + first
    values: list[dsl.Float32] = []
    for width in (32, 16, 8, 4, 2, 1):  # A load's width is a power of two.
        while count - len(values) >= width:
            values += tcgen05.load(at + len(values), width)
    tcgen05.wait_for_loads()
    return values


def write(
    cta: Cta[Roles], tile: Tile, first: int, values: list[dsl.Float32], scale: dsl.Float32
) -> None:
    """Store this thread's `values` from the tile's column `first` on."""
    geometry = cta.roles.geometry
    row = tile.row * geometry.tile_m + cta.rank * geometry.a_rows + thread.index()
    cta.roles.store(cta, row, tile.column * geometry.tile_n + first, half.pack(values, scale))
    thread.sync_warp()


@checker
def check(drain: Callable[[Cta[Roles], Tile, dsl.Int32, Cursor, dsl.Float32], None]) -> str:
    step = STEP.but(drain=drain)
    run(step, 256, 768, 768, sm_count=2)
    # Each parity's code reads some columns, releases, and reads the rest of its 256.
    *stretches, _ = step.ptx.split("mbarrier.arrive.shared::cluster")
    early = [sum(map(int, re.findall(r"32x32b\.x(\d+)", text))) for text in stretches]
    early = [sum(early[: index + 1]) % 256 for index in range(len(early))]
    if set(early) != {36}:
        raise NotYetError(f"No race, but the release comes after {max(early) or 256} columns.")
    found = (
        f"The release comes after exactly 36 columns, with no race. It costs "
        f"{step.build().registers} registers against {STEP.build().registers}, and "
        f"{step.sass.count('LDTM')} loads in the code against {STEP.sass.count('LDTM')}."
    )
    return with_speed(found, STEP, step)
