"""The main loop. One lane of the first CTA issues every scale copy and MMA for the pair."""

from __future__ import annotations

from common.device import dsl, tcgen05
from common.device.cta import Cta
from common.device.ring import Cursor
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_BYTES, ATOM_COLUMNS
from ladder.step00.geometry import PAIR
from ladder.step00.roles import Roles


@dsl.jit
def multiply(
    cta: Cta[Roles], d: dsl.Int32, scale_tmem: dsl.Int32, operands: Cursor, scales: Cursor
) -> tuple[Cursor, Cursor]:
    """Issue one tile's MMAs into the accumulator at `d`. Nothing here waits for them to finish."""
    geometry, rings = cta.roles.geometry, cta.rings

    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), geometry.group_k):
        # These copies overwrite the scales of MMAs that may still be running. That is safe:
        # the commit after those MMAs orders them first.
        rings.scales.wait_ready(scales)
        tcgen05.fence_after_wait()
        copy_scales(cta, scales.slot, scale_tmem)
        tcgen05.commit(rings.scales.free(scales))

        rings.operands.wait_ready(operands)
        tcgen05.fence_after_wait()
        for offset in dsl.range_constexpr(0, geometry.operand_k, geometry.mma_k):
            a = tcgen05.operand_descriptor(cta.shared.a[operands.slot], offset // 2)
            b = tcgen05.operand_descriptor(cta.shared.b[operands.slot], offset // 2)
            issue_mma(cta, d, a, b, scale_tmem, offset, accumulate=(k > 0) | (offset > 0))
        tcgen05.commit(rings.operands.free(operands))

        scales, operands = rings.scales.next(scales), rings.operands.next(operands)
    return operands, scales


def copy_scales(cta: Cta[Roles], slot: dsl.Int32, scale_tmem: dsl.Int32) -> None:
    """Copy a stage's three atoms of A's scales and six of B's from shared memory to TMEM."""
    for atom in range(cta.roles.geometry.atoms):
        copy_atom(cta, slot, atom, *scale_columns(cta, scale_tmem, atom))


def copy_atom(
    cta: Cta[Roles], slot: dsl.Int32, atom: int, a_column: dsl.Int32, b_column: dsl.Int32
) -> None:
    a_slot, b_slot = cta.shared.a_scales[slot], cta.shared.b_scales[slot]
    tcgen05.copy_scales(a_column, tcgen05.scale_descriptor(a_slot, atom * ATOM_BYTES))
    # Shared memory holds B's first 128 rows and then the rest. TMEM wants them side by side.
    for half in range(PAIR):
        offset = (half * cta.roles.geometry.atoms + atom) * ATOM_BYTES
        source = tcgen05.scale_descriptor(b_slot, offset)
        tcgen05.copy_scales(b_column + half * tcgen05.COPY_COLUMNS, source)


def issue_mma(
    cta: Cta[Roles],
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
    a_scales, b_scales = scale_columns(cta, scale_tmem, atom)
    tcgen05.mma(d, a, b, instruction, a_scales, b_scales, accumulate)


def scale_columns(cta: Cta[Roles], scale_tmem: dsl.Int32, atom: int) -> tuple[dsl.Int32, dsl.Int32]:
    """Where an atom of A's scales, and the same stretch of B's, lie in TMEM."""
    b_start = scale_tmem + cta.roles.geometry.a_scale_columns
    return scale_tmem + atom * tcgen05.COPY_COLUMNS, b_start + atom * PAIR * tcgen05.COPY_COLUMNS
