"""The memories: global, parameters, shared and TMEM. Every access is checked against its bounds."""

from __future__ import annotations

import bisect
import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch

from common.emulator.faults import KernelFault, Party, Site, hint
from common.emulator.footprints import Footprint
from common.emulator.lanes import Lanes
from common.emulator.numerics import Array
from common.emulator.races import Access, Shadow, Timelines
from common.emulator.races.shadows import Cells, Idle
from common.runtime.targets import RESERVED_SHARED

# Global addresses are the host's own, which lie far below these windows of generic addresses.
WINDOW_BITS = 56
WINDOWS = {
    "global": 0,
    "shared": 1 << WINDOW_BITS,
    "local": 2 << WINDOW_BITS,
    "param": 3 << WINDOW_BITS,
}

RANK_SHIFT = 24
"""A shared address carries its CTA's rank in the cluster from this bit."""
OFFSET_MASK = (1 << RANK_SHIFT) - 1
CHUNK = 16
"""TMA and tensor cores move shared memory in pieces of this many bytes."""
POISON = 0xFF
"""Unwritten memory reads as NaN in every format that has one."""

TMEM_LANES, TMEM_COLUMNS, QUARTER = 128, 512, 32
HALF_QUARTER = 16
"""The fewest lanes of TMEM that an instruction reaches."""


class Region:
    """Bytes at an address."""

    def __init__(self, name: str, start: int, data: Array) -> None:
        self.name = name
        self.start, self.end = start, start + len(data)
        self.data = data
        self._cells: dict[int, tuple[Array, int]] = {}

    def check(self, low: int, high: int) -> None:
        if low < self.start or high > self.end:
            raise KernelFault(
                "out of bounds",
                f"bytes {low - self.start} to {high - self.start - 1} of {self.name}, which has "
                f"{len(self.data)}",
            )

    def cells(self, addresses: Array, size: int) -> tuple[Array, Array]:
        """The region as an array of `size`-byte cells, and the index of each aligned address."""
        listed = addresses.tolist()  # For 32 values, Python's min and max beat NumPy's.
        self.check(min(listed), max(listed) + size)
        cells, first = self._as_cells(size)
        return cells, addresses // size - first

    def cells_at(self, base: int, shape: Footprint) -> tuple[Array, Array]:
        """As `cells`."""
        self.check(base + shape.low, base + shape.high)
        cells, first = self._as_cells(shape.size)
        return cells, shape.index + (base // shape.size - first)

    def _as_cells(self, size: int) -> tuple[Array, int]:
        if size not in self._cells:
            skip = -self.start % size
            count = (len(self.data) - skip) // size
            cells = self.data[skip : skip + count * size].view(f"V{size}")
            self._cells[size] = cells, (self.start + skip) // size
        return self._cells[size]

    def slice(self, address: int, size: int) -> Array:
        self.check(address, address + size)
        return self.data[address - self.start : address - self.start + size]


def region_of(name: str, tensor: torch.Tensor) -> Region:
    """The bytes from a CPU tensor's first element to its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.itemsize if tensor.numel() else 0
    return _host_region(name, tensor.data_ptr(), size)


def _host_region(name: str, start: int, size: int) -> Region:
    data = memoryview((ctypes.c_uint8 * size).from_address(start))
    return Region(name, start, np.frombuffer(data, np.uint8))


class GlobalMemory:
    """The tensors that a launch was given, and no other memory of the host."""

    def __init__(self, regions: Iterable[Region]) -> None:
        self._regions: list[Region] = []
        for region in sorted(regions, key=lambda region: region.start):
            if self._regions and region.start < self._regions[-1].end:  # Two views of one tensor.
                first = self._regions.pop()
                size = max(first.end, region.end) - first.start
                region = _host_region(f"{first.name} and {region.name}", first.start, size)
            if len(region.data):
                self._regions.append(region)
        self._starts = [region.start for region in self._regions]

    def region(self, address: int) -> Region:
        """The region that holds `address`, or failing that the nearest, for a fault to name."""
        index = bisect.bisect_right(self._starts, address)
        if index and address < self._regions[index - 1].end:
            return self._regions[index - 1]
        for near in self._regions[max(0, index - 1) : index + 1]:
            if near.start - 4096 <= address < near.end + 4096:
                return near
        raise KernelFault("out of bounds", f"global address {address:#x} is in no argument")


class SharedMemory(Region):
    """One CTA's. Its addresses are offsets, without the rank."""

    def __init__(
        self,
        owner: str,
        size: int,
        timelines: Timelines | None,
        grain: int,
        names: Mapping[str, range] | None = None,
        on_hint: Callable[[str], None] = lambda text: None,
        gaps: Sequence[range] = (),
    ) -> None:
        whole = np.full(-(-(RESERVED_SHARED + size) // CHUNK) * CHUNK, POISON, np.uint8)
        super().__init__(
            f"{owner}'s shared memory", RESERVED_SHARED, whole[RESERVED_SHARED:][:size]
        )
        self._chunks = whole.view(f"V{CHUNK}")
        self._grain, self._names, self._on_hint = grain, names or {}, on_hint
        self._gaps = gaps
        self._swizzles: dict[Site, set[int]] = {}
        """Those with which each tiled TMA load has written."""
        self._shadow = None
        if timelines and size:
            shape = (len(self._chunks), CHUNK // grain)
            self._shadow = Shadow(timelines.ledger, shape, lambda at: self.describe(at * grain))

    def cells_at(self, base: int, shape: Footprint) -> tuple[Array, Array]:
        for gap in self._gaps:
            if gap.start < base + shape.high and base + shape.low < gap.stop:
                starts = base + shape.offsets
                if ((starts + shape.size > gap.start) & (starts < gap.stop)).any():
                    raise KernelFault(
                        "out of bounds", f"this reaches outside its array in {self.name}"
                    )
        return super().cells_at(base, shape)

    def part_at(self, offset: int) -> tuple[str, int]:
        """The named barrier or buffer that holds `offset`, or "", and how far into it that is."""
        inside = ((name, offset - at.start) for name, at in self._names.items() if offset in at)
        return next(inside, ("", 0))

    def describe(self, offset: int) -> str:
        name, within = self.part_at(offset)
        if name:
            return f"byte {within} of `{name}` in {self.name}"
        return f"byte {offset - self.start} of {self.name}"

    def adopt(
        self, base: int, shape: Footprint, lanes: Lanes, copy: Access, waiter: Access
    ) -> None:
        """These lanes have waited for their parts of a copy, which count as their own stores."""
        if self._shadow:
            index, owners, _ = shape.cells(self._grain, base)
            assert owners is not None and not isinstance(index, slice)
            theirs = lanes.mask[owners]
            self._shadow.adopt(Cells(index[theirs], owners[theirs]), copy, waiter)

    def touch(
        self, base: int, shape: Footprint, access: Access, writes: bool, whole: bool, idle: Idle
    ) -> None:
        """Check for races the access of each lane, or of the `whole` warp."""
        if not self._shadow:
            return
        cells = shape.cells(self._grain, base)
        cells = Cells(cells.index) if whole else cells
        if writes:
            self._shadow.write(cells, access, idle)
        else:
            self._shadow.read(cells, access)

    def read_chunks(self, chunks: Chunks, access: Access | None) -> Array:
        if self._shadow and access and self.start <= chunks.low < self.end:
            self._compare_swizzles(
                self._shadow.last_writer(chunks.low // self._grain), chunks, access.site
            )
        self.check(chunks.low, chunks.high)
        if self._shadow and access:
            self._shadow.read(chunks.cells(self._grain), access)
        data: Array = self._chunks.take(chunks.index)
        return data.view(np.uint8)

    def write_chunks(self, chunks: Chunks, data: Array, access: Access | None) -> None:
        self.check(chunks.low, chunks.high)
        if self._shadow and access:
            self._shadow.write(chunks.cells(self._grain), access)
            if access.site.opcode.startswith("cp.async.bulk.tensor"):
                self._swizzles.setdefault(access.site, set()).add(chunks.swizzle)
        self._chunks.put(chunks.flat, data.reshape(-1).view(self._chunks.dtype))

    def _compare_swizzles(self, writer: Site | None, chunks: Chunks, reader: Site) -> None:
        """Only a hint, since a tensor may have been swizzled beforehand in global memory."""
        if not writer or not reader.opcode.startswith(("tcgen05", "wgmma")):
            return
        if (written := self._swizzles.get(writer)) and chunks.swizzle not in written:
            wrote, reads = (
                f"the {width}-byte swizzle" if width else "no swizzle"
                for width in (max(written), chunks.swizzle)
            )
            name = self.part_at(chunks.low)[0].partition("[")[0]
            self._on_hint(
                hint(
                    f"the tensor cores read {f'`{name}`' if name else 'a tile'} with {reads}, and "
                    f"TMA wrote it with {wrote}. The descriptor and the tensor map must agree",
                    Party("the descriptor is used here", reader),
                    Party("the tensor map is used here", writer),
                )
            )


class Chunks:
    """Where a tile lies in shared memory: the swizzled place of each [row, chunk]."""

    def __init__(self, offsets: Array, swizzle: int) -> None:
        self.swizzle = swizzle
        # The swizzle XORs the low bits of a 128-byte line's number into the chunk's number.
        self.index = offsets // CHUNK ^ (offsets >> 7 & max(0, swizzle // CHUNK - 1))
        self.flat = self.index.reshape(-1)
        self.low, self.high = int(self.flat.min()) * CHUNK, (int(self.flat.max()) + 1) * CHUNK
        self._cells: dict[int, Cells] = {}

    def cells(self, grain: int) -> Cells:
        if grain not in self._cells:
            if len(self.flat) * CHUNK == self.high - self.low:
                self._cells[grain] = Cells(slice(self.low // grain, self.high // grain))
            else:
                parts = np.arange(CHUNK // grain)
                self._cells[grain] = Cells((self.flat[:, None] * len(parts) + parts).ravel())
        return self._cells[grain]


class TensorMemory:
    """One CTA's TMEM: [lane, column] of 32 bits. A warp reaches one quarter of the lanes."""

    def __init__(self, owner: str, timelines: Timelines | None) -> None:
        self._name = f"{owner}'s TMEM"
        self._words = np.full((TMEM_LANES, TMEM_COLUMNS * 4), POISON, np.uint8).view(np.uint32)
        self.allocated = np.zeros(TMEM_COLUMNS, bool)
        self._shadow = None
        if timelines:
            shape = (TMEM_COLUMNS, TMEM_LANES // HALF_QUARTER)
            self._shadow = Shadow(timelines.ledger, shape, self._describe, tmem=True)

    def view(
        self,
        column: int,
        width: int,
        access: Access | None,
        writes: bool,
        quarter: int | None = None,
        half: int | None = None,
    ) -> Array:
        """Some columns to read or to write: of all lanes, of a quarter, or of half of that."""
        columns = slice(column, column + width)
        if column + width > TMEM_COLUMNS or 0 in self.allocated[columns].tobytes():
            detail = (
                f"columns {column} to {column + width - 1} of {self._name} are not all allocated"
            )
            if (first := int(self.allocated.argmax())) > column:
                detail += f". Its allocation starts at {first}: add the address that alloc gave"
            raise KernelFault("out of bounds", detail)
        count = TMEM_LANES // HALF_QUARTER
        first, last = (0, count) if quarter is None else (2 * quarter, 2 * quarter + 2)
        if half is not None:
            first, last = first + half, first + half + 1
        if self._shadow and access:
            check = self._shadow.write if writes else self._shadow.read
            if quarter is None:
                check(Cells(slice(column * count, (column + width) * count)), access)
            else:
                check((columns, slice(first, last)), access)
        return self._words[first * HALF_QUARTER : last * HALF_QUARTER, columns]

    def free(self, column: int, width: int, access: Access | None) -> None:
        """That counts as a write. Whoever allocates the columns next finds them unwritten."""
        self.view(column, width, access, writes=True)
        self.allocated[column : column + width] = False
        if self._shadow:
            count = TMEM_LANES // HALF_QUARTER
            self._shadow.forget(slice(column * count, (column + width) * count))

    def contents(self) -> Array:
        """A copy of every word, for an observer."""
        return self._words.copy()

    def _describe(self, cell: int) -> str:
        column, part = divmod(cell, TMEM_LANES // HALF_QUARTER)
        return f"lane {part * HALF_QUARTER}, column {column} of {self._name}"


def check_aligned(address: int, alignment: int, what: str) -> None:
    if address % alignment:
        raise KernelFault(
            "misaligned access", f"{what} at {address:#x} needs {alignment} bytes' alignment"
        )
