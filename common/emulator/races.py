"""Happens-before within a cluster, by vector clocks, so that a race shows on any schedule.

Every access is stamped with a timeline and a count on it. A timeline belongs to a warp, to an
in-order queue of asynchronous operations, or to an mbarrier, whose phases number the TMA loads
that it counts. A clock holds the latest count of each timeline that its owner has synchronised
with. Two accesses race if one writes and the later one's clock does not cover the earlier stamp.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from common.emulator.faults import KernelFault, Kind, Party, Site
from common.emulator.numerics import Array

SEEN, PROXY_FENCED, TCGEN05_FENCED = range(3)
"""A clock's rows: all that it has seen, and what it had seen at the last fence of each kind."""

_SITE_BITS, _TIMELINE_BITS = 20, 16


@dataclass(frozen=True, eq=False)
class Timeline:
    index: int
    name: str
    generic: bool
    """Ordinary loads and stores. TMA and tensor cores go through the async proxy instead."""
    ordered: bool
    """Its own accesses never race with each other."""


class Timelines:
    def __init__(self, sites: Sequence[Site], strict: bool) -> None:
        self.sites = sites
        self.strict = strict
        self.all: list[Timeline] = []

    def new(self, name: str, *, generic: bool = False, ordered: bool = True) -> Timeline:
        self.all.append(Timeline(len(self.all), name, generic, ordered))
        return self.all[-1]


class Clock:
    __slots__ = ("rows",)

    def __init__(self, rows: Array | None = None) -> None:
        self.rows = np.zeros((3, 64), np.int32) if rows is None else rows

    def copy(self) -> Clock:
        return Clock(self.rows.copy())

    def count(self, timeline: Timeline, row: int = SEEN) -> int:
        return int(self.rows[row, timeline.index]) if timeline.index < self.rows.shape[1] else 0

    def learn(self, timeline: Timeline, count: int) -> None:
        if count > self.count(timeline):
            self._fit(timeline.index + 1)
            self.rows[SEEN, timeline.index] = count

    def join(self, other: Clock) -> None:
        """A proxy fence covers whoever synchronises later. A tcgen05 fence is each thread's own."""
        width = other.rows.shape[1]
        self._fit(width)
        mine = self.rows[:TCGEN05_FENCED, :width]
        np.maximum(mine, other.rows[:TCGEN05_FENCED], out=mine)

    def fence(self, row: int) -> None:
        self.rows[row] = self.rows[SEEN]

    def _fit(self, width: int) -> None:
        if width > self.rows.shape[1]:
            self.rows = np.pad(self.rows, ((0, 0), (0, -width % 64 + width - self.rows.shape[1])))


class Access(NamedTuple):
    """Who touches memory, and what they had synchronised with when they began."""

    timeline: Timeline
    moment: int
    clock: Clock
    site: Site
    atomic: bool = False
    """An atomic, or a volatile or scoped access. Two of those do not race with each other."""


class Shadow:
    """The last write to each cell of a memory, and each timeline's last read of it."""

    def __init__(
        self,
        timelines: Timelines,
        shape: tuple[int, int],
        describe: Callable[[int], str],
        tmem: bool = False,
    ) -> None:
        self._timelines = timelines
        self._describe = describe
        self._needs_tcgen05_fence = tmem and timelines.strict
        self._writes = np.zeros(shape, np.int64)
        self._reads: dict[Timeline, Array] = {}
        self._last_read: dict[Timeline, int] = {}

    def read(self, cells: Any, access: Access) -> None:
        """`cells` is a NumPy index into the shadow's shape."""
        for stamp in _distinct(self._writes[cells]):
            if not stamp:
                where = self._locate(self._writes, cells, stamp)
                raise KernelFault("uninitialised read", f"nothing has written {where}")
            self._check(self._writes, cells, stamp, "wrote", access, "reads")
        if access.timeline not in self._reads:
            self._reads[access.timeline] = np.zeros(self._writes.shape, np.int64)
        self._reads[access.timeline][cells] = _stamp(access)
        self._last_read[access.timeline] = access.moment

    def write(self, cells: Any, access: Access) -> None:
        for timeline, reads in self._reads.items():
            if self._is_ordered(timeline, self._last_read[timeline], access):
                continue  # Even its latest read of any cell came before.
            if stamp := int(reads[cells].max()):
                self._check(reads, cells, stamp, "read", access, "writes")
        for stamp in filter(None, _distinct(self._writes[cells])):
            self._check(self._writes, cells, stamp, "wrote", access, "writes")
        self._writes[cells] = _stamp(access)

    def last_writer(self, cell: int) -> Site | None:
        stamp = int(self._writes[cell, 0])
        return self._timelines.sites[(stamp >> 1) % (1 << _SITE_BITS)] if stamp else None

    def _is_ordered(self, timeline: Timeline, moment: int, access: Access) -> bool:
        row = TCGEN05_FENCED if self._needs_tcgen05_fence else SEEN
        return timeline is access.timeline or moment <= access.clock.count(timeline, row)

    def _check(
        self, stamps: Array, cells: Any, stamp: int, did: str, access: Access, does: str
    ) -> None:
        rest, site = divmod(stamp >> 1, 1 << _SITE_BITS)
        count, index = divmod(rest, 1 << _TIMELINE_BITS)
        earlier, clock = self._timelines.all[index], access.clock
        if (earlier is access.timeline and earlier.ordered) or (stamp & 1 and access.atomic):
            return
        crosses_proxies = did == "wrote" and earlier.generic and not access.timeline.generic
        kind: Kind
        if count > clock.count(earlier):
            kind, cause = "race", "nothing orders the two"
        elif crosses_proxies and count > clock.count(earlier, PROXY_FENCED):
            kind, cause = "missing proxy fence", "no fence.proxy.async stands between the two"
        elif self._needs_tcgen05_fence and count > clock.count(earlier, TCGEN05_FENCED):
            kind, cause = "missing tcgen05 fence", "no fence::after_thread_sync follows the wait"
        else:
            return
        where = self._locate(stamps, cells, stamp)
        raise KernelFault(
            kind,
            f"{access.timeline.name} {does} {where}, which {earlier.name} {did}, and {cause}",
            Party(f"{earlier.name} {did} it", self._timelines.sites[site]),
        )

    def _locate(self, stamps: Array, cells: Any, stamp: int) -> str:
        numbers = np.arange(stamps.size).reshape(stamps.shape)[cells]
        return self._describe(int(numbers[stamps[cells] == stamp].min()))


def _stamp(access: Access) -> int:
    moment = access.moment << _TIMELINE_BITS | access.timeline.index
    return (moment << _SITE_BITS | access.site.index) << 1 | access.atomic


def _distinct(stamps: Array) -> list[int]:
    first = int(stamps.flat[0])
    return np.unique(stamps).tolist() if np.count_nonzero(stamps != first) else [first]
