"""CTAs and clusters: what each owns, and what must hold when it exits."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from common.emulator.barriers import MBarrier, Meeting
from common.emulator.faults import KernelFault, Party
from common.emulator.lanes import WARP
from common.emulator.memory import (
    OFFSET_MASK,
    RANK_SHIFT,
    SharedMemory,
    TensorMemory,
    check_aligned,
)
from common.emulator.races import Access, Timeline, Timelines
from common.emulator.warp import Warp

if TYPE_CHECKING:
    from common.emulator.config import Config
    from common.emulator.machine import Machine

Triple = tuple[int, int, int]


def unflatten(index: int, shape: Triple) -> Triple:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


class Cluster:
    config: Config
    position: Triple

    def __init__(
        self,
        machine: Machine,
        index: int,
        sms: list[int],
        config: Config | None = None,
        place: int = 0,
    ) -> None:
        self.machine, self.index, self.sms = machine, index, sms
        self.priority = machine.random.random()
        config = config or machine.config
        self.config, self.place = config, place
        """The launch, with this cluster's own size, and its place among the machine's."""
        self.number = index * machine.config.cluster[0] // config.cluster[0]
        """Among clusters of its own size. `index` counts in ordinary ones, so no two share it."""
        self.position = unflatten(self.number, config.clusters)
        self.timelines = None
        if config.races:
            self.timelines = Timelines(machine.ledger, index)
        self.ctas = [Cta(self, rank, sm) for rank, sm in enumerate(sms)]
        self.warps = [warp for cta in self.ctas for warp in cta.warps]
        self.meeting: Meeting | None = None

    def cta(self, rank: int) -> Cta:
        if not 0 <= rank < len(self.ctas):
            raise KernelFault("out of bounds", f"a cluster of {len(self.ctas)} has no rank {rank}")
        return self.ctas[rank]

    def ctas_in(self, mask: int) -> list[Cta]:
        return [self.cta(rank) for rank in range(mask.bit_length()) if mask >> rank & 1]


class Cta:
    cluster: Cluster
    rank: int
    sm: int
    position: Triple

    def __init__(self, cluster: Cluster, rank: int, sm: int) -> None:
        machine, config = cluster.machine, cluster.config
        self.cluster, self.rank, self.sm = cluster, rank, sm
        self.position = config.cta_position(cluster.number, rank)
        x, y, z = self.position
        self.index = x + config.grid[0] * (y + config.grid[1] * z)
        self.name = f"CTA {self.index}"
        self.shared = SharedMemory(
            self.name,
            machine.shared_span,
            cluster.timelines,
            machine.program.store_grain,
            machine.shared_names,
            machine.hint,
            machine.program.layout.gaps,
        )
        self.mbarriers: dict[int, MBarrier] = {}
        self.meetings: dict[int, Meeting] = {}
        self.allocations: dict[int, tuple[int, Party]] = {}
        """The width and the maker of each TMEM allocation, by its first column."""
        self.state: dict[Any, Any] = {}
        self.exit: Party | None = None
        self._visits: dict[Timeline, Access] = {}
        self._known_to: set[Timeline] = set()
        """The peers' warps that know that this CTA has started."""
        self._busy_until: dict[str, float] = {}
        threads = range(config.threads, 0, -WARP)
        self.warps = [Warp(self, index, left) for index, left in enumerate(threads)]

    @cached_property
    def tmem(self) -> TensorMemory:
        return TensorMemory(self.name, self.cluster.timelines)

    def owner_of(self, address: int, space: str) -> Cta:
        """The CTA that a shared address lies in. Only `shared::cluster` may name another."""
        rank = address >> RANK_SHIFT
        if space == "shared::cluster":
            return self.cluster.cta(rank)
        if rank not in (0, self.rank):
            raise KernelFault(
                "out of bounds", f"shared address {address:#x} is not in {self.name}'s own window"
            )
        return self

    def mbarrier(self, address: int) -> MBarrier:
        offset = address & OFFSET_MASK
        if offset not in self.mbarriers:
            check_aligned(offset, 8, "an mbarrier")
            self.shared.check(offset, offset + 8)
            where = self.shared.describe(offset)
            raise KernelFault("barrier misuse", f"no mbarrier has been initialised at {where}")
        return self.mbarriers[offset]

    def occupy(self, unit: str, start: float, cycles: float) -> tuple[float, float]:
        """Take a unit of the SM as soon as it is free. Returns the start and the end."""
        start = max(start, self._busy_until.get(unit, 0.0))
        self._busy_until[unit] = start + cycles
        return start, start + cycles

    def visit(self, access: Access | None) -> None:
        """Another CTA, or an asynchronous operation, reaches into this one."""
        if self.exit:
            detail = f"{self.name} is addressed after it has exited"
            fault = KernelFault("exited CTA", detail, self.exit)
            self.cluster.machine.report(fault, access.site if access else None)
        if access:
            self._visits[access.timeline] = access

    def check_started(self, access: Access) -> None:
        """A peer loads or stores here. A CTA's shared memory exists only once it runs."""
        if access.timeline in self._known_to:
            return
        self._known_to.add(access.timeline)
        own = [warp.order.timeline for warp in self.warps if warp.order]
        if not any(clock.has_heard(each, 1) for clock in access.clocks_of_warp() for each in own):
            detail = (
                f"{access.timeline.name} reaches into {self.name}'s shared memory, and nothing "
                "shows that this CTA has started. Put a cluster barrier before it"
            )
            self.cluster.machine.report(KernelFault("race", detail), access.site)

    def lanes_exited(self, warp: Warp) -> None:
        machine = self.cluster.machine
        machine.activity += 1
        machine.watchdog.note_exit()
        for meeting in (*self.meetings.values(), self.cluster.meeting):
            if meeting and not meeting.ended:
                meeting.settle(warp.time)
        for on_exit in warp.on_exit:
            on_exit()
        if not any(warp.live for warp in self.warps):
            self._check_exit()
            self.exit = Party(f"{self.name} exited", machine.program.sites[warp.strand.pc])
            if all(cta.exit for cta in self.cluster.ctas):
                machine.retire(self.cluster)

    def _check_exit(self) -> None:
        for column, (width, maker) in self.allocations.items():
            detail = f"{self.name} exits with columns {column} to {column + width - 1} allocated"
            self.cluster.machine.report(KernelFault("TMEM not freed", detail, maker))
        # The visits came in time on this run. Was that luck?
        clocks = [warp.clock for warp in self.warps] if self._visits else []
        for timeline, access in self._visits.items():
            if not any(clock.has_heard(timeline, access.moment) for clock in clocks):
                detail = f"nothing stops {self.name} from exiting before {timeline.name} reaches it"
                if access.site.opcode.endswith("bulk_group"):
                    detail = (
                        f"nothing stops {self.name} from exiting while a TMA store still reads its "
                        "shared memory. End with a cp.async.bulk.wait_group.read 0"
                    )
                fault = KernelFault("exited CTA", detail, Party(timeline.name, access.site))
                self.cluster.machine.report(fault)
