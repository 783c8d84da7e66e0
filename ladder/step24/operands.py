"""The pass before the GEMM shrinks to B's first panels, and clears the counters for the rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from common.device import dsl, memory, thread
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import Problem
from common.sizes import ceil_div
from ladder.step21.expand import expand
from ladder.step21.geometry import ExpandedGeometry
from ladder.step23.operands import InterleavedB

_PARTS = ("codes", "scales", "values")


@dataclass(frozen=True)
class ExpandedJustInTime(InterleavedB):
    """A panel is the rows of B that one column of tiles reads.

    The first counter hands out the rows that are left. The others count each panel's finished rows.
    """

    band: int = 16
    """The height of the schedule's bands. A wrong guess costs only time."""

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        kernel = super().kernels["expand"]
        counters = {"counters": Parameter.POINTER, "counter_count": Parameter.INT32}
        parameters = {**kernel.parameters, **counters}
        return {"expand": replace(kernel, body=clear_and_expand, parameters=parameters)}

    def parameters(self) -> Mapping[str, Parameter]:
        pointers = ("counters", *(f"pass_{part}" for part in _PARTS))
        return {
            **super().parameters(),
            **dict.fromkeys(pointers, Parameter.POINTER),
            **dict.fromkeys(("head_rows", "b_rows", "row_words"), Parameter.INT32),
        }

    def first_wave_rows(self, m: int, n: int, geometry: ExpandedGeometry, sm_count: int) -> int:
        """The rows of B that the first wave reads."""
        height = min(self.band, ceil_div(m, geometry.tile_m))
        panels = ceil_div(max(1, sm_count // geometry.cluster), height)
        return min(n, panels * geometry.tile_n)

    def prepare(
        self, problem: Problem, geometry: ExpandedGeometry
    ) -> tuple[list[Launch], dict[str, Any]]:
        (whole,), args = super().prepare(problem, geometry)
        rows = self.first_wave_rows(problem.m, problem.n, geometry, problem.sm_count)
        row_words = whole.args["first_words"] // problem.n
        words = rows * row_words
        ctas = ceil_div(words, self.threads * self.thread_words)
        counters = problem.c.new_empty(1 + problem.tiles(geometry)[1], dtype=torch.int32)
        head = {"first_words": words, "first_ctas": ctas}
        head_args = {**whole.args, **head, "counters": counters, "counter_count": len(counters)}
        launch = Launch(whole.kernel, ctas, head_args, scratch=(*whole.scratch, counters))
        rest = {f"pass_{part}": whole.args[f"first_{part}"] for part in _PARTS}
        sizes = {"head_rows": rows, "b_rows": problem.n, "row_words": row_words}
        return [launch], {**args, **rest, **sizes, "counters": counters}


@dsl.jit
def clear_and_expand(sizes: ExpandedJustInTime, args: Any) -> None:
    """Each call has counters of its own, so graphs and streams cannot confuse them."""
    if thread.cta_index() == 0:
        for index in range(thread.index(), args.counter_count, sizes.threads):
            memory.store_global_word(args.counters + 4 * dsl.Int64(index), 0)
    expand(sizes, args)
