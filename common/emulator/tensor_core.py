"""What all tensor cores share: operands in shared memory, and the arithmetic of one MMA."""

from __future__ import annotations

import functools

import numpy as np

from common.emulator.faults import KernelFault, PtxError
from common.emulator.memory import CHUNK, Chunks
from common.emulator.numerics import F32, F64, FLOATS, U16, U32, U64, Array, with_subnormals

CORE_ROWS = 8
_HALVES_K = 16

_BYTES = np.arange(256, dtype=np.uint8)
_E2M1_PAIRS = np.stack([_BYTES & 15, _BYTES >> 4], axis=1).view(FLOATS["e2m1"]).astype(F64)
with np.errstate(invalid="ignore"), with_subnormals():
    SCALES = {
        "ue4m3": (_BYTES & 0x7F).view(FLOATS["e4m3"]).astype(F64),
        "ue8m0": np.where(_BYTES == 255, np.nan, 2.0 ** (_BYTES - 127.0)),
    }
    _HALVES = {
        name: np.arange(2**16, dtype=U16).view(FLOATS[name]).astype(F64) for name in ("f16", "bf16")
    }
_BELOW_FP32 = np.uint64(2**29 - 1)


def decode(data: Array, kind: str) -> Array:
    """[rows, bytes] to [rows, K] in FP64. Hopper adds FP8 products more coarsely than we do."""
    values: Array
    if kind in _HALVES:
        values = _HALVES[kind].take(data.view(U16))
    elif kind == "tf32":  # Tensor cores ignore the 13 low bits of an FP32 value.
        values = (data.view(U32) >> 13 << 13).view(F32).astype(F64)
    else:
        values = _BYTES.view(FLOATS[kind]).astype(F64).take(data.view(np.uint8))
    return values


def decode_fp4(data: Array, scales: Array) -> Array:
    """[rows, bytes] of codes and [rows, blocks] of decoded scales, to [rows, K] in FP64."""
    values: Array = _E2M1_PAIRS.view(np.complex128).take(data).view(F64)
    blocks = values.reshape(*scales.shape, -1)
    blocks *= scales[..., None]
    return values


def accumulate(total: Array, accumulator: Array | None) -> Array:
    """Add an FP32 accumulator to FP64 products, which this overwrites, and round towards zero.

    Hardware first drops the low bits of each term. That only shows when the sum is inexact.
    """
    total += 0.0 if accumulator is None else accumulator
    bits = total.view(U64)
    bits &= ~_BELOW_FP32
    return total.astype(F32)


def descriptor_fields(descriptor: int) -> tuple[int, int, int]:
    """The start address, and the leading and stride offsets, in bytes."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    if descriptor >> 49 & 7:
        raise PtxError(f"descriptor {descriptor:#x} has a base offset, which is not modelled")
    return start, leading, stride


@functools.lru_cache(maxsize=4096)
def operand_chunks(
    descriptor: int, swizzle: int, rows: int, row_bytes: int, absolute: bool = False
) -> Chunks:
    """A K-major operand. With `absolute`, a row that runs off its line goes on at `leading`."""
    start, leading, stride = descriptor_fields(descriptor)
    along = np.arange(0, row_bytes, CHUNK)
    room = swizzle - start % swizzle if swizzle else row_bytes
    if not swizzle:
        along = along // CHUNK * leading
    elif absolute:
        along = np.where(along < room, along, leading - start + along - room)
    elif row_bytes > room:
        raise KernelFault(
            "illegal descriptor",
            f"{descriptor:#x}: a row's {row_bytes} bytes run off their {swizzle}-byte line",
        )
    group, row = np.divmod(np.arange(rows)[:, None], CORE_ROWS)
    return Chunks(start + group * stride + row * (swizzle or CHUNK) + along, swizzle)


@functools.lru_cache(maxsize=1024)
def transposed_chunks(descriptor: int, swizzle: int, rows: int) -> Chunks:
    """An operand of 16-bit values in which M or N is contiguous, as [K, chunk of rows]."""
    start, leading, stride = descriptor_fields(descriptor)
    across, down = (leading, stride) if swizzle else (stride, leading)
    line = swizzle or CHUNK
    atom, byte = np.divmod(np.arange(0, 2 * rows, CHUNK), line)
    group, k = np.divmod(np.arange(_HALVES_K)[:, None], CORE_ROWS)
    return Chunks(start + group * down + k * line + atom * across + byte, swizzle)


def by_row(data: Array, transposed: bool) -> Array:
    """What has been read of an operand, as [rows, bytes] whichever way it lay."""
    return data.view(U16).T.copy().view(np.uint8) if transposed else data
