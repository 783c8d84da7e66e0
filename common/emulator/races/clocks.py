"""Vector clocks, with which a race shows on any schedule.

Every access is stamped with a timeline and a moment on it. A timeline belongs to a warp, to a queue
of asynchronous operations, or to an mbarrier, whose phases number the TMA loads that it counts. A
clock holds the latest moment of each timeline that its owner has synchronised with, once for each
strength of synchronisation.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from common.emulator.faults import Site
from common.emulator.numerics import Array

SEEN, RELEASED, VISIBLE, PROXY_FENCED, GLOBAL_FENCED, TCGEN05_FENCED = range(6)
"""A clock's rows. What came before any barrier, even a relaxed one; before a release and an
acquire; before a release and an acquire whose scopes hold both threads; and before a proxy fence
for shared memory, one for global memory, and a tcgen05 fence."""

CTA, CLUSTER, GPU = range(3)
SCOPES = {"cta": CTA, "cluster": CLUSTER, "gpu": GPU, "gl": GPU, "sys": GPU}

_COLUMNS = 32
_BLANK = np.zeros((TCGEN05_FENCED, _COLUMNS), np.int32)


@dataclass(eq=False, slots=True)
class Timeline:
    index: int
    """Its column in the clocks of its cluster."""
    name: str
    generic: bool
    """Ordinary loads and stores. TMA and tensor cores go through the async proxy instead."""
    ordered: bool
    """Its own accesses never race with each other."""
    cluster: int = 0
    cta: int = 0
    lane_columns: dict[int, int] = field(default_factory=dict)
    """A lane gets a column of its own once it has released without the rest of its warp."""
    stand_ins: list[int] = field(default_factory=list)
    """Columns that promise less than `index` does, and that a GPU mostly takes in its place."""
    in_step: int = 0
    """The last moment before a shuffle or a vote. Those order no memory, yet lanes meet there."""
    stores: dict[Site, int] = field(default_factory=dict)
    """The lanes, as bits, that have run each predicated store."""
    needs: str = ""
    """What puts an access after this timeline's, if a barrier alone does not."""
    stamped: tuple[int, int] = (0, 0)
    """The last moment that touched memory, and its stamp."""


@dataclass(eq=False, slots=True)
class Clock:
    """Its arrays are replaced and never edited, so a copy costs nothing."""

    rows: Array = field(default_factory=lambda: _BLANK)
    cluster: int = 0
    far: Mapping[int, Array] = field(default_factory=dict)
    """The rows of other clusters, of which most kernels never hear."""
    tcgen05: Array = field(default_factory=lambda: _BLANK)
    """The rows at the last tcgen05 fence. That is each thread's own, and is not handed on."""
    horizon: int = 0
    """The last write to a flag that the owner is bound to see, with all before it."""
    waited: bool = False
    """The launch before this one is known to have finished."""

    def copy(self) -> Clock:
        return Clock(self.rows, self.cluster, self.far, self.tcgen05, self.horizon, self.waited)

    def count(self, timeline: Timeline, row: int = SEEN, column: int | None = None) -> int:
        """How far the whole timeline is known, or the lane of it that has `column`."""
        rows = self.rows if timeline.cluster == self.cluster else self.far.get(timeline.cluster)
        if row == TCGEN05_FENCED:
            rows, row = self.tcgen05, SEEN
        column = timeline.index if column is None else column
        return 0 if rows is None or column >= rows.shape[1] else rows.item(row, column)

    def has_heard(self, timeline: Timeline, moment: int, row: int = SEEN) -> bool:
        """Whether it knows that moment of the timeline, or of any lane of it."""
        if self.count(timeline, row) >= moment:
            return True
        return any(self.count(timeline, row, column) >= moment for column in timeline.stand_ins)

    def learn(
        self, timeline: Timeline, count: int, column: int | None = None, row: int | None = None
    ) -> None:
        """Of a timeline of this cluster: in one row, or else in all that need no fence."""
        column = timeline.index if column is None else column
        known = self.rows
        if column < known.shape[1] and known.item(VISIBLE if row is None else row, column) >= count:
            return
        self.rows = rows = _widened(known, column + 1)
        for each in (SEEN, RELEASED, VISIBLE) if row is None else (row,):
            rows[each, column] = max(count, rows.item(each, column))

    def learn_privately(self, timeline: Timeline, count: int) -> None:
        """A thread's own tcgen05 work, which needs no fence until another thread relies on it."""
        self.tcgen05 = _widened(self.tcgen05, timeline.index + 1)
        self.tcgen05[SEEN, timeline.index] = count

    def join(self, other: Clock) -> None:
        if other.cluster == self.cluster:
            self.rows, news = _latest(self.rows, other.rows), other.far
        else:
            news = {**other.far, other.cluster: other.rows}
            if (own := news.pop(self.cluster, None)) is not None:
                self.rows = _latest(self.rows, own)
        if news and news is not self.far:
            few, many = sorted((self.far, news), key=len)
            changed = {
                cluster: _latest(many[cluster], known) if cluster in many else known
                for cluster, known in few.items()
                if many.get(cluster) is not known
            }
            self.far = {**many, **changed} if changed else many
        self.horizon = max(self.horizon, other.horizon)
        self.waited |= other.waited

    def fence(self, row: int) -> None:
        if row == TCGEN05_FENCED:
            self.tcgen05 = _latest(self.tcgen05, self.rows)
        elif row == PROXY_FENCED:
            self.rows = _with_row(self.rows, row, RELEASED)
        else:
            self.rows = _with_row(self.rows, row, VISIBLE)
            self.far = {key: _with_row(rows, row, VISIBLE) for key, rows in self.far.items()}

    def weakened(self, row: int) -> Clock:
        """What gets through a synchronisation that is only as strong as `row`."""
        rows = self.rows.copy()
        rows[row + 1 : VISIBLE + 1] = 0
        return Clock(rows, self.cluster, {}, self.tcgen05, self.horizon, self.waited)


def joined(*clocks: Clock | None) -> Clock | None:
    """A new clock that knows all that these do."""
    result = None
    for clock in filter(None, clocks):
        if result:
            result.join(clock)
        else:
            result = clock.copy()
    return result


class Access(NamedTuple):
    """Who touches memory, and what they had synchronised with when they began."""

    timeline: Timeline
    moment: int
    clock: Clock
    site: Site
    atomic: bool = False
    """An atomic, or a volatile or scoped access."""
    met: int = 0
    """The last moment at which all lanes of the warp met."""
    others: tuple[tuple[int, Clock], ...] = ()
    """Lanes, as bits, that have another clock than `clock`."""
    bystanders: tuple[Clock, ...] = ()
    """The clocks of the warp's lanes that take no part."""

    def clocks_of_warp(self) -> tuple[Clock, ...]:
        return self.clock, *(clock for _, clock in self.others), *self.bystanders


def _widened(rows: Array, width: int) -> Array:
    if width <= rows.shape[1]:
        return rows.copy()
    wider = np.zeros((len(rows), width + -width % _COLUMNS), rows.dtype)
    wider[:, : rows.shape[1]] = rows
    return wider


def _latest(first: Array, second: Array) -> Array:
    if first is second:
        return first
    if first.shape != second.shape:
        width = max(first.shape[1], second.shape[1])
        first, second = _widened(first, width), _widened(second, width)
    latest: Array = np.maximum(first, second)
    return latest


def _with_row(rows: Array, row: int, source: int) -> Array:
    rows = rows.copy()
    np.maximum(rows[row], rows[source], out=rows[row])
    return rows
