"""What one CTA did in a run, as its recorder wrote it down."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from common.emulator.barriers import MBarrier
from common.emulator.cta import Cta
from common.emulator.faults import Site
from common.emulator.tensor_maps import Tiled


class Load(NamedTuple):
    """A TMA load of the box at `at` to `offset` in shared memory, counted in a barrier's phase."""

    site: Site
    warp: int
    time: float
    offset: int
    tiled: Tiled
    at: tuple[int, ...]
    barrier: MBarrier
    phase: int


class ScaleCopy(NamedTuple):
    """A tcgen05.cp of the atom at `offset` in shared memory, to four columns of TMEM."""

    site: Site
    column: int
    offset: int


class Mma(NamedTuple):
    """A tcgen05.mma's operands: TMEM columns, and descriptors."""

    site: Site
    warp: int
    time: float
    d: int
    a: int
    b: int
    instruction: int
    scale_columns: tuple[int, ...]
    """A's and B's, or none for an MMA without block scales."""
    accumulates: bool
    copies: dict[int, ScaleCopy]
    """The latest copy to each column, when this was issued."""


class Wait(NamedTuple):
    """An mbarrier wait, and the phase that the barrier was in."""

    site: Site
    warp: int
    barrier: MBarrier
    parity: int
    phase: int


class Stall(NamedTuple):
    """Lanes of a warp, from `lane` on, stood still."""

    site: Site
    warp: int
    lane: int
    start: float
    end: float


@dataclass
class Record:
    loads: list[Load] = field(default_factory=list)
    copies: dict[int, ScaleCopy] = field(default_factory=dict)
    """The latest, by column."""
    mmas: list[Mma] = field(default_factory=list)
    wgmmas: list[tuple[Site, dict[str, int]]] = field(default_factory=list)
    """The descriptors of each, by operand."""
    stalls: list[Stall] = field(default_factory=list)

    begun: dict[tuple[MBarrier, int], float] = field(default_factory=dict)
    """When a thread first arrived in each phase of each barrier, or started a load for it."""
    ended: dict[MBarrier, list[float]] = field(default_factory=lambda: defaultdict(list))

    waiting: dict[tuple[int, int], Wait] = field(default_factory=dict)
    """The waits that have not passed yet, by warp and first lane."""
    passed: dict[tuple[int, int, MBarrier], int] = field(default_factory=dict)
    """The phase in which each barrier last let a warp's lane pass."""
    empty_waits: dict[int, Wait] = field(default_factory=dict)
    """Each warp's last wait, if no phase had ended that it did not know of."""
    after_empty_wait: dict[Site, Wait] = field(default_factory=dict)
    issuers: dict[tuple[Site, tuple[int, ...]], set[int]] = field(
        default_factory=lambda: defaultdict(set)
    )
    """The threads that ran each instruction that is meant for one, by the addresses in it."""


def record_of(cta: Cta) -> Record:
    """It lives in the CTA, so the records of a large grid go as its CTAs finish."""
    if Record not in cta.state:
        cta.state[Record] = Record()
    record: Record = cta.state[Record]
    return record


def name_at(cta: Cta, offset: int) -> str:
    """What the kernel calls this place in shared memory."""
    name, within = cta.shared.part_at(offset)
    if not name:
        return f"byte {offset - cta.shared.start}"
    return f"{name} + {within}" if within else name
