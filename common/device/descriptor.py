"""The 64-bit descriptors through which tensor cores read K-major tiles in shared memory."""

from __future__ import annotations

from common.device import dsl

CORE_ROWS = 8
"""Tensor cores address shared memory in groups of this many rows."""


def matrix(
    address: dsl.Int32,
    offset: int,
    row_bytes: int,
    mode_bits: int,
    leading: dsl.Int32 | None = None,
) -> dsl.Int64:
    """The fields that wgmma and tcgen05 share, each in units of 16 bytes, and the mode's bits.

    The tile starts at `address + offset`, which may be inside a swizzled row: the swizzle applies
    to the sum. The constant is added last, so that neighbouring descriptors cost one addition.
    """
    start = _field(address)
    # The leading field is otherwise unused, since a row is one swizzle line or one chunk.
    leading_offset = 1 if leading is None else _field(leading)
    stride_offset = CORE_ROWS * row_bytes >> 4
    return dsl.ptx(
        "mov.b64 $out, $halves;",
        out=dsl.Int64,
        halves=[(start | leading_offset << 16) + (offset >> 4), stride_offset | mode_bits >> 32],
        pure=True,
    )


def _field(address: dsl.Int32) -> dsl.Int32:
    return (address & 0x3FFFF) >> 4
