"""The main loop. One lane of the first CTA issues every scale copy and MMA for the pair."""

from __future__ import annotations

from common.device import dsl, tcgen05
from common.device.ring import Cursor
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_BYTES, ATOM_COLUMNS
from ladder.step00.geometry import PAIR
from ladder.step00.pair import PairCta


@dsl.jit
def multiply(
    cta: PairCta,
    d: dsl.Int32,
    scale_tmem: dsl.Int32,
    operands: Cursor,
    scales: Cursor,
    accumulator: Cursor | None = None,
) -> tuple[Cursor, Cursor]:
    """Issue one tile's MMAs into the accumulator at `d`. Nothing here waits for them to finish."""
    geometry, rings = cta.roles.geometry, cta.rings

    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), geometry.group_k):
        # These copies overwrite the scales of MMAs that may still be running. That is safe:
        # the commit after those MMAs orders them first.
        rings.scales.wait_ready(scales)
        tcgen05.fence_after_wait()
        copy_scales(cta, scales.slot, scale_tmem)
        tcgen05.commit(rings.scales.free(scales), rings.scales.producers)

        rings.operands.wait_ready(operands)
        tcgen05.fence_after_wait()
        wait_for_accumulator(cta, accumulator, needed=k == 0)
        for offset in dsl.range_constexpr(0, geometry.operand_k, geometry.mma_k):
            a, b = describe_operands(cta, operands.slot, offset, geometry.mma_k)
            issue_mma(cta, d, a, b, scale_tmem, offset, accumulate=(k > 0) | (offset > 0))
        tcgen05.commit(rings.operands.free(operands), rings.operands.producers)

        scales, operands = rings.scales.next(scales), rings.operands.next(operands)
    return operands, scales


@dsl.jit
def wait_for_accumulator(cta: PairCta, accumulator: Cursor | None, needed: dsl.Boolean) -> None:
    """Only a tile's first MMA must wait for the drain, so the scale copies before it need not."""
    if dsl.const_expr(accumulator is not None):  # noqa: SIM102 (One test is made while compiling.)
        if needed:
            cta.rings.accumulator.wait_free(accumulator)
            tcgen05.fence_after_wait()


def describe_operands(
    cta: PairCta, slot: dsl.Int32, offset: int, k: int, rest: dsl.Int32 | None = None
) -> tuple[dsl.Int64, dsl.Int64]:
    """The descriptors of A and B, for an MMA of `k` that starts `offset` values into a slot.

    At K=96 a descriptor also names the slot with the `rest` of a row that runs off its line. It
    does so even if no row does, since that is the only form that is known to have run on a GPU.
    """
    a, b = (
        tcgen05.absolute_descriptor(slots[slot], offset // 2, slots[slot if rest is None else rest])
        if k == 96
        else tcgen05.operand_descriptor(slots[slot], offset // 2)
        for slots in (cta.shared.a, cta.shared.b)
    )
    return a, b


def copy_scales(cta: PairCta, slot: dsl.Int32, scale_tmem: dsl.Int32) -> None:
    """Copy a stage's three atoms of A's scales and six of B's from shared memory to TMEM."""
    stage = describe_scales(cta, slot)
    for atom in range(cta.roles.geometry.atoms):
        copy_atom(cta, slot, atom, *scale_columns(cta, scale_tmem, atom), stage)


def describe_scales(cta: PairCta, slot: dsl.Int32) -> list[dsl.Int64]:
    return [tcgen05.scale_descriptor(at[slot]) for at in (cta.shared.a_scales, cta.shared.b_scales)]


def copy_atom(
    cta: PairCta,
    slot: dsl.Int32,
    atom: int,
    a_column: dsl.Int32,
    b_column: dsl.Int32,
    stage: list[dsl.Int64] | None = None,
) -> None:
    a, b = stage or describe_scales(cta, slot)
    tcgen05.copy_scales(a_column, tcgen05.advanced(a, atom * ATOM_BYTES))
    # Shared memory holds B's first 128 rows and then the rest. TMEM wants them side by side.
    for half in range(PAIR):
        source = tcgen05.advanced(b, (half * cta.roles.geometry.atoms + atom) * ATOM_BYTES)
        tcgen05.copy_scales(b_column + half * tcgen05.COPY_COLUMNS, source)


def issue_mma(
    cta: PairCta,
    d: dsl.Int32,
    a: dsl.Int64,
    b: dsl.Int64,
    scale_tmem: dsl.Int32,
    offset: int,
    accumulate: dsl.Boolean,
    k: int | None = None,
) -> None:
    """Issue the MMA that starts `offset` values into its stage of scales.

    K=96 takes six scales a row and an atom holds four, so the second MMA starts in mid-atom.
    """
    geometry = cta.roles.geometry
    atom, first_byte = divmod(offset // BLOCK, ATOM_COLUMNS)
    shape = (geometry.tile_m, geometry.tile_n, k or geometry.mma_k)
    instruction = tcgen05.instruction_descriptor(*shape, first_byte)
    a_scales, b_scales = (
        tcgen05.scale_address(column, first_byte) for column in scale_columns(cta, scale_tmem, atom)
    )
    tcgen05.mma(d, a, b, instruction, a_scales, b_scales, accumulate)


def scale_columns(cta: PairCta, scale_tmem: dsl.Int32, atom: int) -> tuple[dsl.Int32, dsl.Int32]:
    """Where an atom of A's scales, and the same stretch of B's, lie in TMEM."""
    b_start = scale_tmem + cta.roles.geometry.a_scale_columns
    return scale_tmem + atom * tcgen05.COPY_COLUMNS, b_start + atom * PAIR * tcgen05.COPY_COLUMNS
