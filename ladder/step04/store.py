"""The widest store that Blackwell has: eight registers."""

from __future__ import annotations

from common.device import dsl, memory
from common.device.cta import Cta
from ladder.step00.output import place_in_c
from ladder.step00.roles import Roles


@dsl.jit
def store_wide(
    cta: Cta[Roles], row: dsl.Int32, column: dsl.Int32, pairs: list[dsl.Int32], hints: str = ""
) -> None:
    """Write a row's FP16 pairs from `column` on."""
    for first in dsl.range_constexpr(0, len(pairs), 8):
        address, inside = place_in_c(cta, row, column, first)
        if inside:
            memory.store_global_32_bytes(address, pairs[first : first + 8], hints)
