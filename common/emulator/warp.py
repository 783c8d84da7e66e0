"""A warp: its registers, and the strands into which its lanes part and from which they rejoin.

Each register is an array of 32 values that is replaced, never edited, so reading one is free.
The strand furthest behind in the program always runs first, which brings lanes back together
after a branch. Correctness does not rest on that: a `.sync` instruction waits for its lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from common.emulator.faults import KernelFault, Party, PtxError, Site
from common.emulator.lanes import EVERY_LANE, WARP, Lanes, lanes_of, true_lanes
from common.emulator.numerics import Array
from common.emulator.races import Access, Clock, Timeline
from common.emulator.races.clocks import CLUSTER
from common.emulator.races.threads import Order

if TYPE_CHECKING:
    from common.emulator.cta import Cta
    from common.emulator.machine import Machine
    from common.emulator.queues import Queue

_SLICE, _SLICE_CYCLES = 64, 400
"""The instructions, or the time, for which a warp runs before the others get a turn."""
_WAKE_CYCLES = 20


class Jump(NamedTuple):
    target: int


class Fork(NamedTuple):
    """A jump that takes lanes, given as bits, to different instructions."""

    targets: dict[int, int]


class Park(NamedTuple):
    """Stop the strand until `waiters` wakes it. It then runs this instruction again."""

    waiters: Waiters
    reason: Callable[[], str]
    may_time_out: bool = False
    done: bool = False
    """Go on from the next instruction instead."""


EXIT = "exit"
YIELD = "go on, but after the warp's other strands"
REJOIN = "go on, together with the strands that this one has woken"
Outcome = Jump | Fork | Park | str | None
Run = Callable[["Warp", Lanes], Outcome]


@dataclass(frozen=True)
class Exchange:
    """A shuffle or a vote. Its lanes may be at different instructions, if those have one opcode."""

    opcode: str
    members: Callable[[Warp, int], int]
    offer: Callable[[Warp], Array]
    take: Callable[[Warp, Lanes, Lanes, Array], None]
    """Writes some lanes' results, given all the lanes that take part and what they offer."""

    def __call__(self, warp: Warp, lanes: Lanes) -> None:
        """Run once for each group of lanes that names the same member mask."""
        left = lanes.bits
        while left:
            lane = lanes_of(left).first
            mask = self.members(warp, lane)
            check_in_mask(lane, mask)
            group = lanes_of(left & mask)
            self.take(warp, group, group, self.offer(warp))
            left &= ~mask
        if warp.order:
            warp.order.go_in_step()


def check_in_mask(lane: int, mask: int) -> None:
    if not mask >> lane & 1:
        raise KernelFault("illegal instruction", f"lane {lane} is not in its mask {mask:#x}")


class Instruction(NamedTuple):
    run: Run
    guard: Callable[[Warp], Array] | None
    members: Callable[[Warp, int], int] | None
    """For a `.sync` instruction, the lanes that must reach it together, given one of them."""
    reads: frozenset[int]
    length: int = 1
    """How many of the program's instructions it stands for."""


@dataclass(eq=False)
class Strand:
    """Lanes that are at the same instruction."""

    warp: Warp
    lanes: Lanes
    pc: int
    parked: Park | None = None
    parked_at: float = 0.0
    gathering: bool = False
    timed_out: bool = False
    yields: int = 0
    memo: Any = None
    """What a parked instruction has already done, for when it runs again."""


class Waiters(list[Strand]):
    def wake(self, time: float) -> None:
        for strand in self:
            strand.warp.wake(strand, time)
        self.clear()


class Warp:
    machine: Machine

    def __init__(self, cta: Cta, index: int, threads: int) -> None:
        self.cta, self.index = cta, index
        machine = self.machine = cta.cluster.machine
        self.name = f"{cta.name} warp {index}"
        self.live = (1 << min(threads, WARP)) - 1
        self.strands = [Strand(self, lanes_of(self.live), 0)]
        self.strand = self.strands[0]
        self.time = machine.now + machine.random.uniform(0, 200)
        self._cycles_each = machine.random.uniform(1, 3)
        if machine.config.load_cycles:
            self.time, self._cycles_each = machine.now, 1
        self._scheduled = False

        self.queues: dict[str, Queue] = {}
        self.state: dict[Any, Any] = {}
        """What an instruction family keeps for each warp, under a key of its own."""
        self.on_exit: list[Callable[[], object]] = []
        """Called whenever some lanes exit."""
        self.late_registers: set[int] = set()
        """Registers that a load in flight will fill. Reading one first calls `finish_loads`."""
        self.late_loads: list[Callable[[], None]] = []
        self.wgmmas = 0
        self.wgmma_timeline: Timeline | None = None
        """How many it has issued, and the timeline on which its warpgroup's are numbered."""
        self.unwaited: dict[int, tuple[int, Site, Array]] = {}
        """The number, site and result of each that it has not waited for, by the result's id."""

        timelines = cta.cluster.timelines
        self.order = Order(timelines, self.name, cta.index, self.live) if timelines else None
        self.regs: list[Array] = machine.program.registers.initial(self)

    # Ordering, which is kept only with race checks on. Lanes are given as bits.

    @property
    def clock(self) -> Clock:
        return self.order.clock(EVERY_LANE) if self.order else Clock()

    @cached_property
    def at_exit(self) -> Clock | None:
        """What its exit shows: that it has come so far, and not that its stores are visible."""
        return self.order.signal(EVERY_LANE, None, CLUSTER) if self.order else None

    def access(self, site: Site, lanes: int = EVERY_LANE, atomic: bool = False) -> Access | None:
        return self.order.access(lanes, site, atomic) if self.order else None

    def release(self, lanes: int = EVERY_LANE) -> Clock | None:
        """What these lanes have done and seen so far, for another thread to acquire."""
        return self.order.release(lanes) if self.order else None

    def acquire(self, clock: Clock | None, lanes: int = EVERY_LANE) -> None:
        if self.order:
            self.order.acquire(lanes, clock)

    def learn(self, timeline: Timeline | None, moment: int, lanes: int = EVERY_LANE) -> None:
        if self.order and timeline:
            self.order.learn(lanes, timeline, moment)

    def meet(self, lanes: int = EVERY_LANE) -> None:
        if self.order:
            self.order.meet(lanes)

    def fence(self, row: int, lanes: int = EVERY_LANE) -> None:
        if self.order:
            self.order.proxy_fence(lanes, row)

    def finish_loads(self) -> None:
        for finish in self.late_loads:
            finish()
        self.late_loads.clear()
        self.late_registers.clear()

    # Scheduling.

    def schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self.machine.at(self.cta.cluster, self.time, self._run_slice)

    def wake(self, strand: Strand, time: float) -> None:
        assert strand.parked
        self.time = max(self.time, time + _WAKE_CYCLES * self._cycles_each)
        site = self.machine.program.sites[strand.pc]
        waited = max(0, round(time - strand.parked_at))
        self.machine.counters.add(site, barrier_waits=1, barrier_wait_cycles=waited)
        if observer := self.machine.config.observer:
            observer.woken(strand, time)
        strand.pc += strand.parked.done
        strand.parked = None
        self.schedule()

    def _run_slice(self) -> None:
        sites, start, done = self.machine.program.sites, self.time, 0
        strand, self.machine.warp = self._next_strand(), self
        site = sites[strand.pc] if strand else None
        while strand and done < _SLICE and self.time - start < _SLICE_CYCLES:
            try:
                done += self._run_strand(strand, _SLICE - done)
            except KernelFault as fault:
                fault.parties.insert(0, Party(self.name, sites[strand.pc]))
                self.machine.stop(strand, fault)
            except PtxError as error:
                raise error.at(sites[strand.pc]) from None
            strand = self._next_strand()
        if site:
            self.machine.record(self.cta, f"warp {self.index}", start, self.time, site)
        self.machine.spend(done)
        self._scheduled = False
        if strand:
            self.schedule()

    def _next_strand(self) -> Strand | None:
        """The ready strand that is furthest behind, joined by the others at its instruction."""
        ready = [strand for strand in self.strands if not strand.parked and not strand.gathering]
        if not ready:
            return None
        chosen = min(ready, key=lambda strand: (strand.yields, strand.pc))
        for other in [*self.strands]:
            together = other.pc == chosen.pc and other.memo is chosen.memo
            if together and other is not chosen and not other.parked:
                chosen.lanes = lanes_of(chosen.lanes.bits | other.lanes.bits)
                self.strands.remove(other)
        if len(self.strands) == 1:
            chosen.yields = 0
        return chosen

    def _run_strand(self, strand: Strand, allowance: int) -> int:
        """Run until the strand stops, parts, or catches up with another. Returns the work done."""
        code, executed = self.machine.program.code, self.machine.executed
        ahead = [s.pc for s in self.strands if s.pc > strand.pc and not s.parked]
        horizon = min(ahead, default=math.inf)
        self.strand, lanes = strand, strand.lanes
        late, cycles = self.late_registers, self._cycles_each

        done = 0
        while done < allowance:
            pc = strand.pc
            run, guard, members, reads, length = code[pc]
            done += length
            if late and not late.isdisjoint(reads):
                self.finish_loads()
            active: Lanes | None = lanes
            if guard:
                chosen = lanes.bits & true_lanes(guard(self))
                active = lanes if chosen == lanes.bits else lanes_of(chosen) if chosen else None
            if members and active and members(self, active.first) & self.live & ~lanes.bits:
                strand.gathering = True
                if isinstance(run, Exchange):
                    self._exchange_across_branches(run.opcode, members(self, active.first))
                return done
            executed[pc] += 1
            self.time += cycles * length

            if not active or (outcome := run(self, active)) is None:
                strand.pc = pc + length
            elif active is lanes and type(outcome) is Jump:
                strand.pc = outcome.target
            else:
                self._divert(strand, active.bits, outcome)
                return done
            if strand.pc >= horizon:
                return done
        return done

    def _exchange_across_branches(self, opcode: str, mask: int) -> None:
        """If all the lanes of `mask` wait at such instructions, they have met."""
        code = self.machine.program.code
        parties = {
            strand: run
            for strand in self.strands
            if strand.gathering and not code[strand.pc].guard and not strand.lanes.bits & ~mask
            if isinstance(run := code[strand.pc].run, Exchange) and run.opcode == opcode
            if run.members(self, strand.lanes.first) == mask
        }
        if mask & self.live & ~sum(strand.lanes.bits for strand in parties):
            return
        offers = [run.offer(self) for run in parties.values()]
        offered = np.select([strand.lanes.mask for strand in parties], offers, offers[0])
        for strand, run in parties.items():
            run.take(self, strand.lanes, lanes_of(mask & self.live), offered)
            self.machine.executed[strand.pc] += 1
            strand.pc, strand.gathering = strand.pc + 1, False

    def _divert(self, strand: Strand, active: int, outcome: Outcome) -> None:
        if skipped := strand.lanes.bits & ~active:
            self.strands.append(
                Strand(self, lanes_of(skipped), strand.pc + 1, yields=strand.yields)
            )
            strand.lanes = lanes_of(active)
        if isinstance(outcome, Jump):
            strand.pc = outcome.target
        elif isinstance(outcome, Fork):
            self.strands.remove(strand)
            for pc, bits in outcome.targets.items():
                self.strands.append(Strand(self, lanes_of(bits), pc, yields=strand.yields))
        elif isinstance(outcome, Park):
            strand.parked, strand.parked_at = outcome, self.time
            outcome.waiters.append(strand)
        elif outcome != EXIT:
            strand.pc += 1
            strand.yields += outcome == YIELD  # It may spin on a lock that another lane holds.
        else:
            self.strands.remove(strand)
            self.live &= ~active
            if self.order:
                self.order.live = self.live
            for other in self.strands:  # Those that waited for these lanes need them no more.
                other.gathering = False
            if not self.live:
                self.regs.clear()  # Now, and not when the garbage collector finds the cluster.
            self.cta.lanes_exited(self)
