"""Which tiling, or which two in turn, are fastest for a shape.

One model serves them all: the busiest SM's MMAs and epilogues, or else the time to read the
weights. Its constants are fitted to times measured on an H100.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from common.sizes import Shape, ceil_div
from ladder.layer.epilogue import Staged
from ladder.layer.fp8 import Fp8
from ladder.layer.tilings import HALF_AN_SM, Tiling, persistent, split

_BYTES_A_MICROSECOND = 2.85e6
_LONE_WARPGROUP = 1.32
"""How much slower a warpgroup is when no other fills its SM's gaps."""
SECOND_LAUNCH = 2.0
"""The µs that are lost between two launches."""
_LEAST_GAIN = 1.02
"""What the model must promise for two launches, since it is less sure of them."""
_NARROWEST_HEAD = 176
"""The first of two launches is only worth trying with tiles of at least this many tokens."""


class Part(NamedTuple):
    """The tokens that one launch takes."""

    tiling: Tiling
    tokens: slice


@functools.cache
def candidates(fp8: bool = False) -> tuple[Tiling, ...]:
    if fp8:
        few = [split(32, 1, HALF_AN_SM, fp8=True), split(128, fp8=True)]
        many = [persistent(128, fp8=True), persistent(192, fp8=True)]
        many += [persistent(256, fp8=True, rounds=2)]
    else:
        few = [split(tokens, 1, HALF_AN_SM) for tokens in (8, 16, 32, 48, 64, 80)]
        few += [split(tokens, 1) for tokens in (96, 128, 144)]
        few += [split(tokens) for tokens in (32, 48, 96, 128, 136, 176, 192, 224, 256)]
        many = [persistent(tokens) for tokens in range(64, 257, 16)]
    return (*many, *(replace(tiling, split=parts) for tiling in few for parts in (1, 2, 3, 4)))


@functools.lru_cache(maxsize=4096)
def best_tiling(shape: Shape, sm_count: int, fp8: bool = False) -> Tiling:
    return min(candidates(fp8), key=lambda tiling: microseconds(tiling, shape, sm_count))


@functools.lru_cache(maxsize=4096)
def best_parts(shape: Shape, sm_count: int, fp8: bool = False) -> tuple[Part, ...]:
    """A last wave may leave most SMs idle. Its tokens then get a launch with tiles of its own."""
    m, n, k = shape
    options: list[tuple[Part, ...]] = [(Part(best_tiling(shape, sm_count, fp8), slice(0, m)),)]
    for tiling in () if fp8 else candidates():  # FP8 would repeat its pass.
        tokens, (rows, columns) = tiling.roles.geometry.tokens, tiling.tiles(m, n)
        head = rows * columns // sm_count * sm_count // rows * tokens
        if isinstance(tiling.roles.epilogue, Staged) and tokens >= _NARROWEST_HEAD and 0 < head < m:
            rest = best_tiling((m - head, n, k), sm_count)
            options.append((Part(tiling, slice(0, head)), Part(rest, slice(head, m))))

    def cost(parts: tuple[Part, ...]) -> float:
        busy = sum(microseconds(own, (at.stop - at.start, n, k), sm_count) for own, at in parts)
        return busy if len(parts) == 1 else (busy + SECOND_LAUNCH) * _LEAST_GAIN

    return min(options, key=cost)


def microseconds(tiling: Tiling, shape: Shape, sm_count: int) -> float:
    """An estimate that is good for ranking: its median error is 5%."""
    (m, n, k), roles = shape, tiling.roles
    tokens, consumers = roles.geometry.tokens, roles.geometry.consumers
    # A cluster must sit in one GPC, so those of more than two CTAs leave some SMs idle.
    usable = sm_count if tiling.split <= 2 else max(1, sm_count * 10 // 11)
    ctas = ceil_div(math.prod(tiling.tiles(m, n)) * tiling.split, usable)
    waves = ceil_div(ctas, 2 if roles.shared.bytes <= HALF_AN_SM else 1)

    # A warpgroup's time for 1024 of K. The decode bounds a narrow MMA, and tensor cores a wide one.
    if isinstance(roles.decoder, Fp8):
        pace = 1.635 + 0.0057 * tokens
    else:
        pace = max(1.39 + 0.0116 * tokens, 0.226 + 0.0184 * tokens)
    loop = tiling.stretch(k) / 1024 * pace * max(ctas * consumers, waves * _LONE_WARPGROUP)
    reading = n * k * 9 / 16 / _BYTES_A_MICROSECOND

    epilogue = 1.62 if isinstance(roles.epilogue, Staged) else 1.79
    exchange = 0.0088 * tokens * consumers if tiling.split > 1 else 0
    # Only a persistent CTA loads its next tile while it stores the last.
    restart = 0 if isinstance(roles.epilogue, Staged) else (waves - 1) * 0.014 * tokens
    return float((loop**6 + reading**6) ** (1 / 6)) + waves * (epilogue + exchange) + restart
