"""Whether two accesses to one cell are in order, and what is missing if they are not."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Literal, NamedTuple, get_args

from common.emulator.faults import KernelFault, Kind, Site
from common.emulator.races.clocks import (
    CLUSTER,
    CTA,
    GLOBAL_FENCED,
    GPU,
    PROXY_FENCED,
    RELEASED,
    SEEN,
    TCGEN05_FENCED,
    VISIBLE,
    Access,
    Timeline,
)

Memory = Literal["shared", "global", "TMEM"]
Cause = tuple[Kind, str]

# A stamp is one int64. From the top: the epoch, which is a moment of a timeline; the instruction;
# and five bits each for the CTA, the warp and the lane. Of the first two, those only tell apart.
LANE_BITS, WARP_BITS, CTA_BITS = 31, 31 << 5, 31 << 10
_SITE_SHIFT, EPOCH_SHIFT = 15, 35

_CAUSES: dict[int, Cause] = {
    SEEN: ("race", "nothing orders the two"),
    RELEASED: ("race", "only a relaxed barrier stands between the two, which orders no memory"),
    VISIBLE: ("race", "the release and the acquire between the two have too narrow a scope"),
    PROXY_FENCED: ("missing proxy fence", "no fence.proxy.async stands between the two"),
    GLOBAL_FENCED: ("missing proxy fence", "no fence.proxy.async.global stands between the two"),
    TCGEN05_FENCED: ("missing tcgen05 fence", "no fence::after_thread_sync follows the wait"),
}
LANES: Cause = ("race between lanes", "no bar.warp.sync (__syncwarp) stands between the two")
_WARPS: Cause = (
    "race",
    "nothing orders the two. Between warps that takes a barrier: put a __syncthreads (bar.sync), "
    "or an mbarrier's arrival and wait, between them",
)
_ONE_LANE: Cause = (
    "race between lanes",
    "the lane that signalled did not wait for it: put a bar.warp.sync (__syncwarp) before a signal "
    "that one lane gives, and after a wait that one lane makes",
)
_VOLATILE: Cause = (
    "volatile race",
    "nothing orders the two. Volatile keeps an access, but makes no thread wait for another: that "
    "takes a __syncthreads, or within a warp a __syncwarp",
)
_GUESS: Cause = (
    "race",
    "the load is an ordinary one. The compare-and-swap checks its value, but the ISA still asks "
    "for a volatile or relaxed load",
)
_NARROW: Cause = ("race", "their scopes are too narrow to make them atomic with each other")
_ACROSS: Cause = (
    "race",
    "nothing orders the two. Between CTAs that takes a release and an acquire of one flag, or a "
    "fence (__threadfence) on each side of it",
)

_RELIED_ON: dict[Memory, dict[int, int]] = {
    "shared": {VISIBLE: RELEASED},  # It has no cache, so a CTA's scope serves across a cluster.
    "global": {},
    "TMEM": {TCGEN05_FENCED: SEEN},  # NVIDIA's own kernels leave out tcgen05's fences.
}
"""The weaker row with which shipped kernels make do, for each that the ISA asks for."""


class Manner(NamedTuple):
    """How an instruction touches memory, if not as an ordinary load or store."""

    scope: int | None = None
    """Of an atomic, or of a volatile, relaxed, acquire or release access."""
    volatile_data: bool = False
    """A volatile store, or a volatile load that is no poll."""
    needs_proxy_fence: bool = True
    is_guess: bool = False
    """An ordinary load whose value a compare-and-swap checks."""


_ORDINARY, _ATOMIC = Manner(), Manner(GPU)


class Uses(NamedTuple):
    """Of a load whose value goes to predicated stores and nowhere else."""

    stores: frozenset[Site]
    shuffled: bool
    """The value may pass to other lanes on its way."""

    def by(self, reader: Timeline, lane: int) -> bool:
        lanes = -1 if self.shuffled else 1 << lane
        return any(reader.stores.get(site, 0) & lanes for site in self.stores)


class Ledger:
    """A launch's epochs, by which a stamp leads back to who made it."""

    def __init__(
        self,
        sites: Sequence[Site],
        manners: Mapping[Site, Manner],
        uses: Callable[[Site], Uses | None],
        is_used: Callable[[Site], bool],
        may_skip_fence: Callable[[Site], bool],
        report: Callable[[KernelFault, Site | None], None],
    ) -> None:
        self.manners, self.report = {**manners}, report
        self.uses, self.may_skip_fence = cache(uses), cache(may_skip_fence)
        self.is_used = cache(is_used)
        self.reported: set[Hashable] = set()
        """The races that the run has gone on from, which need no second report."""
        self.if_used: list[tuple[Callable[[], bool], KernelFault]] = []
        """Races of loads whose values have gone nowhere so far, each with a test of that."""
        self._sites = sites
        self.timelines = [Timeline(0, "nobody", False, False)]
        self.moments = array("i", [0])
        self.rules = {memory: Rules(self, memory) for memory in get_args(Memory)}

    def stamp(self, access: Access) -> int:
        """Without the lane."""
        timeline = access.timeline
        if timeline.stamped[0] != access.moment:
            who = timeline.cta % 31 << 10 | timeline.index % 32 << 5
            timeline.stamped = access.moment, len(self.moments) << EPOCH_SHIFT | who
            self.timelines.append(timeline)
            self.moments.append(access.moment)
        if access.atomic:
            self.manners.setdefault(access.site, _ATOMIC)
        return timeline.stamped[1] | access.site.index << _SITE_SHIFT

    def site(self, stamp: int) -> Site:
        return self._sites[stamp % (1 << EPOCH_SHIFT) >> _SITE_SHIFT]


class Timelines:
    """One cluster's. It hands out the columns of that cluster's clocks."""

    def __init__(self, ledger: Ledger, cluster: int) -> None:
        self.ledger, self.cluster = ledger, cluster
        self._columns = itertools.count()

    def new(
        self, name: str, *, generic: bool = False, ordered: bool = True, cta: int = 0
    ) -> Timeline:
        return Timeline(next(self._columns), name, generic, ordered, self.cluster, cta)

    def column(self) -> int:
        return next(self._columns)

    def lane_column(self, timeline: Timeline, lane: int) -> int:
        """Of a warp. While that is converged, a GPU lets any of its lanes stand in for the rest."""
        if lane not in timeline.lane_columns:
            timeline.lane_columns[lane] = self.column()
            timeline.stand_ins.append(timeline.lane_columns[lane])
        return timeline.lane_columns[lane]


class Rules:
    """Those of one kind of memory."""

    def __init__(self, ledger: Ledger, memory: Memory) -> None:
        self.ledger, self.memory = ledger, memory
        self._rows = {
            case: _rows_needed(memory, *case) for case in itertools.product((False, True), repeat=3)
        }

    def covers(self, epoch: int, wrote: bool, access: Access) -> bool:
        """Whether all that was done in the epoch is in order before every lane of `access`."""
        earlier, moment = self.ledger.timelines[epoch], self.ledger.moments[epoch]
        if earlier is access.timeline and (earlier.ordered or moment <= access.met):
            return True
        for row in self._rows[earlier.generic, wrote, access.timeline.generic]:
            if access.clock.count(earlier, row) < moment:
                return False
            for _, clock in access.others:
                if clock.count(earlier, row) < moment:
                    return False
        return True

    def fault(
        self, stamp: int, wrote: bool, access: Access, lane: int, writes: bool
    ) -> tuple[Cause, bool] | None:
        """What is wrong between one stamp and one lane of `access`, and whether it is tolerated."""
        ledger, epoch = self.ledger, stamp >> EPOCH_SHIFT
        earlier, moment, later = ledger.timelines[epoch], ledger.moments[epoch], access.timeline
        if earlier is later and earlier.generic and stamp & LANE_BITS == lane:
            return None
        clock = next((clock for bits, clock in access.others if bits >> lane & 1), access.clock)
        column = earlier.lane_columns.get(stamp & LANE_BITS)

        def lacks(row: int) -> bool:
            return max(clock.count(earlier, row), clock.count(earlier, row, column)) < moment

        first = ledger.manners.get(ledger.site(stamp), _ORDINARY)
        second = ledger.manners.get(access.site, _ATOMIC if access.atomic else _ORDINARY)
        rows = self._rows[earlier.generic and first.needs_proxy_fence, wrote, later.generic]
        if not any(map(lacks, rows)):
            return None
        if first.scope is not None and second.scope is not None:
            if min(first.scope, second.scope) < _distance(earlier, later):
                return _NARROW, False
            # To the ISA this is no race, but the value that is read is anyone's guess.
            if not (first.volatile_data and second.volatile_data and wrote != writes):
                return None
        read, write = (second, first) if wrote else (first, second)
        if read.is_guess and write.scope is not None:
            return _GUESS, True

        def in_practice(row: int) -> bool:
            """As if the lanes of each warp went in step."""
            if earlier is later and row <= VISIBLE and moment <= earlier.in_step:
                return True
            return any(each.has_heard(earlier, moment, row) for each in access.clocks_of_warp())

        relied_on = (_RELIED_ON[self.memory].get(row, row) for row in rows)
        tolerated = all(map(in_practice, relied_on))
        if not (tolerated or wrote):
            # A reader's proxy fence waits for its read, and cuDNN then arrives with no release.
            tolerated = (in_practice(SEEN) and in_practice(PROXY_FENCED)) or (
                PROXY_FENCED in rows
                and in_practice(RELEASED)
                and ledger.may_skip_fence(ledger.site(stamp))
            )
        weaker = (SEEN,) if self.memory == "TMEM" else range(rows[0])
        if first.volatile_data and second.volatile_data:
            cause = _VOLATILE
        elif (row := next(row for row in (*weaker, *rows) if lacks(row))) != SEEN:
            cause = _CAUSES[row]
        else:
            cause = _unordered(earlier, later, in_practice(SEEN))
        return cause, tolerated


def _unordered(earlier: Timeline, later: Timeline, by_one_lane: bool) -> Cause:
    if earlier.needs:
        return "race", f"nothing orders the two. That takes {earlier.needs}"
    if later.needs and later.generic:
        return "race", (
            "nothing orders the two. If the copy should come second, that takes a barrier before "
            f"it. If it should come first, that takes {later.needs}"
        )
    if earlier is later and earlier.generic:
        return LANES
    if by_one_lane:
        return _ONE_LANE
    if earlier.cluster != later.cluster:
        return _ACROSS
    threads = earlier.generic and later.generic and earlier.cta == later.cta
    return _WARPS if threads else _CAUSES[SEEN]


def _distance(first: Timeline, second: Timeline) -> int:
    return CTA if first.cta == second.cta else CLUSTER if first.cluster == second.cluster else GPU


def _rows_needed(
    memory: Memory, was_generic: bool, wrote: bool, is_generic: bool
) -> tuple[int, ...]:
    """The rows of the later access's clock that must hold the earlier one."""
    crosses = was_generic and not is_generic
    if memory == "TMEM":
        return (TCGEN05_FENCED,)
    if memory == "global" and wrote:
        return (VISIBLE, GLOBAL_FENCED) if crosses else (VISIBLE,)
    if not was_generic:
        return (SEEN,)  # Someone has seen it complete, and there is nothing left to publish.
    order = VISIBLE if wrote else RELEASED
    return (order, PROXY_FENCED) if crosses and memory == "shared" else (order,)
