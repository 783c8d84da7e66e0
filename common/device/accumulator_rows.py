"""Read any stretch of an accumulator in TMEM, one row in each of an epilogue's 128 threads."""

from __future__ import annotations

from common.device import dsl, tcgen05, thread


def read(d: dsl.Int32, first: int, count: int) -> list[dsl.Float32]:
    """This thread's row of `count` columns of the accumulator at `d`, and wait for them."""
    at = d + (thread.index() // thread.WARP * thread.WARP << 16) + first
    values: list[dsl.Float32] = []
    for width in (32, 16, 8, 4, 2, 1):  # A load's width is a power of two.
        while count - len(values) >= width:
            values += tcgen05.load(at + len(values), width)
    tcgen05.wait_for_loads()
    return values
