"""PTX's types as NumPy's, and the roundings that NumPy does not have."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import torch

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]

INTEGERS: dict[str, DType] = {
    f"{kind}{bits}": np.dtype(f"{'i' if kind == 's' else 'u'}{bits // 8}")
    for kind in "bus"
    for bits in (8, 16, 32, 64)
}
FLOATS: dict[str, DType] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
}
PAIRS: dict[str, DType] = {
    "f16x2": INTEGERS["b32"],
    "bf16x2": INTEGERS["b32"],
    "f32x2": INTEGERS["b64"],
    "e4m3x2": INTEGERS["b16"],
    "e5m2x2": INTEGERS["b16"],
    "e2m1x2": INTEGERS["b8"],
}
TYPES: dict[str, DType] = {
    **INTEGERS,
    **FLOATS,
    **PAIRS,
    "pred": np.dtype(bool),
    "b128": np.dtype("V16"),
}
PRED, U8, U16, U32, U64, S32, S64, F32, F64 = (
    TYPES[name] for name in ("pred", "u8", "u16", "u32", "u64", "s32", "s64", "f32", "f64")
)


float_limits: Callable[[DType], Any] = ml_dtypes.finfo


@contextlib.contextmanager
def with_subnormals() -> Iterator[None]:
    """Undo the CPU's flush-to-zero mode, which torch or a library built with -ffast-math sets."""
    with np.errstate(all="ignore"):
        flushes = not (np.ones(1, U32).view(F32) * 2).view(U32).item()
    if flushes:
        torch.set_flush_denormal(False)
    try:
        yield
    finally:
        if flushes:
            torch.set_flush_denormal(True)


def bits_of(dtype: DType) -> DType:
    """The type in which a register holds a value of `dtype`."""
    return dtype if dtype == PRED or dtype.itemsize == 16 else np.dtype(f"u{dtype.itemsize}")


def sum_to_odd(a: Array, b: Array) -> Array:
    """`a + b` in FP64 with a sticky last bit, so that narrowing it afterwards rounds only once."""
    total = a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)
    nudge = (error != 0) & np.isfinite(total) & (total.view(U64) & 1 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)


def narrow(exact: Array, dtype: DType, mode: str = "rn") -> Array:
    """Round FP64 values once: to nearest (rn), or towards zero, −∞ or +∞ (rz, rm, rp)."""
    if dtype.kind == "f":
        result = exact.astype(dtype)
    else:  # ml_dtypes goes through FP32, so get there with a sticky last bit.
        single = narrow(exact, F32, "rz")
        result = (single.view(U32) | (single != exact)).view(F32).astype(dtype)
    if mode == "rn":
        return result
    rounded = result.astype(F64)
    overshot, direction = {
        "rz": (np.abs(rounded) > np.abs(exact), 0.0),
        "rm": (rounded > exact, -np.inf),
        "rp": (rounded < exact, np.inf),
    }[mode]
    return np.where(overshot, np.nextafter(result, np.array(direction, dtype)), result)


def canonical(values: Array) -> Array:
    """Arithmetic on a GPU gives one NaN: every bit set but the sign."""
    nan = np.isnan(values)
    if 1 not in nan.tobytes() or values.dtype == F64:
        return values
    bits = bits_of(values.dtype)
    return np.where(nan, bits.type(np.iinfo(bits).max >> 1), values.view(bits)).view(values.dtype)


def flush_subnormals(values: Array) -> Array:
    tiny = np.abs(values) < float_limits(values.dtype).smallest_normal
    return np.where(tiny, np.copysign(np.zeros_like(values), values), values)
