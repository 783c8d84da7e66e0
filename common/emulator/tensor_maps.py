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
from typing import Any

import numpy as np

from common.emulator.faults import KernelFault
from common.emulator.memory import CHUNK, Chunks, GlobalMemory
from common.emulator.numerics import Array
from common.runtime.tensor_map import SWIZZLES, TensorMap, check_tiled

BYTES = 128
_FIELDS = struct.Struct("<QI4II5IHx5B")
_ELEMENT_BITS = {0: 8, 1: 16, 2: 32, 3: 32, 4: 64, 5: 64, 6: 16, 7: 32, 9: 64, 10: 16, 11: 4}
_PLAIN_TYPES = {4: 11, 8: 0, 16: 1, 32: 2, 64: 4}
_NOT_MODELLED = 0b11 << 11 | 1 << 15 | 0b11 << 19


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
        data = memory.region(first).slice(first, last + 1 - first)
        shape = [part.stop - part.start for part in within[::-1]]
        return np.ndarray(shape, np.uint8, data, strides=strides[::-1]), tuple(within[::-1])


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
    if flags & _NOT_MODELLED or fields[10] & 0x7FFF or element not in _ELEMENT_BITS or rank > 5:
        raise KernelFault(
            "illegal descriptor",
            "these bytes are no tensor map, or one with an interleave, element strides, NaN fill, "
            "a swizzle atom or padded elements, which are not modelled",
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
