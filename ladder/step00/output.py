"""The stores to C, and where each value belongs in it."""

from __future__ import annotations

from common.device import dsl, memory
from common.device.cta import Cta
from ladder.step00.roles import Roles


def place_in_c(
    cta: Cta[Roles], row: dsl.Int32, column: dsl.Int32, pair: int
) -> tuple[dsl.Int64, dsl.Boolean]:
    """The address of one pair of values, counted from `column`, and whether C reaches there."""
    # In 64 bits, because C can hold more than 2³¹ values.
    address = cta.args.c + (dsl.Int64(row) * cta.args.c_columns + column) * 2
    return address + 4 * pair, (row < cta.args.m) & (column + 2 * pair < cta.args.c_columns)


@dsl.jit
def store(cta: Cta[Roles], row: dsl.Int32, column: dsl.Int32, pairs: list[dsl.Int32]) -> None:
    """Write a row's FP16 pairs from `column` on."""
    for first in dsl.range_constexpr(0, len(pairs), 4):
        address, inside = place_in_c(cta, row, column, first)
        if inside:
            memory.store_global_16_bytes(address, pairs[first : first + 4])
