"""The emulated GPU: it places clusters on SMs, and runs their events in order of modelled time."""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections.abc import Callable, Hashable

import numpy as np

from common.emulator import deadlock
from common.emulator.config import Config
from common.emulator.counters import Counters, Span
from common.emulator.cta import Cluster, Cta
from common.emulator.faults import KernelFault, Party, Site
from common.emulator.inquiry import Inquiry
from common.emulator.memory import GlobalMemory, Region
from common.emulator.placement import gets_preferred
from common.emulator.program import Program
from common.emulator.races.flags import Flags
from common.emulator.races.launches import GlobalShadows
from common.emulator.races.rules import Ledger
from common.emulator.warp import Park, Strand, Waiters, Warp
from common.emulator.watchdog import Watchdog
from common.runtime.targets import RESERVED_SHARED

_TIME_OUTS = 64
"""How often every wait may time out, with nothing else happening, before that is a deadlock."""
PROGRESS_EVERY = 50_000


class Machine:
    config: Config

    def __init__(
        self,
        program: Program,
        config: Config,
        memory: GlobalMemory,
        parameters: Region,
        symbols: dict[str, int],
        progress: Callable[[Counters], object],
    ) -> None:
        self.program, self.config = program, config
        self.memory, self.parameters, self.symbols = memory, parameters, symbols
        self.shared_span = program.layout.shared_span(config.dynamic_shared_bytes)
        shared_bytes = program.layout.shared_bytes(config.dynamic_shared_bytes)
        config.check(program.entry, shared_bytes)
        self.ctas_an_sm = program.target.ctas_an_sm(shared_bytes, config.threads)
        dynamic = RESERVED_SHARED + self.shared_span - config.dynamic_shared_bytes
        self.shared_names = {
            name: range(dynamic + span.start, dynamic + span.stop)
            for name, span in config.names.shared.items()
        }
        """By their offsets in a CTA's shared memory, where static variables come first."""
        self.random = random.Random(config.seed)
        self.counters = Counters()
        self.executed = [0] * len(program.code)
        self.now = 0.0
        self.activity = 0
        """Rises with everything that could end someone's wait."""
        self.resident: list[Cluster] = []
        self._events: list[tuple[float, float, float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        # Clusters meet only in global memory, so each may run on for a turn. Long turns keep its
        # state in the CPU's cache, and short ones try more orders.
        self._turn_cycles = 500 if config.races else 50_000
        self._unstarted = range(math.prod(config.clusters))
        self._swapped: dict[int, int] = {}
        """Places in `_unstarted` whose cluster was cancelled, and the one that waits there now."""
        flow, skips = program.flow, program.may_skip_fence
        self.ledger = Ledger(
            program.sites, program.manners, flow.uses, flow.is_used, skips, self.report
        )
        self.flags = Flags()
        self.shadows = GlobalShadows(
            self.ledger,
            program.global_store_grain,
            config.stream,
            config.dependent,
            program.waits_for_launch,
            self.hint,
        )
        self.watchdog = Watchdog(self)
        self.inquiry: Inquiry | None = None
        self.warp: Warp | None = None
        """The one that runs, or ran last."""
        self._listed: set[Hashable] = set()
        self._sms: list[list[int]] = []
        self._running: dict[int, int] = {}
        """The SMs of each place that a cluster can have, and how many clusters are there now."""
        self._spent = 0
        self._progress = progress

    def run(self) -> Counters:
        try:
            return self._run()
        except Exception as error:
            if self.inquiry:
                self.inquiry.consider(error)
            if not isinstance(fault := self.inquiry.fault if self.inquiry else error, KernelFault):
                raise
            fault.hints += self.counters.hints
            raise fault from None

    def report(self, fault: KernelFault, site: Site | None = None) -> None:
        """Raise a fault from which the run could go on, unless it is waived or tolerated."""
        if fault.kind in self.config.waive:
            listed = self.counters.waived
        elif fault.tolerated and not self.config.strict:
            listed = self.counters.tolerated
        elif fault.provisional and fault.kind == "race between lanes" and self.warp and site:
            fault.parties.insert(0, Party(self.warp.name, site))
            return self._hold(fault, self.warp.cta.cluster)
        else:
            raise fault
        if site:
            fault.parties.insert(0, Party("here", site))
        if (key := (fault.kind, *(each.place for each in fault.sites))) not in self._listed:
            self._listed.add(key)
            listed.append(fault)
        return None

    def stop(self, strand: Strand, fault: KernelFault) -> None:
        """The strand has met a fault. That ends the run, unless there is more to find out."""
        if not (fault.provisional or self.inquiry):
            raise fault
        self._hold(fault, strand.warp.cta.cluster)
        strand.parked = Park(Waiters(), lambda: "has met a fault")

    def _hold(self, fault: KernelFault, cluster: Cluster) -> None:
        if self.inquiry:
            self.inquiry.consider(fault)
        else:
            self.inquiry = Inquiry(fault)
            self._events = sorted(event for event in self._events if event[1] == cluster.priority)

    def hint(self, text: str) -> None:
        if text not in self.counters.hints:
            self.counters.hints.append(text)

    def _run(self) -> Counters:
        self._sms = self._places()
        for place in range(len(self._sms)):
            if self._unstarted:
                self._start_cluster(place)
        idle_rounds, latest = 0, 0.0
        with np.errstate(all="ignore"):
            while self.resident:
                before = self.activity
                while self._events:
                    _, _, self.now, _, action = heapq.heappop(self._events)
                    action()
                    latest = max(latest, self.now)
                if self.inquiry:
                    raise self.inquiry.fault
                idle_rounds = idle_rounds + 1 if self.activity == before else 0
                if self.resident and (idle_rounds > _TIME_OUTS or not self._time_out_waits()):
                    raise deadlock.report(self.resident)
        for is_used, fault in self.ledger.if_used:
            if is_used():
                self.report(fault)
        self.shadows.finish()
        counts, sites = self.counters.by_site["instructions"], self.program.sites
        for pc, count in enumerate(self.executed):
            for site in sites[pc : pc + self.program.code[pc].length]:
                counts[site] = counts.get(site, 0) + count
        self.counters.cycles = max([latest, *(span.end for span in self.counters.trace)])
        return self.counters

    def at(self, cluster: Cluster, time: float, action: Callable[[], None]) -> None:
        time = max(time, self.now)
        event = (time // self._turn_cycles, cluster.priority, time, next(self._order), action)
        heapq.heappush(self._events, event)

    def latency(self, typical: float, of_load: bool = False) -> float:
        """Widely scattered, so that copies overtake each other, unless the clock is steady."""
        if self.config.load_cycles:
            return self.config.load_cycles if of_load else typical
        return typical * self.random.uniform(0.5, 2.0)

    def record(self, cta: Cta, unit: str, start: float, end: float, site: Site) -> None:
        if self.config.trace:
            self.counters.trace.append(Span(cta.index, unit, start, end, site))

    def spend(self, instructions: int) -> None:
        if self.inquiry:
            self.inquiry.left -= instructions
            if self.inquiry.left <= 0:
                raise self.inquiry.fault
            return
        before, self._spent = self._spent, self._spent + instructions
        self.watchdog.check(self._spent)
        if before // PROGRESS_EVERY != self._spent // PROGRESS_EVERY:
            self._progress(self.counters)

    def take_unstarted(self, anywhere: bool = False) -> int | None:
        """The next cluster of the grid, or any that is left. It is now the caller's to run."""
        if not self._unstarted:
            return None
        place = self.random.choice(self._unstarted) if anywhere else self._unstarted[0]
        taken = self._swapped.get(place, place)
        front, self._unstarted = self._unstarted[0], self._unstarted[1:]
        waiting = self._swapped.pop(front, front)
        if place != front:
            self._swapped[place] = waiting
        return taken

    def retire(self, cluster: Cluster) -> None:
        if self.inquiry:
            return
        self.resident.remove(cluster)
        self._running[cluster.place] -= 1
        if not self._running[cluster.place]:
            self._start_cluster(cluster.place)

    def _places(self) -> list[list[int]]:
        """The SMs of each cluster that can be resident at once, in a seeded order."""
        config, size = self.config, math.prod(self.config.largest_cluster)
        groups = [list(range(sm, sm + size)) for sm in range(0, config.sm_count - size + 1, size)]
        self.random.shuffle(groups)
        return groups * (1 if self.program.takes_whole_sm else self.ctas_an_sm)

    def _start_cluster(self, place: int) -> None:
        """Fill a place: with one cluster, or with the several that a preferred one falls into."""
        config, sms = self.config, self._sms[place]
        parts = len(sms) // math.prod(config.cluster)
        indices = [i for _ in range(parts) if (i := self.take_unstarted()) is not None]
        if len(indices) > 1 and gets_preferred(config.placement, config.seed, indices[0] // parts):
            config, indices = config.as_preferred, indices[:1]
        size, self._running[place] = math.prod(config.cluster), len(indices)
        for part, index in enumerate(indices):
            cluster = Cluster(self, index, sms[part * size : (part + 1) * size], config, place)
            self.resident.append(cluster)
            for warp in cluster.warps:
                warp.schedule()

    def _time_out_waits(self) -> bool:
        """Let every try_wait return false: it may be only a peek, with other work behind it."""
        strands = [s for cluster in self.resident for warp in cluster.warps for s in warp.strands]
        waiting = [strand for strand in strands if strand.parked and strand.parked.may_time_out]
        for strand in waiting:
            assert strand.parked
            strand.parked.waiters.remove(strand)
            strand.timed_out = True
            strand.warp.wake(strand, strand.warp.time)
        return bool(waiting)
