"""Who last wrote and read each cell of a memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from common.emulator.faults import KernelFault, Party, Site
from common.emulator.numerics import Array
from common.emulator.races.clocks import Access, Timeline
from common.emulator.races.rules import CTA_BITS, EPOCH_SHIFT, LANE_BITS, LANES, WARP_BITS, Ledger

ANY_THREAD = (LANE_BITS, WARP_BITS, CTA_BITS)
Idle = Callable[[], bool] | None
"""Says whether a store writes only what is there already. Kernels leave such stores unordered."""


class Cells(NamedTuple):
    """What one access touches."""

    index: Array | slice  # type: ignore[assignment]  # It hides tuple.index.
    lanes: Array | None = None
    """The lane that touches each, unless the warp, TMA or a tensor core does so as a whole."""
    echoes: Array | None = None
    """The places in `index` whose cell a higher lane touches too."""


class Recent:
    """The latest stamp on each cell, and the latest that differed from it in each of `fields`."""

    def __init__(self, size: int, fields: Sequence[int]) -> None:
        self.latest = np.zeros(size, np.int64)
        self.earlier: dict[int, Array] = {}
        self.epoch = 0
        """Of the last stamp added."""
        self._fields = fields

    def add(self, cells: Cells, stamp: int) -> None:
        index, lanes, echoes = cells
        stamps = stamp if lanes is None else lanes + stamp
        self.epoch = stamp >> EPOCH_SHIFT
        if lanes is not None or len(self._fields) > 1:
            assert not isinstance(index, slice)
            old = self.latest[index]
            if np.count_nonzero(old):
                for field in self._fields:
                    if np.count_nonzero(differ := (old ^ stamps) & field):
                        kept = np.logical_and(differ, old)
                        self._layer(field)[index[kept]] = old[kept]
            if echoes is not None and lanes is not None:
                self._layer(LANE_BITS)[index[echoes]] = lanes[echoes] + stamp
        self.latest[index] = stamps

    def layers(self) -> list[Array]:
        return [self.latest, *self.earlier.values()]

    def remake(self, change: Callable[[Array], Array]) -> None:
        self.latest = change(self.latest)
        self.earlier = {field: change(layer) for field, layer in self.earlier.items()}

    def _layer(self, field: int) -> Array:
        if field not in self.earlier:
            self.earlier[field] = np.zeros(len(self.latest), np.int64)
        return self.earlier[field]


class Shadow:
    """Of shared memory or TMEM. It keeps the reads of every warp and queue apart."""

    def __init__(
        self,
        ledger: Ledger,
        shape: tuple[int, ...],
        describe: Callable[[int], str],
        tmem: bool = False,
    ) -> None:
        self._ledger, self._shape, self._describe = ledger, shape, describe
        self._rules = self._ledger.rules["TMEM" if tmem else "shared"]
        self._writes = np.zeros(math.prod(shape), np.int64)
        self._reads: dict[Timeline | None, Recent] = {}
        self._atomics: Recent | None = None
        """Atomic writes need no order among themselves, so the last does not stand for all."""
        self._observers: dict[tuple[int, int], dict[Timeline, int]] = defaultdict(dict)
        """For a cell and an atomic write to it, each warp's last read that has seen the write."""

    def read(self, cells: Cells | Any, access: Access) -> None:
        """`cells` may also be a NumPy index into the shadow's shape."""
        cells = self._flattened(cells)
        unwritten = self._check_writes(cells, access, writes=False)
        self._reads_of(access.timeline).add(cells, self._ledger.stamp(access))
        if unwritten:
            where = self._describe(_cell(cells, int(self._writes[cells.index].argmin())))
            fault = KernelFault("uninitialised read", f"nothing has written {where}")
            fault.provisional = access.timeline.generic
            self._ledger.report(fault, access.site)

    def write(self, cells: Cells | Any, access: Access, idle: Idle = None) -> None:
        cells, covers = self._flattened(cells), self._rules.covers
        for timeline, reads in self._reads.items():
            if timeline and (
                covers(reads.epoch, False, access)
                or not (latest := int(reads.latest[cells.index].max()))
                or covers(latest >> EPOCH_SHIFT, False, access)
            ):
                continue
            for layer in reads.layers():
                self._check(layer[cells.index], False, cells, access, True)
        self._check_writes(cells, access, True, idle)
        stamp = self._ledger.stamp(access)
        self._writes[cells.index] = stamp if cells.lanes is None else cells.lanes + stamp
        if access.atomic:
            self._atomics = self._atomics or Recent(len(self._writes), ANY_THREAD)
            self._atomics.add(cells, stamp)

    def adopt(self, cells: Cells, copy: Access, waiter: Access) -> None:
        """What `copy` wrote, and nothing has overwritten, now counts as written by `waiter`."""
        assert cells.lanes is not None and not isinstance(cells.index, slice)
        ledger, epochs = self._ledger, self._writes[cells.index] >> EPOCH_SHIFT
        for epoch in set(epochs.tolist()):
            if (ledger.timelines[epoch], ledger.moments[epoch]) == (copy.timeline, copy.moment):
                intact = epochs == epoch
                self._writes[cells.index[intact]] = cells.lanes[intact] + ledger.stamp(waiter)

    def forget(self, cells: slice) -> None:
        self._writes[cells] = 0
        for reads in self._reads.values():
            for layer in reads.layers():
                layer[cells] = 0

    def last_writer(self, cell: int) -> Site | None:
        stamp = self._writes.item(cell)
        return self._ledger.site(stamp) if stamp else None

    @cached_property
    def _numbers(self) -> Array:
        return np.arange(len(self._writes)).reshape(self._shape)

    def _flattened(self, cells: Cells | Any) -> Cells:
        return cells if type(cells) is Cells else Cells(self._numbers[cells].ravel())

    def _reads_of(self, timeline: Timeline | None) -> Recent:
        if timeline not in self._reads:
            fields = (LANE_BITS,) if timeline else ANY_THREAD
            self._reads[timeline] = Recent(len(self._writes), fields)
        return self._reads[timeline]

    def _check_writes(self, cells: Cells, access: Access, writes: bool, idle: Idle = None) -> bool:
        """Returns whether any cell has never been written."""
        unwritten = self._check(self._writes[cells.index], True, cells, access, writes, idle)
        if self._atomics and not access.atomic:
            for layer in self._atomics.layers():
                self._check(layer[cells.index], True, cells, access, writes)
        elif self._atomics and self._ledger.is_used(access.site):
            self._observe(cells, access, self._atomics)
        return unwritten

    def _observe(self, cells: Cells, access: Access, atomics: Recent) -> None:
        """A strong read sees a cell's atomic writes, so what follows it follows them too."""
        if cells.lanes is None or isinstance(cells.index, slice):
            return
        index, readers = cells.index.tolist(), (cells.lanes + self._ledger.stamp(access)).tolist()
        for layer in atomics.layers():
            for cell, write, reader in zip(index, layer[index].tolist(), readers, strict=True):
                if write:
                    self._observers[cell, write][access.timeline] = reader

    def _has_seen(self, cell: int, write: int, access: Access, lane: int) -> bool:
        readers = self._observers.get((cell, write), {}).values()
        return any(not self._rules.fault(each, False, access, lane, True) for each in readers)

    def _check(
        self,
        stamps: Array,
        wrote: bool,
        cells: Cells,
        access: Access,
        writes: bool,
        idle: Idle = None,
    ) -> bool:
        """Report a stamp that is not in order before `access`. Returns whether any is blank."""
        epochs, covers = _epochs(stamps), self._rules.covers
        if doubtful := [epoch for epoch in epochs if epoch and not covers(epoch, wrote, access)]:
            timelines, lanes = self._ledger.timelines, cells.lanes
            # Most often each lane comes back to cells of its own.
            private = (
                lanes is not None
                and all(timelines[epoch] is access.timeline for epoch in doubtful)
                and not np.count_nonzero((stamps ^ lanes) & LANE_BITS)
            )
            if not private:
                self._examine(stamps, {*doubtful}, wrote, cells, access, writes, idle)
        return 0 in epochs

    def _examine(
        self, stamps: Array, epochs: set[int], wrote: bool, cells: Cells, access: Access,
        writes: bool, idle: Idle,
    ) -> None:  # fmt: skip
        """Lane by lane."""
        ledger = self._ledger
        lanes = [0] * len(stamps) if cells.lanes is None else cells.lanes.tolist()
        pairs = [*zip(stamps.tolist(), lanes, strict=True)]
        for stamp, lane in dict.fromkeys(pairs):
            if stamp >> EPOCH_SHIFT not in epochs:
                continue
            if not (found := self._rules.fault(stamp, wrote, access, lane, writes)):
                continue
            if wrote and self._observers and not access.atomic:
                places = (place for place, pair in enumerate(pairs) if pair == (stamp, lane))
                if all(self._has_seen(_cell(cells, at), stamp, access, lane) for at in places):
                    continue
            cause, tolerated = found
            earlier, site = ledger.timelines[stamp >> EPOCH_SHIFT], ledger.site(stamp)
            tolerated = tolerated or bool(idle and idle())
            if (key := (site, access.site, cause, tolerated)) in ledger.reported:
                continue
            first, second = earlier.name, access.timeline.name
            if cause[0] == "race between lanes" or earlier is access.timeline:
                first += f" lane {stamp & LANE_BITS}" * earlier.generic
                second += f" lane {lane}" * (cells.lanes is not None)
            did, does = "wrote" if wrote else "read", "writes" if writes else "reads"
            where = self._describe(_cell(cells, pairs.index((stamp, lane))))
            fault = KernelFault(
                cause[0],
                f"{second} {does} {where}, which {first} {did}, and {cause[1]}",
                Party(f"{first} {did} it", site),
                tolerated=tolerated,
            )
            fault.provisional = cause is LANES
            # Triton lets the threads that a small block does not need load it too, and not store.
            reader = (access.timeline, lane) if wrote else (earlier, stamp & LANE_BITS)
            uses = ledger.uses(access.site if wrote else site) if wrote != writes else None
            if uses and not uses.by(*reader):
                fault.parties.insert(0, Party(second, access.site))
                fault.provisional = False
                ledger.if_used.append((partial(uses.by, *reader), fault))
            else:
                ledger.report(fault, access.site)
                ledger.reported.add(key)


def _cell(cells: Cells, place: int) -> int:
    index = cells.index
    return int(index.start + place if isinstance(index, slice) else index[place])


def _epochs(stamps: Array) -> set[int]:
    raw = stamps.tobytes()
    if raw == raw[:8] * len(stamps):
        return {stamps.item(0) >> EPOCH_SHIFT}
    epochs = stamps >> EPOCH_SHIFT
    if len(epochs) <= 128:
        return set(epochs.tolist())
    return {epochs.item(0), *epochs[1:][epochs[1:] != epochs[:-1]].tolist()}
