"""Whether two accesses to one cell are in order, and what is missing if they are not."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Mapping, Sequence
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
_LANES: Cause = ("race between lanes", "no bar.warp.sync (__syncwarp) stands between the two")
_VOLATILE: Cause = (
    "volatile race",
    "nothing orders the two. Volatile keeps an access, but makes no thread wait for another",
)
_NARROW: Cause = ("race", "their scopes are too narrow to make them atomic with each other")
_ACROSS: Cause = (
    "race",
    "nothing orders the two. Between CTAs that takes a release and an acquire of one flag, or a "
    "fence (__threadfence) on each side of it",
)


class Manner(NamedTuple):
    """How an instruction touches memory, if not as an ordinary load or store."""

    scope: int | None = None
    """Of an atomic, or of a volatile, relaxed, acquire or release access."""
    volatile_data: bool = False
    """A volatile store, or a volatile load whose value steers no branch, and so is no poll."""
    needs_proxy_fence: bool = True


_ORDINARY, _ATOMIC = Manner(), Manner(GPU)


def _raise(fault: KernelFault, site: Site) -> None:
    raise fault


class Ledger:
    """A launch's epochs, by which a stamp leads back to who made it."""

    def __init__(
        self,
        sites: Sequence[Site],
        strict: bool,
        manners: Mapping[Site, Manner] | None = None,
        report: Callable[[KernelFault, Site], None] = _raise,
    ) -> None:
        self.manners, self.strict, self.report = {**(manners or {})}, strict, report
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

    def __init__(
        self, sites: Sequence[Site], strict: bool, cluster: int = 0, ledger: Ledger | None = None
    ) -> None:
        self.strict, self.cluster = strict, cluster
        self.ledger = ledger or Ledger(sites, strict)
        self._columns = itertools.count()

    def new(
        self, name: str, *, generic: bool = False, ordered: bool = True, cta: int = 0
    ) -> Timeline:
        return Timeline(next(self._columns), name, generic, ordered, self.cluster, cta)

    def lane_column(self, timeline: Timeline, lane: int) -> int:
        if lane not in timeline.lane_columns:
            timeline.lane_columns[lane] = next(self._columns)
        return timeline.lane_columns[lane]


class Rules:
    """Those of one kind of memory."""

    def __init__(self, ledger: Ledger, memory: Memory) -> None:
        self.ledger, self.memory = ledger, memory
        self._rows = {
            case: _rows_needed(memory, ledger.strict, *case)
            for case in itertools.product((False, True), repeat=3)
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
    ) -> Cause | None:
        """What is wrong between one stamp and one lane of `access`, if anything."""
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
        if not (wrote or ledger.strict or lacks(SEEN) or lacks(PROXY_FENCED)):
            return None  # The reader's own proxy fence has waited for the read, as cuDNN assumes.
        row = next(row for row in (*range(rows[0]), *rows) if lacks(row))
        if first.scope is not None and second.scope is not None:
            if min(first.scope, second.scope) < _distance(earlier, later):
                return _NARROW
            # To the ISA this is no race, but the value that is read is anyone's guess.
            guessed = first.volatile_data and second.volatile_data and wrote != writes
            return _VOLATILE if guessed else None
        if row == SEEN and earlier is later and earlier.generic:
            return _LANES
        if row == SEEN and _knows_another_lane(access, earlier, moment):
            return "race between lanes", (
                "the lane that signalled did not wait for it: put a bar.warp.sync (__syncwarp) "
                "before a signal that one lane gives, and after a wait that one lane makes"
            )
        return _ACROSS if row == SEEN and earlier.cluster != later.cluster else _CAUSES[row]


def _knows_another_lane(access: Access, earlier: Timeline, moment: int) -> bool:
    clocks = (access.clock, *(clock for _, clock in access.others))
    columns = (earlier.index, *earlier.lane_columns.values())
    return any(c.count(earlier, SEEN, column) >= moment for c in clocks for column in columns)


def _distance(first: Timeline, second: Timeline) -> int:
    return CTA if first.cta == second.cta else CLUSTER if first.cluster == second.cluster else GPU


def _rows_needed(
    memory: Memory, strict: bool, was_generic: bool, wrote: bool, is_generic: bool
) -> tuple[int, ...]:
    """The rows of the later access's clock that must hold the earlier one."""
    crosses = was_generic and not is_generic
    if memory == "TMEM":
        return (SEEN, TCGEN05_FENCED) if strict else (SEEN,)
    if memory == "global" and wrote:
        return (VISIBLE, GLOBAL_FENCED) if crosses else (VISIBLE,)
    if not was_generic:
        return (SEEN,)  # Someone has seen it complete, and there is nothing left to publish.
    # Shared memory has no cache, so kernels get away with a CTA's scope across a cluster.
    order = VISIBLE if strict and wrote else RELEASED
    fenced = crosses and memory == "shared" and (wrote or strict)
    return (order, PROXY_FENCED) if fenced else (order,)
