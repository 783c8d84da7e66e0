"""The two loaders. As many bytes land in each CTA as before, but it asks for only a slice."""

from __future__ import annotations

from typing import Any, NamedTuple

from common.device import dsl, mbarrier, tma
from common.device.pair_ring import PairRing
from common.device.ring import Cursor
from common.nvfp4.scale_layout import ATOM_BYTES, ATOM_ROWS
from common.runtime.operands import ATOM_K
from common.schedule import Tile
from ladder.step00.geometry import LEADER, LINE_BYTES, PAIR
from ladder.step30.cluster import ClusterCta

ATOM_LINES = ATOM_BYTES // LINE_BYTES


class Slice(NamedTuple):
    """One copy: from `at` in a tensor map, to `line` lines into the slot of each of `ctas`."""

    tensor_map: dsl.Int64
    at: tuple[dsl.Int32, ...]
    line: dsl.Int32
    ctas: dsl.Int32


def code_slices(cta: ClusterCta, tile: Tile, k: dsl.Int32) -> tuple[Slice, Slice]:
    """Some of this CTA's rows of A go along the patch, and some of its rows of B go down it."""
    geometry, (a_row, b_row) = cta.roles.geometry, _first_rows(cta, tile)
    a, b = cta.a_sharers.start(geometry.a_rows), cta.b_sharers.start(geometry.b_rows)
    return (
        Slice(cta.tensor_map("a"), (k // 2, a_row + a), a, cta.a_sharers.ctas & cta.same_half),
        Slice(cta.tensor_map("b"), (k // 2, b_row + b), b, cta.b_sharers.ctas & cta.same_half),
    )


def scale_slices(cta: ClusterCta, tile: Tile, k: dsl.Int32) -> tuple[Slice, Slice]:
    """A stage of scales is cut along K, into lines. B's go to both halves of each pair."""
    lines, first = cta.roles.geometry.atoms * ATOM_LINES, k // ATOM_K * ATOM_LINES
    a_block, b_block = (row // ATOM_ROWS for row in _first_rows(cta, tile))
    a, b = cta.a_sharers.start(lines), cta.b_sharers.start(lines)
    a_ctas, b_ctas = cta.a_sharers.ctas & cta.same_half, cta.b_sharers.ctas
    return (
        Slice(cta.tensor_map("a_scales"), (0, first + a, a_block), a, a_ctas),
        Slice(cta.tensor_map("b_scales"), (0, first + b, b_block), cta.rank * lines + b, b_ctas),
    )


@dsl.jit
def load_operand_slices(cta: Any, tile: Tile, cursor: Cursor) -> Cursor:
    geometry, ring = cta.roles.geometry, cta.rings.operands
    policy = cta.roles.schedule.a_policy(cta, tile)
    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), geometry.operand_k):
        ready = open_slot(cta, ring, cursor, geometry.operand_bytes)
        a, b = code_slices(cta, tile, k)
        multicast(a, cta.shared.a[cursor.slot], ready, policy)
        multicast(b, cta.shared.b[cursor.slot], ready)
        cursor = ring.next(cursor)
    return cursor


@dsl.jit
def load_scale_slices(cta: Any, tile: Tile, cursor: Cursor) -> Cursor:
    geometry, ring = cta.roles.geometry, cta.rings.scales
    policy = cta.roles.schedule.a_policy(cta, tile)
    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), geometry.scale_k):
        ready = open_slot(cta, ring, cursor, geometry.a_scale_bytes + geometry.b_scale_bytes)
        a, b = scale_slices(cta, tile, k)
        multicast(a, cta.shared.a_scales[cursor.slot], ready, policy)
        multicast(b, cta.shared.b_scales[cursor.slot], ready)
        cursor = ring.next(cursor)
    return cursor


@dsl.jit
def open_slot(cta: ClusterCta, ring: PairRing, cursor: Cursor, cta_bytes: int) -> dsl.Int32:
    """Wait until the slot is free in every pair that this CTA writes to. Returns its barrier."""
    ring.wait_free(cursor)
    if cta.rank == LEADER:
        mbarrier.arrive_expecting(ring.ready(cursor), PAIR * cta_bytes)
    return cta.in_leader(ring.ready(cursor))


def multicast(
    part: Slice, slot: dsl.Int32, ready: dsl.Int32, policy: dsl.Int64 | None = None
) -> None:
    """Each CTA that gets the slice counts it on the barrier of its own pair's leader."""
    place = slot + part.line * LINE_BYTES
    tma.load_with(place, part.tensor_map, part.at, ready, ctas=part.ctas, policy=policy, pair=True)


def _first_rows(cta: ClusterCta, tile: Tile) -> tuple[dsl.Int32, dsl.Int32]:
    geometry = cta.roles.geometry
    a_row = tile.row * geometry.tile_m + cta.rank * geometry.a_rows
    return a_row, tile.column * geometry.tile_n + cta.rank * geometry.b_rows
