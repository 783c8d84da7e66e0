"""Registers: their slots in a warp, immediates, and the special registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from common.emulator.lanes import LANE_IDS, WARP
from common.emulator.numerics import F32, F64, PRED, U32, U64, Array, DType, bits_of
from common.emulator.syntax import Number
from common.emulator.warp import Warp

Preset = Callable[[Warp], Any]

_UNWRITTEN = 0xCD


def constant(number: Number, dtype: DType) -> Array:
    """An immediate in every lane, as an instruction of type `dtype` reads it."""
    value = number.value
    if number.bits and number.bits != 8 * dtype.itemsize:
        bits, kind = (U32, F32) if number.bits == 32 else (U64, F64)
        value = float(np.array(value, bits).view(kind))
    if dtype == PRED:
        return np.full(WARP, value != 0)
    if isinstance(value, float) or (dtype.kind == "f" and not number.bits):
        floating = dtype if dtype.kind == "f" else np.dtype(f"f{max(2, dtype.itemsize)}")
        return np.full(WARP, value, floating).view(dtype)
    wrapped = value % (1 << 8 * dtype.itemsize)
    return np.frombuffer(wrapped.to_bytes(dtype.itemsize, "little") * WARP, dtype)


def _thread_ids(warp: Warp, axis: int) -> Array:
    block = warp.machine.config.block
    ids: Array = (warp.index * WARP + LANE_IDS) // math.prod(block[:axis]) % block[axis]
    return ids


_BY_AXIS: dict[str, Callable[[Warp, int], Any]] = {
    "tid": _thread_ids,
    "ntid": lambda warp, axis: warp.machine.config.block[axis],
    "ctaid": lambda warp, axis: warp.cta.position[axis],
    "nctaid": lambda warp, axis: warp.machine.config.grid[axis],
    "clusterid": lambda warp, axis: warp.cta.cluster.position[axis],
    "nclusterid": lambda warp, axis: warp.cta.cluster.config.clusters[axis],
    "cluster_ctaid": lambda warp, axis: (
        warp.cta.position[axis] % warp.cta.cluster.config.cluster[axis]
    ),
    "cluster_nctaid": lambda warp, axis: warp.cta.cluster.config.cluster[axis],
}


def _along(read: Callable[[Warp, int], Any], axis: int) -> Preset:
    return lambda warp: read(warp, axis)


SPECIAL: dict[str, Preset] = {
    **{
        f"%{name}.{letter}": _along(read, axis)
        for name, read in _BY_AXIS.items()
        for axis, letter in enumerate("xyz")
    },
    "%laneid": lambda warp: LANE_IDS,
    "%warpid": lambda warp: warp.index,
    "%smid": lambda warp: warp.cta.sm,
    "%nsmid": lambda warp: warp.machine.config.sm_count,
    "%cluster_ctarank": lambda warp: warp.cta.rank,
    "%cluster_nctarank": lambda warp: math.prod(warp.cta.cluster.config.cluster),
    "%dynamic_smem_size": lambda warp: warp.machine.config.dynamic_shared_bytes,
    "%lanemask_eq": lambda warp: 1 << LANE_IDS,
    "%lanemask_lt": lambda warp: (1 << LANE_IDS) - 1,
    "%lanemask_le": lambda warp: (2 << LANE_IDS) - 1,
    "%lanemask_gt": lambda warp: 2**WARP - (2 << LANE_IDS),
    "%lanemask_ge": lambda warp: 2**WARP - (1 << LANE_IDS),
    "WARP_SZ": lambda warp: WARP,
}
CLOCKS = ("%clock", "%clock64", "%globaltimer")


class RegisterFile:
    """Gives each register that a kernel uses a slot in every warp's list of arrays."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, int] = {}
        self._initial: list[Array] = []
        self._presets: dict[int, Preset] = {}

    def slot(self, key: Hashable, dtype: DType, preset: Preset | None = None) -> int:
        if key not in self._slots:
            self._slots[key] = len(self._initial)
            fill = bytes([0 if dtype == PRED else _UNWRITTEN]) * (WARP * dtype.itemsize)
            self._initial.append(np.frombuffer(fill, bits_of(dtype)))
            if preset:
                self._presets[self._slots[key]] = preset
        return self._slots[key]

    def dtype(self, slot: int) -> DType:
        dtype: DType = self._initial[slot].dtype
        return dtype

    def initial(self, warp: Warp) -> list[Array]:
        registers = [*self._initial]
        for slot, preset in self._presets.items():
            registers[slot] = np.full(WARP, preset(warp)).astype(self.dtype(slot))
        return registers
