"""The shadows of global memory, within a launch and from one launch to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import numpy as np

from common.emulator.faults import KernelFault, Party, hint
from common.emulator.numerics import Array
from common.emulator.races.clocks import Access
from common.emulator.races.rules import Ledger
from common.emulator.races.shadows import Cells, Idle, Shadow

if TYPE_CHECKING:
    from common.emulator.memory import Region

_PAGE = 4096
_UNFILED_READS = 1024


class Shape(Protocol):
    """What an access touches, relative to some address."""

    size: int
    """Of its smallest piece."""

    def cells(self, grain: int, base: int) -> Cells: ...


class Stream:
    """Launches in order, of which a dependent one may start while those before it still run.

    With `busy`, an unknown launch comes first, which may touch any memory.
    """

    def __init__(self, busy: bool = False) -> None:
        self.busy = busy
        self.running: list[_TensorShadow] = []


class GlobalShadows:
    """One launch's: a shadow for each tensor that it touches."""

    def __init__(
        self,
        ledger: Ledger,
        store_grain: int,
        stream: Stream,
        dependent: bool | None,
        waits: bool,
        on_hint: Callable[[str], None],
    ) -> None:
        """A kernel that `waits` with griddepcontrol is taken to be dependent, unless one says."""
        self._assumed = dependent is None
        self._on_hint = on_hint if waits and dependent is False else None
        self._ledger, self._store_grain, self._stream = ledger, store_grain, stream
        self._shadows: dict[Region, _TensorShadow] = {}
        if not (waits if dependent is None else dependent):
            stream.busy, stream.running = False, []
        self.triggered_early = False
        """It has let the next launch start before it had waited for the last."""

    def touch(
        self,
        region: Region,
        base: int,
        shape: Shape,
        access: Access,
        writes: bool,
        idle: Idle = None,
    ) -> None:
        waited = access.clock.waited and (
            not access.others or all(clock.waited for _, clock in access.others)
        )
        if not waited and (self._stream.busy or self._stream.running):
            self._check_earlier_launches(region, base, shape, access, writes)
        elif not waited and self._on_hint:
            text = (
                f"{region.name} is used before griddepcontrol.wait, which is safe here because "
                "the launch is not dependent. To check it as one that is, pass dependent=True"
            )
            self._on_hint(hint(text, Party(access.timeline.name, access.site)))
            self._on_hint = None
        if region not in self._shadows:
            self._shadows[region] = _TensorShadow(self._ledger, region, self._store_grain)
        self._shadows[region].touch(base, shape, access, writes, idle)

    def has_written(self, region: Region, base: int, shape: Shape) -> bool:
        return region in self._shadows and bool(self._shadows[region].conflict(base, shape, False))

    def finish(self) -> None:
        if not self.triggered_early:
            self._stream.busy, self._stream.running = False, []
        self._stream.running += self._shadows.values()

    def _check_earlier_launches(
        self, region: Region, base: int, shape: Shape, access: Access, writes: bool
    ) -> None:
        found = (
            shadow.conflict(base, shape, writes)
            for shadow in self._stream.running
            if shadow.region.start < region.end and region.start < shadow.region.end
        )
        parties = [*filter(None, found)][:1]
        if parties or self._stream.busy:
            detail = (
                f"{access.timeline.name} {'writes' if writes else 'reads'} {region.name} before "
                "griddepcontrol.wait, while the launch before this one may still be using it"
            )
            if self._assumed and not parties:
                detail += (
                    ". The kernel has that wait, so its launch is taken to be dependent. Pass "
                    "dependent=False if it is not, or a stream= that has run the launch before"
                )
            one_lane = any(clock.waited for clock in access.clocks_of_warp())
            fault = KernelFault("race", detail, *parties, tolerated=one_lane)
            self._ledger.report(fault, access.site)


class _TensorShadow(Shadow):
    """It holds only the pages that have been touched, in cells as wide as the accesses allow.

    Of a cell's readers it keeps the last, and the last of another lane, warp and CTA.
    """

    def __init__(self, ledger: Ledger, region: Region, store_grain: int) -> None:
        self.region, self._store_grain, self._grain = region, store_grain, 16
        self._origin = region.start // _PAGE * _PAGE
        self._slots = np.zeros((region.end - self._origin) // _PAGE + 1, np.int64)
        self._pages = [0]
        """The page in each slot. The first slot stays blank, and stands for all that have none."""
        self._written = False
        self._unfiled: list[tuple[int, Shape, int]] = []
        """Reads of a tensor that has not been written. Most never need to be looked at."""
        super().__init__(ledger, (_PAGE // self._grain,), self._describe_cell)
        self._rules = ledger.rules["global"]

    def touch(self, base: int, shape: Shape, access: Access, writes: bool, idle: Idle) -> None:
        if (grain := max(shape.size, self._store_grain)) < self._grain:
            self._remake(lambda layer: layer.repeat(self._grain // grain))
            self._grain = grain
        if writes:
            self._written = True
            self._file_reads()
            self.write(self._cells(base, shape), access, idle)
        elif self._written:
            cells = self._cells(base, shape)
            self._check_writes(cells, access, writes=False)
            if ".nc" in access.site.opcode and (stamp := int(self._writes[cells.index].max())):
                detail = (
                    f"this launch has written {self.region.name} there, and a non-coherent load "
                    "(__ldg) may see the old value after any barrier"
                )
                writer = Party("written here", self._ledger.site(stamp))
                self._ledger.report(KernelFault("race", detail, writer), access.site)
            self._reads_of(None).add(cells, self._ledger.stamp(access))
        else:
            self._unfiled.append((base, shape, self._ledger.stamp(access)))
            if len(self._unfiled) > _UNFILED_READS:
                self._file_reads()

    def conflict(self, base: int, shape: Shape, writes: bool) -> Party | None:
        """Any access of this launch that an unordered one of this shape would race with."""
        if not (writes or self._written):
            return None
        self._file_reads()
        cells = np.asarray(shape.cells(self._grain, base - self._origin).index)
        pages, within = np.divmod(cells, _PAGE // self._grain)
        inside = (pages >= 0) & (pages < len(self._slots))
        index = self._slots[pages[inside]] * (_PAGE // self._grain) + within[inside]
        layers = {"wrote": self._writes} | ({"read": self._reads_of(None).latest} if writes else {})
        for did, layer in layers.items():
            if stamp := int(layer[index].max(initial=0)):
                return Party(f"the launch before {did} it", self._ledger.site(stamp))
        return None

    def _file_reads(self) -> None:
        for base, shape, stamp in self._unfiled:
            cells = self._cells(base, shape)
            self._reads_of(None).add(cells, stamp)
        self._unfiled.clear()

    def _cells(self, base: int, shape: Shape) -> Cells:
        cells, lanes, echoes = shape.cells(self._grain, base - self._origin)
        assert not isinstance(cells, slice)
        count = _PAGE // self._grain
        bits = count.bit_length() - 1
        pages = cells >> bits
        slots = self._slots[pages]
        if np.count_nonzero(slots) < len(slots):
            new = np.unique(pages[slots == 0])
            self._slots[new] = np.arange(len(new)) + len(self._pages)
            self._pages += new.tolist()
            if len(self._writes) < len(self._pages) * count:
                self._remake(lambda layer: _grown(layer, 2 * len(self._pages) * count))
            slots = self._slots[pages]
        return Cells(slots << bits | cells & count - 1, lanes, echoes)

    def _remake(self, change: Callable[[Array], Array]) -> None:
        self._writes = change(self._writes)
        for recent in filter(None, (*self._reads.values(), self._atomics)):
            recent.remake(change)

    def _describe_cell(self, cell: int) -> str:
        slot, within = divmod(cell * self._grain, _PAGE)
        byte = self._origin + self._pages[slot] * _PAGE + within - self.region.start
        return f"byte {max(0, byte)} of {self.region.name}"


def _grown(layer: Array, size: int) -> Array:
    grown = np.zeros(size, layer.dtype)
    grown[: len(layer)] = layer
    return grown
