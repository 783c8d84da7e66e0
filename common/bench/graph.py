"""An arm's launches in a CUDA graph, and the ways in which a protocol times them."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence

import torch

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
