"""Variants that test one idea each. The notebooks plot them, whether they won or lost."""

from __future__ import annotations

import re
from dataclasses import replace

from ladder import step22, step23, step24, step27
from ladder.families.hopper_choice import CANDIDATES
from ladder.step import Step
from ladder.step09 import orders
from ladder.step09.routes import Routed
from ladder.step20.kernel import gemm
from ladder.step26.split import SplitK
from ladder.tuning.space import resized


def routed(order: orders.Order) -> Step:
    """step23 on step09's route table. Its pass is whole, so B suits any order of tiles."""
    return step23.STEP.but(name=order.__name__.replace("_", "-"), schedule=Routed(order=order))


def tile_orders() -> list[Step]:
    return [step23.STEP, *map(routed, orders.ORDERS)]


def small_steps() -> list[Step]:
    """The GB300 article's hints, as edits of the PTX."""
    step = step23.STEP
    # A shuffle from lane 0 is all that tells ptxas that the warp's index is uniform.
    plain = _edit(
        step.ptx, r"shfl\.sync\.idx\.b32\s+(%\w+), (%\w+), 0, 31, -1;", r"mov.b32 \1, \2;"
    )
    streamed = _evict_first(step.ptx, r"cp\.async\.bulk\.tensor\.2d\.global\S+")
    return [
        step,
        replace(step.with_ptx(plain), name="no uniform hint"),
        replace(step.with_ptx(streamed), name="evict-first C"),
    ]


def narrow_loops() -> list[Step]:
    """Both main loops under an MMA of half the width, which hides half as much decoding."""
    return [resized(step.STEP, tile_n=128, stages=8) for step in (step22, step23)]


def widths() -> list[Step]:
    """step24, and step25 with each tile that `ladder.gemm` may give it."""
    return [step24.STEP, *(c.step for c in CANDIDATES if c.step.name.startswith("step25"))]


def launches() -> list[Step]:
    """step27, taken back to an ordinary launch in two moves."""
    step = step27.STEP
    no_prefetch = step.but(name="no prefetch", skeleton=gemm)
    return [step, no_prefetch, no_prefetch.but(name="not dependent", grid=SplitK(most=1))]


def _evict_first(ptx: str, opcode: str) -> str:
    policy = ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
    return _edit(ptx, rf"({opcode}) (.*);", rf"{{ {policy} \1.L2::cache_hint \2, policy; }}")


def _edit(ptx: str, pattern: str, replacement: str) -> str:
    edited, count = re.subn(pattern, replacement, ptx)
    if not count:
        raise LookupError(f"the PTX no longer holds {pattern}")
    return edited
