"""The main loop: decode a batch of the weights while the tensor cores work on the one before."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from common.device import dsl, mbarrier, memory, thread, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.schedule import Tile
from ladder.layer.kernel import first_feature, first_token
from ladder.layer.packing import CODE_BYTES, PANEL_BYTES
from ladder.step20.geometry import GROUP_WARPS, STORE_ROWS

if TYPE_CHECKING:
    from ladder.layer.tilings import Roles

MMA_BYTES = 32
"""What one MMA takes of each row of x."""
LINE_MMAS = wgmma.ROW_BYTES // MMA_BYTES
Words: TypeAlias = "list[dsl.Int32]"


def upper_row(warp: dsl.Int32) -> dsl.Int32:
    """Among the CTA's features. This thread's lower row is 8 further on."""
    return warp * STORE_ROWS + thread.lane() // 4


def load_terms(cta: Cta[Roles], warp: dsl.Int32, tile: Tile) -> list[Any]:
    upper = first_feature(cta, tile) + upper_row(warp)
    return cta.roles.decoder.terms(cta, upper, first_token(cta, tile))


def rescaled(cta: Cta[Roles], sums: wgmma.Accumulator, terms: list[Any]) -> wgmma.Accumulator:
    """For sums that are still to be added to others. The tensor's scale comes after that."""
    factors = cta.roles.decoder.rescale(terms, 1.0, range(len(sums)))
    return [value * factor for value, factor in zip(sums, factors, strict=True)]


@dsl.jit
def multiply(
    cta: Cta[Roles], warp: dsl.Int32, terms: list[Any], cursor: Cursor, length: dsl.Int32
) -> tuple[wgmma.Accumulator, Cursor]:
    """The sums over the next `length` of K."""
    roles, geometry, ring = cta.roles, cta.roles.geometry, cta.rings.operands
    sums, previous = wgmma.zeros(geometry.tokens), cursor

    for k in range(0, length, geometry.stage_k):
        ring.wait_ready(cursor)
        codes, scales = read_stage(cta, warp, cursor.slot)
        for first in dsl.range_constexpr(0, roles.lines * LINE_MMAS, geometry.batch):
            batch = range(first, first + geometry.batch)
            fragments = [roles.decoder.fragment(codes, scales, mma, terms) for mma in batch]
            sums = start_batch(cta, sums, fragments, cursor.slot, first)
            wgmma.wait(pending=1)
            if dsl.const_expr(first == 0):  # The last stage's MMAs have only now finished with x.
                mbarrier.arrive_for_warp(ring.free(previous), when=k > 0)
        previous, cursor = cursor, ring.next(cursor)

    wgmma.wait(pending=0)
    mbarrier.arrive_for_warp(ring.free(previous))
    return wgmma.result(sums), cursor


def read_stage(cta: Cta[Roles], warp: dsl.Int32, slot: dsl.Int32) -> tuple[Words, Words]:
    """This thread's codes and scales for the whole stage: two loads for each panel."""
    panels, place = cta.roles.geometry.panels, dsl.Uint32(thread.index()) % thread.WARPGROUP
    codes, scales = [], []
    for panel in range(panels):
        start = cta.shared.weights[slot] + (warp // GROUP_WARPS * panels + panel) * PANEL_BYTES
        codes += memory.load_shared_16_bytes(start + dsl.Int32(16 * place))
        scales += memory.load_shared_8_bytes(start + CODE_BYTES + dsl.Int32(place // 4 * 8))
    return codes, scales


def start_batch(
    cta: Cta[Roles], sums: wgmma.Accumulator, fragments: list[Words], slot: dsl.Int32, first: int
) -> wgmma.Accumulator:
    """The weights come from registers, and x from shared memory just as TMA left it."""
    geometry, kind, sums = cta.roles.geometry, cta.roles.decoder.mma_type, list(sums)
    wgmma.fence()
    for mma, weights in enumerate(fragments, start=first):
        offset = mma // LINE_MMAS * geometry.line_bytes + mma % LINE_MMAS * MMA_BYTES
        for token in range(0, geometry.tokens, geometry.mma_tokens):
            x = wgmma.operand_descriptor(cta.shared.x[slot], offset + token * wgmma.ROW_BYTES)
            own = slice(token // 2, (token + geometry.mma_tokens) // 2)
            sums[own] = wgmma.mma_from_registers(sums[own], weights, x, kind)
    wgmma.commit()
    return sums
