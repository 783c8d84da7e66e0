"""What each lane of a warp has synchronised with. Each is a thread of its own, as in the ISA."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from common.emulator.faults import Site
from common.emulator.lanes import lanes_of
from common.emulator.races.clocks import (
    CTA,
    GPU,
    RELEASED,
    SEEN,
    TCGEN05_FENCED,
    Access,
    Clock,
    Timeline,
    joined,
)
from common.emulator.races.rules import Timelines

Message = Sequence[Clock | None]
"""What is handed to a thread of the same CTA, of the same cluster, and of the same GPU."""
_NOTHING = (None,) * (GPU + 1)


class _Fence(NamedTuple):
    clock: Clock
    moment: int


@dataclass(slots=True)
class _View:
    """What some lanes have in common."""

    lanes: int
    clock: Clock
    fences: tuple[_Fence | None, ...] = _NOTHING
    """The last release fence that reaches each scope. A relaxed write hands it on."""
    observed: Message = _NOTHING
    """What relaxed reads have been handed. An acquire fence makes it count."""


class Order:
    """One warp's. Lanes are given as bits, and the scope of a relaxed access as None."""

    def __init__(self, timelines: Timelines, name: str, cta: int, lanes: int) -> None:
        self.timeline = timelines.new(name, generic=True, ordered=False, cta=cta)
        self.live = lanes
        self._timelines = timelines
        self._views = [_View(lanes, Clock(cluster=timelines.cluster))]
        self.moment = 1
        self._met = 0
        """The last moment at which all lanes met."""

    def clock(self, lanes: int) -> Clock:
        """A copy of all that any of these lanes knows."""
        first, *rest = [view for view in self._views if view.lanes & lanes] or self._views
        clock = first.clock.copy()
        for view in rest:
            clock.join(view.clock)
        return clock

    def access(self, lanes: int, site: Site, atomic: bool = False) -> Access:
        """It holds until these lanes next synchronise."""
        views = self._views
        if len(views) == 1:
            return Access(self.timeline, self.moment, views[0].clock, site, atomic, self._met)
        (_, clock), *others = ((view.lanes, view.clock) for view in views if view.lanes & lanes)
        rest = (*[view.clock for view in views if not view.lanes & lanes],)
        return Access(self.timeline, self.moment, clock, site, atomic, self._met, (*others,), rest)

    def meet(self, lanes: int) -> None:
        """As `bar.warp.sync`."""
        if not self._is_whole(lanes):
            if lanes & lanes - 1:
                self.acquire(lanes, self.release(lanes))
            return
        while len(self._views) > 1:
            _merge(self._views[0], self._views.pop())
        self._met = self.moment
        self.moment += 1

    def go_in_step(self) -> None:
        """As a shuffle or a vote."""
        self.timeline.in_step = self.moment
        self.moment += 1

    def release(self, lanes: int) -> Clock:
        """What these lanes have done and seen so far, for another thread to acquire."""
        clock = self.clock(lanes)
        self._add_own(clock, lanes, self.moment, self._met)
        self.moment += 1
        return clock

    def acquire(self, lanes: int, clock: Clock | None) -> None:
        if clock:
            for view in self._views_of(lanes):
                view.clock.join(clock)

    def learn(self, lanes: int, timeline: Timeline, moment: int, column: int | None = None) -> None:
        """These lanes have seen an asynchronous operation complete."""
        for view in self._views_of(lanes):
            view.clock.learn(timeline, moment, column)

    def learn_privately(self, timeline: Timeline, moment: int) -> None:
        for view in self._views:
            view.clock.learn_privately(timeline, moment)

    def send(self, lanes: int, scope: int | None) -> Message:
        """What a write that releases at this scope hands on."""
        now = [] if scope is None else [self.release(lanes)] * (scope + 1)
        return [*now, *(self._fenced(lanes, wider) for wider in range(len(now), GPU + 1))]

    def signal(self, lanes: int, scope: int | None, distance: int) -> Clock:
        """What an arrival at a barrier hands to a thread that is within `distance`."""
        clock = self.release(lanes)
        if scope is not None and scope >= distance:
            return clock
        clock = clock.weakened(SEEN if scope is None else RELEASED)
        if narrow := self._fenced(lanes, CTA):
            clock.join(narrow.weakened(RELEASED))
        if wide := self._fenced(lanes, distance):
            clock.join(wide)
        return clock

    def receive(self, lanes: int, message: Message, scope: int | None) -> None:
        """A read that acquires at this scope has seen `message`."""
        reach = 0 if scope is None else scope + 1
        for clock in message[:reach]:
            self.acquire(lanes, clock)
        if any(message[reach:]):
            left = (*_NOTHING[:reach], *message[reach:])
            for view in self._views_of(lanes):
                view.observed = (*map(joined, view.observed, left),)

    def fence(self, lanes: int, scope: int, acquires: bool, releases: bool) -> None:
        reach = scope + 1
        for view in self._views_of(lanes):
            if acquires:
                for clock in filter(None, view.observed[:reach]):
                    view.clock.join(clock)
                view.observed = (*_NOTHING[:reach], *view.observed[reach:])
            if releases:
                fence = _Fence(view.clock.copy(), self.moment)
                fence.clock.learn(self.timeline, self._met)
                view.fences = (*[fence] * reach, *view.fences[reach:])
        self.moment += 1

    def proxy_fence(self, lanes: int, row: int) -> None:
        for view in self._views_of(lanes):
            view.clock.fence(row)
            if row != TCGEN05_FENCED:
                self._add_own(view.clock, lanes, self.moment, self._met, row)
        self.moment += 1

    def see_flags(self, lanes: int, horizon: int) -> None:
        for view in self._views_of(lanes):
            view.clock.horizon = max(view.clock.horizon, horizon)

    def see_previous_launch(self, lanes: int) -> None:
        for view in self._views_of(lanes):
            view.clock.waited = True

    def _is_whole(self, lanes: int) -> bool:
        return not self.live & ~lanes

    def _add_own(
        self, clock: Clock, lanes: int, moment: int, met: int, row: int | None = None
    ) -> None:
        """These lanes up to `moment`, and the rest of the warp up to `met`."""
        if self._is_whole(lanes):
            clock.learn(self.timeline, moment, None, row)
            return
        clock.learn(self.timeline, met, None, row)
        for lane in lanes_of(lanes).ids:
            column = self._timelines.lane_column(self.timeline, lane)
            clock.learn(self.timeline, moment, column, row)

    def _fenced(self, lanes: int, scope: int) -> Clock | None:
        clocks = []
        for view in self._views:
            if view.lanes & lanes and (fence := view.fences[scope]):
                clocks.append(fence.clock.copy())
                self._add_own(clocks[-1], view.lanes & lanes, fence.moment, 0)
        return joined(*clocks)

    def _views_of(self, lanes: int) -> list[_View]:
        """Views that hold these lanes and no others."""
        if self._is_whole(lanes):
            return self._views
        for view in [*self._views]:
            if view.lanes & lanes and (rest := view.lanes & ~lanes):
                view.lanes &= lanes
                self._views.append(_View(rest, view.clock.copy(), view.fences, view.observed))
        return [view for view in self._views if view.lanes & lanes]


def _merge(view: _View, other: _View) -> None:
    """Fences are each thread's own, but lanes that have met share the later of theirs."""
    view.lanes |= other.lanes
    view.clock.join(other.clock)
    mine, theirs = view.clock.tcgen05, other.clock.tcgen05
    if theirs is not mine and theirs.sum() > mine.sum():
        view.clock.tcgen05 = theirs
    if view.fences is not other.fences:
        pairs = zip(view.fences, other.fences, strict=True)
        view.fences = (*(max(pair, key=lambda f: f.moment if f else 0) for pair in pairs),)
    if view.observed is not other.observed:
        view.observed = (*map(joined, view.observed, other.observed),)
