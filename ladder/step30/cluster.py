"""A CTA's place in its cluster, the CTAs with which it shares each operand, and its two loaders.

Ranks run through the two CTAs of a pair, then down the patch, and then across it. A fallback
cluster is a patch of one tile, so the same code serves both. As many bytes land in each CTA as
before, but it asks for only a slice.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from common.device import dsl, mbarrier, tcgen05, thread, tma
from common.device.ring import Cursor, PairRing
from common.nvfp4.scale_layout import ATOM_BYTES, ATOM_ROWS
from common.runtime.operands import ATOM_K
from common.schedule import Tile
from ladder.step00.geometry import LEADER, LINE_BYTES, PAIR
from ladder.step00.kernel import run_warps
from ladder.step00.roles import PairCta, Roles
from ladder.step30.patches import SIDES, low_bits

FIRST_OF_EACH_PAIR = 0x5555
SHARED_RINGS = ("operands", "scales")


def gemm_in_clusters(roles: Roles, args: Any) -> None:
    run_warps(ClusterCta(roles, args))


@dataclass(frozen=True)
class Sharers(dsl.Fixed):
    """The pairs that need one panel. Each loads a slice of it, and multicasts that to all."""

    ctas: dsl.Int32
    """Both CTAs of each, as a mask of ranks."""
    bits: dsl.Int32
    """There are 2 ** bits of them."""
    index: dsl.Int32
    """Which of them this pair is."""

    def start(self, length: int) -> dsl.Int32:
        """Where this pair's slice of that many rows begins."""
        return self.index * (length >> self.bits)


class ClusterCta(PairCta):
    """`rank` is still the place in the pair. `row` and `column` are the pair's in the cluster."""

    def __init__(self, roles: Roles, args: Any) -> None:
        super().__init__(roles, args)
        pair, self.rank = self.rank >> 1, self.rank & 1
        self.leader = PAIR * pair
        self.same_half = FIRST_OF_EACH_PAIR << self.rank
        """The CTAs that hold the same half of their tile's rows as this one."""

        self.is_wide = thread.cluster_size() > PAIR
        row_bits, column_bits = (
            dsl.Int32(dsl.select_(self.is_wide, bits, 0))
            for bits in (args.row_bits, args.column_bits)
        )
        self.row, self.column = low_bits(pair, row_bits), pair >> row_bits

        height = PAIR << row_bits  # The ranks in a column.
        top_row = sum(tcgen05.BOTH_CTAS << column * height for column in range(max(SIDES)))
        my_row = low_bits(top_row << PAIR * self.row, thread.cluster_size())
        my_column = (1 << height) - 1 << self.column * height
        self.a_sharers = Sharers(my_row, column_bits, self.column)
        self.b_sharers = Sharers(my_column, row_bits, self.row)
        self.set_free_multicast_mask(my_row | my_column)

    def set_free_multicast_mask(self, ctas: dsl.Int32) -> None:
        """Send each release of a slot to `ctas`: all that write into this pair's slots."""
        for name in SHARED_RINGS:
            setattr(self.rings, name, replace(getattr(self.rings, name), producers=ctas))

    def init_barriers(self) -> None:
        """A loader writes to every pair of its row and its column, so it waits for them all."""
        readers = (1 << self.a_sharers.bits) + (1 << self.b_sharers.bits) - 1
        for name, plan in self.roles.shared.rings.items():
            ring, frees = getattr(self.rings, name), plan.free_arrivals
            for cursor in (Cursor(slot, 0) for slot in range(plan.slots)):
                mbarrier.init(ring.ready(cursor), plan.ready_arrivals)
                mbarrier.init_counted(ring.free(cursor), readers if name in SHARED_RINGS else frees)
        mbarrier.fence_inits()

    def tensor_map(self, name: str) -> dsl.Int64:
        """A map fixes its box, so the host passes one for slices and one for whole stages."""
        slices, whole = getattr(self.args, f"{name}_slices"), getattr(self.args, name)
        return dsl.Int64(dsl.select_(self.is_wide, slices, whole))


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
    """The first rows of A and of B that this CTA holds of a tile."""
    geometry = cta.roles.geometry
    a_row = tile.row * geometry.tile_m + cta.rank * geometry.a_rows
    return a_row, tile.column * geometry.tile_n + cta.rank * geometry.b_rows
