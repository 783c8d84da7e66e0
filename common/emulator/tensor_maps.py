"""Tensor maps as 128 bytes, and the box of global memory that one names.

The driver's encoding is opaque. This is the one that CuTe DSL's TMA atoms build inline, so the
emulator reads other people's maps and ours alike. In little-endian 32-bit words:

    0, 1     address                       3–6    byte strides of dimensions 1–4, over 16
    2        bits 4–6: rank − 1            7      a high nibble for each stride
             7–10: element type            8–12   extents − 1
             11–12: interleave             13     bits 0–14: element strides − 1
             13–14: swizzle                bytes 55–59: box − 1
             15: NaN fill; 19–20: atom
"""

from __future__ import annotations

import functools
import math
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from common.emulator.faults import KernelFault, PtxError
from common.emulator.memory import CHUNK, Chunks, GlobalMemory, Region
from common.emulator.numerics import Array
from common.runtime.tensor_map import SWIZZLES, TensorMap, check_tiled

BYTES = 128
_FIELDS = struct.Struct("<QI4II5IHx5B")
_ELEMENT_BITS = {0: 8, 1: 16, 2: 32, 3: 32, 4: 64, 5: 64, 6: 16, 7: 32, 9: 64, 10: 16, 11: 4}
_PLAIN_TYPES = {4: 11, 8: 0, 16: 1, 32: 2, 64: 4}
_NOT_MODELLED = 0b11 << 11 | 1 << 15 | 0b11 << 19


class Overlap(NamedTuple):
    """The bytes of global memory that a copy reaches."""

    region: Region
    address: int
    data: Array
    within: tuple[slice, ...]
    """Their index in the box."""


@dataclass(frozen=True)
class Tiled:
    """A decoded map. Dimensions run from the contiguous one."""

    address: int
    element_bits: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int

    def __post_init__(self) -> None:
        check_tiled(**vars(self))

    @staticmethod
    def of(source: TensorMap) -> Tiled:
        address, bits = source.tensor.data_ptr(), 8 * source.tensor.itemsize
        return Tiled(
            address, bits, source.extents, source.strides, source.box[::-1], source.swizzle
        )

    @cached_property
    def box_shape(self) -> tuple[int, ...]:
        """As a NumPy array of bytes."""
        return (*self.box[:0:-1], self.box[0] * self.element_bits // 8)

    @cached_property
    def box_bytes(self) -> int:
        return math.prod(self.box_shape)

    def chunks(self, offset: int) -> Chunks:
        """Where the box lies in shared memory, if it starts at `offset`."""
        return _box_chunks(offset, math.prod(self.box[1:]), self.box_shape[-1], self.swizzle)

    def overlap(self, memory: GlobalMemory, at: tuple[int, ...]) -> tuple[Array, Any] | None:
        """The bytes of the tensor that the box at `at` covers, and their index within the box."""
        found = self.clip(memory, at)
        return (found.data, found.within) if found else None

    def clip(self, memory: GlobalMemory, at: tuple[int, ...]) -> Overlap | None:
        if at[0] * self.element_bits % 128:
            raise KernelFault(
                "misaligned access", f"a box at {at} must start on a 16-byte boundary"
            )
        starts = (at[0] * self.element_bits // 8, *at[1:])
        extents = (self.extents[0] * self.element_bits // 8, *self.extents[1:])
        strides = (1, *self.strides)
        first = last = self.address
        within = []
        for start, side, extent, stride in zip(
            starts, self.box_shape[::-1], extents, strides, strict=True
        ):
            low, high = max(start, 0), min(start + side, extent)
            if low >= high:
                return None
            first, last = first + low * stride, last + (high - 1) * stride
            within.append(slice(low - start, high - start))
        region = memory.region(first)
        span = region.slice(first, last + 1 - first)
        shape = [part.stop - part.start for part in within[::-1]]
        data = np.ndarray(shape, np.uint8, span, strides=strides[::-1])
        return Overlap(region, first, data, tuple(within[::-1]))


@functools.lru_cache(maxsize=1024)
def _box_chunks(offset: int, rows: int, row_bytes: int, swizzle: int) -> Chunks:
    # A row narrower than the swizzle still takes the swizzle's whole width.
    row_starts = offset + np.arange(rows)[:, None] * max(row_bytes, swizzle)
    return Chunks(row_starts + np.arange(0, row_bytes, CHUNK), swizzle)


def encode(tiled: Tiled) -> bytes:
    def padded(values: Any, count: int) -> list[int]:
        return [*values, 0, 0, 0, 0, 0][:count]

    strides = padded((stride >> 4 for stride in tiled.strides), 4)
    flags = len(tiled.box) - 1 << 4 | _PLAIN_TYPES[tiled.element_bits] << 7
    return _FIELDS.pack(
        tiled.address,
        flags | SWIZZLES.index(tiled.swizzle) << 13,
        *(stride % 2**32 for stride in strides),
        sum(stride >> 32 << 4 * index for index, stride in enumerate(strides)),
        *padded((extent - 1 for extent in tiled.extents), 5),
        0,
        *padded((side - 1 for side in tiled.box), 5),
    ).ljust(BYTES, b"\0")


@functools.lru_cache(maxsize=256)
def decode(raw: bytes) -> Tiled:
    address, flags, *fields = _FIELDS.unpack_from(raw)
    rank, element = (flags >> 4 & 7) + 1, flags >> 7 & 15
    if rank > 5:
        raise KernelFault("illegal descriptor", "these bytes are no tensor map")
    if flags & _NOT_MODELLED or fields[10] & 0x7FFF or element not in _ELEMENT_BITS:
        raise PtxError(
            "the tensor map has an interleave, element strides, NaN fill, a swizzle atom or padded "
            "elements, which are not modelled. Or else these bytes are no tensor map"
        )
    strides = [((fields[4] >> 4 * index & 15) << 32 | fields[index]) << 4 for index in range(4)]
    try:
        return Tiled(
            address,
            _ELEMENT_BITS[element],
            tuple(extent + 1 for extent in fields[5 : 5 + rank]),
            tuple(strides[: rank - 1]),
            tuple(side + 1 for side in fields[11 : 11 + rank]),
            SWIZZLES[flags >> 13 & 3],
        )
    except ValueError as error:
        raise KernelFault("illegal descriptor", str(error)) from None


# The first bit of each field, its width, the bits from one dimension to the next, and its bias.
EDITABLE = {
    "global_address": (0, 64, 0, 0),
    "rank": (68, 3, 0, 0),
    "elemtype": (71, 4, 0, 0),
    "interleave_layout": (75, 2, 0, 0),
    "swizzle_mode": (77, 2, 0, 0),
    "fill_mode": (79, 1, 0, 0),
    "swizzle_atomicity": (83, 2, 0, 0),
    "global_stride": (96, 32, 32, 0),
    "global_dim": (256, 32, 32, 1),
    "element_stride": (416, 3, 3, 1),
    "box_dim": (440, 8, 8, 1),
}
_STRIDE_NIBBLES = 224
_EDITED_TYPES = {13: 11, 14: 12, 15: 13}
"""Where tensormap.replace numbers a type otherwise than the encoding does."""


def edit(raw: bytes, field: str, axis: int, value: int) -> bytes:
    """As tensormap.replace."""
    first, width, step, bias = EDITABLE[field]
    if field == "elemtype":
        if value in (11, 12):
            raise PtxError("a tensor map that rounds to TF32 is not modelled")
        value = _EDITED_TYPES.get(value, value)
    if field == "swizzle_mode" and value >= len(SWIZZLES):
        raise PtxError("the 96-byte swizzle is not modelled")
    changes = [(first + axis * step, width, value - bias)]
    if field == "global_stride":
        changes = [
            (first + axis * step, width, value >> 4),
            (_STRIDE_NIBBLES + 4 * axis, 4, value >> 36),
        ]
    bits = int.from_bytes(raw, "little")
    for shift, size, new in changes:
        bits ^= (bits >> shift ^ new) % (1 << size) << shift
    return bits.to_bytes(BYTES, "little")
