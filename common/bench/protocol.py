"""How arms are timed against each other."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch

from common.bench.monitor import Monitor
from common.nvfp4.cases import Case, VerificationError
from common.nvfp4.tensor import NVFP4Tensor, product_shape
from common.runtime.gpu import gpu_at
from common.sizes import Shape, ceil_div

Work = Callable[[], torch.Tensor]

_BATCH_MICROSECONDS = 1e6


class Graph:
    """`works` in turn, captured so that the host's speed plays no part."""

    def __init__(self, works: Sequence[Work]) -> None:
        self._works = works  # They own the memory that the graph uses.
        self._graph = torch.cuda.CUDAGraph()
        # A capture that fails would otherwise leave its own stream as the current one.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(self._graph):
            for work in works:
                self.result = work()

    def replay(self, times: int = 1) -> None:
        for _ in range(times):
            self._graph.replay()

    def microseconds(self, lead_in: Callable[[], object], replays: int = 1) -> float:
        """Of one launch. `lead_in` keeps the GPU busy while the timed work is submitted."""
        lead_in()
        return self._submit(replays)()

    def cleared(self, filler: torch.Tensor, warm_up: float, seconds: float, fewest: int) -> float:
        """The median of `seconds` of launches, each timed alone after `filler` is overwritten."""
        estimate = self.microseconds(self.replay, replays=5) / 1e6
        self.replay(max(1, int(warm_up / estimate)))
        timers = []
        for _ in range(max(fewest, int(seconds / estimate))):
            filler.zero_()
            timers.append(self._submit(1))
        return statistics.median(timer() for timer in timers)

    def sustained(self, seconds: float, settling_share: float) -> float:
        """The mean of a block of launches, leaving out the start, in which the GPU heats up."""
        first = self.microseconds(self.replay) * len(self._works)
        replays = max(1, round(min(_BATCH_MICROSECONDS, 1e6 * seconds / 60) / first))
        elapsed, running = 0.0, self._submit(replays)
        settled: list[float] = []
        while elapsed < seconds or not settled:
            batch, running = running, self._submit(replays)  # One ahead, so the GPU never idles.
            microseconds = batch()
            if elapsed >= seconds * settling_share:
                settled.append(microseconds)
            elapsed += microseconds * len(self._works) * replays / 1e6
        running()
        return statistics.mean(settled)

    def _submit(self, replays: int) -> Callable[[], float]:
        """Returns a function that waits for these replays, and gives the µs of one launch."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        start.record()
        self.replay(replays)
        end.record()

        def microseconds() -> float:
            end.synchronize()
            return 1000 * float(start.elapsed_time(end)) / (replays * len(self._works))

        return microseconds


Kind = Literal["step", "baseline", "memory"]

_MOST_SETS = 64
_LEAST_FILLER_BYTES = 256 << 20
_CLEARED_WARM_UP_SECONDS = 0.025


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
    """After the rest, wait until neither heat nor power holds the clock back."""
    clear_l2: bool = False
    """Overwrite the L2 before every launch, time the launches one by one, and take the median."""
    locked_clock: bool = False
    """Refuse to run unless the user has locked the clock."""
    block_seconds: float = 0
    """Go on launching until the launches have taken this long."""
    untimed_launches: int = 0
    """These come just before the timed ones. With 0, a whole replay of the graph does."""
    settling_share: float = 0
    """The part of a block, from its start, that is left out of its mean."""

    def __post_init__(self) -> None:
        if self.rounds < 1:
            raise ValueError(f"a benchmark takes at least 1 round, not {self.rounds}")

    @property
    def from_article(self) -> bool:
        return self.cool_down or self.clear_l2 or self.locked_clock or self.block_seconds > 0


STANDARD = Protocol("standard", rounds=9, launches=12, rest_seconds=0.25)
QUICK = Protocol("quick", rounds=3, launches=12, rest_seconds=0.05)

# The four of the GB300 article, with the settings of its author's own benchmark.
COOLED = Protocol("cooled", 5, launches=25, rest_seconds=8, cool_down=True, untimed_launches=8)
CLEARED = Protocol("cleared", 1, launches=25, rest_seconds=0, clear_l2=True, block_seconds=0.1)
LOCKED = replace(COOLED, name="locked", locked_clock=True)
SUSTAINED = Protocol(
    "sustained", 3, launches=25, rest_seconds=0, block_seconds=60, settling_share=1 / 3
)
ARTICLE = (COOLED, CLEARED, LOCKED, SUSTAINED)
PROTOCOLS = {protocol.name: protocol for protocol in (STANDARD, QUICK, *ARTICLE)}


@dataclass(frozen=True)
class Arm:
    """Something to time. `bind(a, b)` does the untimed set-up and returns the timed work."""

    name: str
    kind: Kind
    bind: Callable[[NVFP4Tensor, NVFP4Tensor], Work]
    check: Callable[[Case, torch.Tensor], object] = Case.check
    extra_bytes: Callable[[Shape, int], int] = lambda shape, copies: 0
    """The memory that it needs besides A, B and C, given the number of copies of those."""
    while_timed: Callable[[Shape], contextlib.AbstractContextManager[object]] = (
        contextlib.nullcontext
    )
    """A setting of the GPU that this arm alone runs under."""


class Timings(NamedTuple):
    microseconds: dict[str, list[float]]
    """Of one launch, for each arm and round."""
    operand_sets: int
    launches: int


def operand_sets(case: Case, l2_bytes: int) -> int:
    """Enough copies that the L2 has forgotten each by its next turn."""
    return _fewest_sets(case.a.nbytes + case.b.nbytes, l2_bytes)


def _fewest_sets(operand_bytes: int, l2_bytes: int) -> int:
    return max(2, min(_MOST_SETS, ceil_div(2 * l2_bytes, operand_bytes)))


def rotation(fewest_sets: int, fewest_launches: int) -> tuple[int, int]:
    """Copies and launches, such that a graph goes round the copies a whole number of times."""
    dividing = (n for n in range(fewest_sets, fewest_launches + 1) if fewest_launches % n == 0)
    sets = next(dividing, fewest_sets)
    return sets, max(sets, fewest_launches)


def copies_and_launches(operand_bytes: int, protocol: Protocol, l2_bytes: int) -> tuple[int, int]:
    if protocol.clear_l2:
        return 1, protocol.launches
    if operand_bytes > 4 * l2_bytes:  # Little of a copy outlasts its own launch, so spare memory.
        return 2, max(2, protocol.launches)
    return rotation(_fewest_sets(operand_bytes, l2_bytes), protocol.launches)


def filler_bytes(protocol: Protocol, l2_bytes: int) -> int:
    """What is overwritten to clear the L2."""
    return max(_LEAST_FILLER_BYTES, 2 * l2_bytes) if protocol.clear_l2 else 0


def round_order(names: Sequence[str], round_index: int) -> list[str]:
    first = round_index % len(names)
    return [*names[first:], *names[:first]]


def time_arms(
    arms: Sequence[Arm],
    case: Case,
    protocol: Protocol,
    l2_bytes: int,
    guard: Callable[[Arm], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> Timings:
    """Each arm is set up and checked inside `guard`. One whose error it swallows is left out."""
    copies, launches = copies_and_launches(case.a.nbytes + case.b.nbytes, protocol, l2_bytes)
    sets = [(case.a, case.b), *((case.a.clone(), case.b.clone()) for _ in range(copies - 1))]
    filler = case.a.codes.new_empty(filler_bytes(protocol, l2_bytes))
    timers = {}
    for arm in arms:
        with guard(arm):
            works = [arm.bind(a, b) for a, b in sets]
            graph = _checked_graph(arm, case, works, 1 if protocol.clear_l2 else launches)
            timers[arm.name] = _timer(graph, works, protocol, filler)

    microseconds: dict[str, list[float]] = {name: [] for name in timers}
    settings = {arm.name: arm.while_timed for arm in arms}
    for round_index in range(protocol.rounds if timers else 0):
        for name in round_order(list(timers), round_index):
            time.sleep(protocol.rest_seconds)
            if protocol.cool_down:
                Monitor(gpu_at(case.a.device.index)).cool_down()
            with settings[name](product_shape(case.a, case.b)):
                microseconds[name].append(timers[name]())
    return Timings(microseconds, copies, launches)


def _checked_graph(arm: Arm, case: Case, works: list[Work], launches: int) -> Graph:
    for work in works:
        work()  # Builds, loads and first-time allocations.
    graph = Graph([works[launch % len(works)] for launch in range(launches)])

    # What is verified is the very graph that will be timed.
    graph.result.fill_(torch.nan)
    graph.replay()
    try:
        arm.check(case, graph.result)
    except VerificationError as error:
        raise VerificationError(f"{arm.name} is wrong, so it was not timed. {error}") from None
    return graph


def _timer(
    graph: Graph, works: list[Work], protocol: Protocol, filler: torch.Tensor
) -> Callable[[], float]:
    """A function that takes one round's timing: the microseconds of one launch."""
    seconds = protocol.block_seconds
    if protocol.clear_l2:
        return lambda: graph.cleared(filler, _CLEARED_WARM_UP_SECONDS, seconds, protocol.launches)
    if seconds:
        return lambda: graph.sustained(seconds, protocol.settling_share)
    # The untimed launches end on the last copy, so that the timed ones start on the coldest.
    untimed = [works[launch % len(works)] for launch in range(-protocol.untimed_launches, 0)]
    lead_in = Graph(untimed) if untimed else graph
    return lambda: graph.microseconds(lead_in.replay)
