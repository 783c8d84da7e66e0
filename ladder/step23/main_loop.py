"""step22's main loop, but a thread reads only its own words, and decodes each of them whole."""

from __future__ import annotations

from common.device import dsl, fp4, memory, thread
from common.device.cta import Cta
from common.nvfp4 import scale_layout
from ladder.step20.roles import Cursors, Roles, Slabs
from ladder.step22.main_loop import GROUP_K, Packed, decode_a_and_multiply
from ladder.step22.operands import HalfExpandedGeometry


def multiply_whole_words(
    cta: Cta[Roles[HalfExpandedGeometry]], warp: dsl.Int32, cursors: Cursors
) -> tuple[Slabs, Cursors]:
    return decode_a_and_multiply(cta, warp, cursors, read=read_own_words, decode=decode_word)


def read_own_words(
    cta: Cta[Roles[HalfExpandedGeometry]], slot: dsl.Int32, row: dsl.Int32
) -> list[Packed]:
    """Thread t of a row takes word t of both groups. Two threads share each block scale."""
    geometry, word = cta.roles.geometry, thread.lane() % 4
    codes = cta.shared.a[slot] + row * geometry.code_row_bytes + 4 * word
    scales = cta.shared.a_scales[slot] + scale_layout.offset(row, 0, geometry.scale_row_bytes)
    own_scales = fp4.pick_bytes(memory.load_shared(scales), word // 2, 2 + word // 2)
    return [
        ([memory.load_shared(codes + group * GROUP_K // 2)], scale)
        for group, scale in enumerate(fp4.decode_scales(own_scales))
    ]


def decode_word(words: list[dsl.Int32], scale: dsl.Int32) -> list[dsl.Int32]:
    return fp4.decode(words[0], scale)
