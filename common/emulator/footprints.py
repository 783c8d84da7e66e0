"""The shapes in which instructions touch memory. A kernel has few, so each is worked out once."""

from __future__ import annotations

import functools
from collections import Counter
from functools import cached_property

import numpy as np

from common.emulator import counters
from common.emulator.lanes import Lanes
from common.emulator.numerics import Array
from common.emulator.races.shadows import Cells

_ROW_BYTES = 128


class Footprint:
    """One access by each active lane, of `size` bytes at each of `offsets`."""

    def __init__(self, offsets: bytes, size: int, lanes: Lanes) -> None:
        self.offsets, self.size, self._lanes = np.frombuffer(offsets, np.int64), size, lanes
        listed = self.offsets.tolist()
        self.low, self.high = min(listed), max(listed) + size
        self.aligned = not any(offset % size for offset in listed)
        self.index = self.offsets // size
        self.repeats = len(set(listed)) < len(listed)
        self._cells: dict[int, tuple[Array, Array, Array | None]] = {}

    def cells(self, grain: int, base: int) -> Cells:
        if grain not in self._cells:
            index = (self.offsets[:, None] + np.arange(0, self.size, grain)).ravel() // grain
            listed = index.tolist()
            first = {cell: place for place, cell in reversed([*enumerate(listed)])}
            echoes = [first[cell] for cell, count in Counter(listed).items() if count > 1]
            lanes = self._lanes.index.repeat(len(index) // len(self.offsets))
            self._cells[grain] = index, lanes, np.array(echoes) if echoes else None
        relative, *rest = self._cells[grain]
        return Cells(relative + base // grain, *rest)

    @cached_property
    def sectors(self) -> int:
        return counters.sectors(self.offsets)

    @cached_property
    def wavefronts(self) -> tuple[int, int]:
        return counters.wavefronts(self.offsets, self.size, self._lanes)


_footprint = functools.lru_cache(maxsize=4096)(Footprint)


def footprint(addresses: Array, size: int, lanes: Lanes) -> tuple[int, Footprint]:
    """A base, and the addresses relative to it. It is a whole number of rows of banks."""
    base = addresses.item(0) & -_ROW_BYTES
    return base, _footprint((addresses - base).tobytes(), size, lanes)


class Block:
    """What a bulk copy touches of global memory: an array of bytes with these strides."""

    size = 16

    def __init__(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        self._shape, self._strides = shape, strides
        self._cells: dict[int, Array] = {}

    def cells(self, grain: int, base: int) -> Cells:
        if grain not in self._cells:
            offsets = np.arange(0, self._shape[-1], grain)
            for side, stride in zip(self._shape[-2::-1], self._strides[-2::-1], strict=True):
                offsets = np.add.outer(np.arange(side) * stride, offsets)
            self._cells[grain] = offsets.ravel() // grain
        return Cells(self._cells[grain] + base // grain)


block = functools.lru_cache(maxsize=256)(Block)
