"""How arms are timed against each other."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch

from common.bench.monitor import Monitor
from common.nvfp4.cases import Case, VerificationError
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.gpu import gpu_at
from common.sizes import ceil_div

Work = Callable[[], torch.Tensor]
Kind = Literal["step", "baseline", "memory"]

_MOST_SETS = 64
_SUBMISSION_CYCLES = 400_000


@dataclass(frozen=True)
class Protocol:
    """Each round replays a CUDA graph of every arm in turn, starting one arm later each time."""

    name: str
    rounds: int
    launches: int
    """The fewest launches in a graph. Each uses the next copy of the operands."""
    rest_seconds: float
    """Idle time before each arm, so that none pays for the heat of the one before."""
    cool_down: bool = False
    """After the rest, wait until neither heat nor power holds the clock back, and start cold."""
    clear_l2: bool = False
    """Overwrite the L2 before every launch, and time the launches one by one."""
    locked_clock: bool = False
    """Refuse to run unless the user has locked the clock."""
    block_seconds: float = 0
    """Replay the graph back to back for this long, and take the mean."""

    def __post_init__(self) -> None:
        if self.rounds < 1:
            raise ValueError(f"a benchmark takes at least 1 round, not {self.rounds}")

    @property
    def from_article(self) -> bool:
        return self.cool_down or self.clear_l2 or self.locked_clock


STANDARD = Protocol("standard", rounds=9, launches=12, rest_seconds=0.25)
QUICK = Protocol("quick", rounds=3, launches=12, rest_seconds=0.05)

# The four of the GB300 article.
COOLED = Protocol("cooled", rounds=5, launches=25, rest_seconds=8, cool_down=True)
CLEARED = Protocol("cleared", rounds=5, launches=25, rest_seconds=0.25, clear_l2=True)
LOCKED = Protocol("locked", rounds=5, launches=25, rest_seconds=0.25, locked_clock=True)
SUSTAINED = replace(COOLED, name="sustained", rounds=2, block_seconds=60)
ARTICLE = (COOLED, CLEARED, LOCKED, SUSTAINED)
PROTOCOLS = {protocol.name: protocol for protocol in (STANDARD, QUICK, *ARTICLE)}


@dataclass(frozen=True)
class Arm:
    """Something to time. `bind(a, b)` does the untimed set-up and returns the timed work."""

    name: str
    kind: Kind
    bind: Callable[[NVFP4Tensor, NVFP4Tensor], Work]
    check: Callable[[Case, torch.Tensor], object] = Case.check


class Timings(NamedTuple):
    microseconds: dict[str, list[float]]
    """Of one launch, for each arm and round."""
    operand_sets: int
    launches: int


def operand_sets(case: Case, l2_bytes: int) -> int:
    """Enough copies that the L2 has forgotten each by its next turn."""
    return max(2, min(_MOST_SETS, ceil_div(2 * l2_bytes, case.a.nbytes + case.b.nbytes)))


def rotation(fewest_sets: int, fewest_launches: int) -> tuple[int, int]:
    """Copies and launches, such that a graph goes round the copies a whole number of times."""
    dividing = (n for n in range(fewest_sets, fewest_launches + 1) if fewest_launches % n == 0)
    sets = next(dividing, fewest_sets)
    return sets, max(sets, fewest_launches)


def round_order(names: Sequence[str], round_index: int) -> list[str]:
    first = round_index % len(names)
    return [*names[first:], *names[:first]]


def time_arms(arms: Sequence[Arm], case: Case, protocol: Protocol, l2_bytes: int) -> Timings:
    copies, launches = rotation(operand_sets(case, l2_bytes), protocol.launches)
    if protocol.clear_l2:
        copies, launches = 1, protocol.launches
    sets = [(case.a.clone(), case.b.clone()) for _ in range(copies)]
    graphs = {a.name: _Graph(a, case, sets, 1 if protocol.clear_l2 else launches) for a in arms}
    microseconds: dict[str, list[float]] = {name: [] for name in graphs}
    for round_index in range(protocol.rounds):
        for name in round_order(list(graphs), round_index):
            time.sleep(protocol.rest_seconds)
            if protocol.cool_down:
                Monitor(gpu_at(case.a.device.index)).cool_down()
            microseconds[name].append(_time_once(graphs[name], protocol, l2_bytes) / launches)
    return Timings(microseconds, copies, launches)


def _time_once(graph: _Graph, protocol: Protocol, l2_bytes: int) -> float:
    """The microseconds of all of a round's launches."""
    if protocol.clear_l2:
        filler = torch.empty(4 * l2_bytes, dtype=torch.uint8, device="cuda")
        return sum(graph.microseconds(filler.zero_) for _ in range(protocol.launches))
    if not protocol.cool_down:
        return graph.microseconds(graph.replay)
    first = graph.microseconds(_spin)
    if not protocol.block_seconds:
        return first
    # The GPU slows as it heats, so the block is made of seconds until it has lasted long enough.
    total, replays, batch = 0.0, 0, ceil_div(10**6, int(first) + 1)
    while total < 1e6 * protocol.block_seconds:
        total, replays = total + graph.microseconds(_spin, batch), replays + batch
    return total / replays


def _spin() -> None:
    """A kernel that takes time and makes no heat."""
    torch.cuda._sleep(_SUBMISSION_CYCLES)  # type: ignore[no-untyped-call]


class _Graph:
    """An arm's launches, captured so that the host's speed plays no part, and then verified."""

    def __init__(
        self, arm: Arm, case: Case, sets: list[tuple[NVFP4Tensor, NVFP4Tensor]], launches: int
    ) -> None:
        self._works = [arm.bind(a, b) for a, b in sets]  # They own the memory that the graph uses.
        for work in self._works:
            work()  # Builds, loads and first-time allocations.
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            for launch in range(launches):
                result = self._works[launch % len(sets)]()

        # What is verified is the very graph that will be timed.
        result.fill_(torch.nan)
        self.replay()
        try:
            arm.check(case, result)
        except VerificationError as error:
            raise VerificationError(f"{arm.name} is wrong, so it was not timed. {error}") from None

    def replay(self) -> None:
        self._graph.replay()

    def microseconds(self, lead_in: Callable[[], object], replays: int = 1) -> float:
        """`lead_in` keeps the GPU busy while the timed work is submitted."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        lead_in()
        start.record()
        for _ in range(replays):
            self.replay()
        end.record()
        end.synchronize()
        return 1000 * float(start.elapsed_time(end))
