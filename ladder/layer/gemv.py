"""A plain GEMV: the portable kernel for one token, with no tensor cores and no ring.

`linear` never runs it. The notebooks start from it, to measure what each later idea gains.
"""

from __future__ import annotations

from typing import Any

from common.device import dsl, half, memory, thread
from common.device.cta import Cta
from ladder.layer.packing import PANEL_BYTES, SIDE
from ladder.layer.portable import ROW_BYTES, Copies, Operands, Place, Roles, Sums


def multiply(cta: Cta[Roles], operands: Operands, copies: Copies, place: Place) -> Sums:
    """The CTA's warps take the panels along K in turn."""
    return multiply_panels(cta, operands, place.team, operands.across, cta.roles.geometry.teams)


@dsl.jit
def multiply_panels(
    cta: Cta[Roles], operands: Operands, first: dsl.Int32, end: dsl.Int32, stride: int
) -> Sums:
    """Four lanes share two rows. Each takes a quarter of their values, and then they add up."""
    lane, sums = thread.lane(), [dsl.Float32(0)] * 2
    codes, scales = operands.strip(0)
    codes, scales = codes + dsl.Int64(16 * lane), scales + dsl.Int64(8 * (lane >> 2))
    x = operands.row(0)[0] + dsl.Int64(4 * (lane & 3))
    for panel in range(first, end, stride):
        step = dsl.Int64(panel) * PANEL_BYTES
        words = memory.load_global_16_bytes(codes + step)
        factors = memory.load_vector_if(True, "global", scales + step, [dsl.Int32(0)] * 2)
        pairs = load_x(x + dsl.Int64(panel) * ROW_BYTES, operands.k - panel * SIDE)
        sums = add_products(cta.roles, words, factors, pairs, sums)
    upper, lower = sum_of_four_lanes(sums[0]), sum_of_four_lanes(sums[1])
    return [[upper, upper, lower, lower]]


def load_x(first: dsl.Int64, left: dsl.Int32) -> list[dsl.Int32]:
    """This lane's two values of every eight in a panel, or zeros past K."""
    return [memory.load_global_if(left > at, first + 2 * at, "b32") for at in range(0, SIDE, 8)]


def add_products(
    roles: Roles, words: list[Any], factors: list[Any], x: list[Any], sums: list[dsl.Float32]
) -> list[dsl.Float32]:
    sums = list(sums)
    for block in range(4):
        for index, weights in enumerate(roles.decoder.fragment(words, factors, block, [])):
            row, values = index % 2, x[2 * block + index // 2]
            for a, b in ((weights, values), (weights >> 16, values >> 16)):
                a, b = half.widen(a, roles.output), half.widen(b, roles.output)
                sums[row] = half.fma(a, b, sums[row])
    return sums


def sum_of_four_lanes(value: dsl.Float32) -> dsl.Float32:
    for distance in (1, 2):
        value += dsl.ptx(
            f"shfl.sync.bfly.b32 $out, $value, {distance}, 31, 0xffffffff;",
            out=dsl.Float32,
            value=value,
        )
    return value
