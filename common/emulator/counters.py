"""What a run counted, in total and by line of source, and when each part of the GPU was busy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from common.emulator.faults import KernelFault, Site
from common.emulator.lanes import Lanes
from common.emulator.numerics import Array

MEANINGS = {
    "instructions": "PTX instructions, counted once for each warp",
    "mma_instructions": "MMAs, counted once for the warp, warpgroup or pair of CTAs that runs them",
    "mma_k": "the K of those MMAs, summed",
    "mma_macs": "their multiply-adds",
    "tensor_core_cycles": "their cycles on the tensor cores that run them",
    "tmem_copies": "tcgen05.cp instructions",
    "tma_loads": "TMA loads; a multicast counts once",
    "tma_load_bytes": "the bytes in their boxes",
    "tma_stores": "TMA stores",
    "tma_store_bytes": "the bytes in their boxes",
    "global_load_instructions": "loads and cp.asyncs from global memory, once for each warp",
    "global_load_sectors": "the 32-byte sectors that each of them touches, summed",
    "global_store_instructions": "stores to global memory, counted once for each warp",
    "global_store_sectors": "the 32-byte sectors that each of them touches, summed",
    "shared_wavefronts": "passes through shared memory's 32 banks by threads' loads and stores",
    "excess_shared_wavefronts": "those that bank conflicts add",
    "barrier_waits": "waits that found their barrier closed",
    "barrier_wait_cycles": "the modelled cycles that they took",
}


class Span(NamedTuple):
    """A stretch of modelled cycles in which a unit (a warp, TMA or the tensor cores) was busy."""

    cta: int
    unit: str
    start: float
    end: float
    site: Site


class Counters(Mapping[str, int]):
    """A mapping from each name in MEANINGS to its total."""

    def __init__(self) -> None:
        self.by_site: dict[str, Counter[Site]] = {name: Counter() for name in MEANINGS}
        self.trace: list[Span] = []
        self.hints: list[str] = []
        """What the kernel did that is legal, and yet most often a mistake."""
        self.waived: list[KernelFault] = []
        """The first fault of each waived kind between the same lines."""
        self.tolerated: list[KernelFault] = []
        """Likewise, those that only strict mode raises."""
        self.cycles = 0.0
        """When the run ended, on a rough clock that orders events and does not predict speed."""

    def add(self, site: Site, **amounts: int) -> None:
        for name, amount in amounts.items():
            self.by_site[name][site] += amount

    def by_line(self, name: str) -> dict[str, int]:
        """One counter for each line of source, the largest first."""
        lines: Counter[str] = Counter()
        for site, amount in self.by_site[name].items():
            lines[site.place] += amount
        return dict((+lines).most_common())

    def __iadd__(self, later: Counters) -> Counters:
        """Append a launch that follows this one."""
        for name, sites in later.by_site.items():
            self.by_site[name].update(sites)
        self.hints += [hint for hint in later.hints if hint not in self.hints]
        self.waived += later.waived
        self.tolerated += later.tolerated
        shift = self.cycles
        self.trace += [s._replace(start=s.start + shift, end=s.end + shift) for s in later.trace]
        self.cycles += later.cycles
        return self

    def __getitem__(self, name: str) -> int:
        return self.by_site[name].total()

    def __iter__(self) -> Iterator[str]:
        return iter(MEANINGS)

    def __len__(self) -> int:
        return len(MEANINGS)

    def __repr__(self) -> str:
        rows = (f"  {name:<26}{total:>16,}" for name, total in self.items() if total)
        waived = (f"Waived {fault}" for fault in self.waived)
        return "\n".join(["Counted in the emulator:", *rows, *waived])


def sectors(addresses: Array) -> int:
    return len(set((addresses >> 5).tolist()))


def wavefronts(addresses: Array, size: int, lanes: Lanes) -> tuple[int, int]:
    """The passes that one access of shared memory takes, and the fewest that it could."""
    by_lane = dict(zip(lanes.ids, addresses.tolist(), strict=True))
    # A pass moves 128 bytes, so wide accesses go half or a quarter of the warp at a time.
    # Twice as many lanes fit if they come in pairs that share an address.
    words = max(1, size // 4)
    paired = any(all(by_lane.get(i ^ by, at) == at for i, at in by_lane.items()) for by in (1, 2))
    lanes_a_pass = 32 * (1 + paired) // words
    groups: dict[int, set[int]] = {}
    for lane, address in by_lane.items():
        first = address // 4
        groups.setdefault(lane // lanes_a_pass, set()).update(range(first, first + words))
    passes = sum(max(Counter(word % 32 for word in group).values()) for group in groups.values())
    return passes, len(groups)
