"""The producer, which now has nothing to do but start copies."""

from __future__ import annotations

from typing import Any

from common.device import dsl, thread, tma, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.schedule import Tile
from ladder.step20.kernel import run_loader
from ladder.step20.roles import Roles
from ladder.step21.geometry import ExpandedGeometry


@dsl.jit
def only_load(cta: Cta[Roles[Any]], warp: dsl.Int32) -> None:
    if warp == 0 and thread.elect():
        run_loader(cta)


def load_expanded(
    cta: Cta[Roles[ExpandedGeometry]], tile: Tile, k: dsl.Int32, cursor: Cursor
) -> None:
    row = tile.row * cta.roles.geometry.tile_m + cta.rank * cta.roles.geometry.cta_rows
    tma.load(cta.shared.a[cursor.slot], cta.args.a, (k, row), cta.rings.operands.ready(cursor))
    load_share_of_b(cta, tile, k, cursor)


def load_share_of_b(cta: Cta[Roles[Any]], tile: Tile, k: dsl.Int32, cursor: Cursor) -> None:
    """Each CTA of a cluster loads some of B's rows, and multicasts them to all."""
    geometry = cta.roles.geometry
    first = cta.rank * geometry.b_share
    tma.load(
        cta.shared.b[cursor.slot] + first * wgmma.ROW_BYTES,
        cta.args.b,
        (k, tile.column * geometry.tile_n + first),
        cta.rings.operands.ready(cursor),
        multicast=2**geometry.cluster - 1 if geometry.cluster > 1 else 0,
    )
