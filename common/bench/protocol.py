"""How arms are timed against each other."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch

from common.nvfp4.cases import Case, VerificationError
from common.nvfp4.tensor import NVFP4Tensor
from common.sizes import ceil_div

Work = Callable[[], torch.Tensor]
Kind = Literal["step", "baseline", "memory"]

_MOST_SETS = 64


@dataclass(frozen=True)
class Protocol:
    """Each round replays a CUDA graph of every arm in turn, starting one arm later each time."""

    name: str
    rounds: int
    launches: int
    """The fewest launches in a graph. Each uses the next copy of the operands."""
    rest_seconds: float
    """Idle time before each arm, so that none pays for the heat of the one before."""


STANDARD = Protocol("standard", rounds=9, launches=12, rest_seconds=0.25)
QUICK = Protocol("quick", rounds=3, launches=12, rest_seconds=0.05)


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


def round_order(names: Sequence[str], round_index: int) -> list[str]:
    first = round_index % len(names)
    return [*names[first:], *names[:first]]


def time_arms(arms: Sequence[Arm], case: Case, protocol: Protocol, l2_bytes: int) -> Timings:
    sets = [(case.a.clone(), case.b.clone()) for _ in range(operand_sets(case, l2_bytes))]
    launches = ceil_div(protocol.launches, len(sets)) * len(sets)
    graphs = {arm.name: _Graph(arm, case, sets, launches) for arm in arms}
    microseconds: dict[str, list[float]] = {name: [] for name in graphs}
    for round_index in range(protocol.rounds):
        for name in round_order(list(graphs), round_index):
            time.sleep(protocol.rest_seconds)
            microseconds[name].append(graphs[name].microseconds() / launches)
    return Timings(microseconds, len(sets), launches)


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
        self._graph.replay()
        try:
            arm.check(case, result)
        except VerificationError as error:
            raise VerificationError(f"{arm.name} is wrong, so it was not timed. {error}") from None

    def microseconds(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        # A first replay keeps the GPU busy while the timed one is submitted.
        self._graph.replay()
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return 1000 * float(start.elapsed_time(end))
