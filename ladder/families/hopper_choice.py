"""Which Hopper step, with which tile, is fastest for a shape.

Tiles run in waves, so the winner is mostly the tile that fills its last wave best. Each candidate
has a few costs, fitted to times measured on an H100.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from common.runtime.operands import count_tiles
from common.sizes import Shape, ceil_div
from ladder import step23, step24, step25, step26, step27
from ladder.step import Step
from ladder.step24.operands import ExpandedJustInTime
from ladder.step25.epilogue import Swapped
from ladder.step26.split import SplitK
from ladder.tuning.space import resized

_MICROSECONDS_A_BYTE = 1 / 2.9e6
_PACKED_BYTES, _PASS_BYTES = 9 / 16, 41 / 16
"""What memory moves for each value: to read it, and to expand it."""
_SPARE_WARPS, _ROW, _ROW_1024_K = 3, 1.5, 0.9
"""The µs that one of step24's spare warps takes over a row. With a short K they fall behind."""


class Candidate(NamedTuple):
    """A step, and its costs in µs."""

    step: Step
    launch: float
    wave: float
    per_1024_k: float
    exchange: float = 0
    """What a cluster takes to add up, if it has split K."""
    longest_k: float = math.inf

    def microseconds(self, shape: Shape, sm_count: int) -> float:
        roles: Any = self.step.roles
        (m, n, k), geometry = shape, roles.geometry
        if isinstance(roles.orientation, Swapped):
            m, n = n, m
        tiles = math.prod(count_tiles(m, n, geometry))
        waves = ceil_div(tiles, max(1, sm_count // geometry.cluster))
        split, first_pass, hidden_pass = 1, 0.0, 0.0
        if isinstance(roles.grid, SplitK):
            split = roles.grid.split(tiles, ceil_div(k, geometry.stage_k), sm_count)
        else:
            head = n
            if isinstance(roles.operands, ExpandedJustInTime):
                head = roles.operands.first_wave_rows(m, n, geometry, sm_count)
            first_pass = head * k * _PASS_BYTES * _MICROSECONDS_A_BYTE
            hidden_pass = (n - head) / (_SPARE_WARPS * sm_count) * (_ROW + k / 1024 * _ROW_1024_K)
        wave = self.wave + k / split / 1024 * self.per_1024_k + (split > 1) * self.exchange
        reading = (m + n) * k * _PACKED_BYTES * _MICROSECONDS_A_BYTE
        return self.launch + first_pass + max(waves * wave, hidden_pass + wave, reading)


def _tested(step: Step, **sizes: int) -> Step:
    """The tests verify every candidate, so none needs a rehearsal."""
    return resized(step, **sizes).trusted_like(step)


CANDIDATES = (
    # With so short a K, hiding the pass costs more than it saves.
    Candidate(step23.STEP, 2.6, 3.3, 9.0, longest_k=256),
    Candidate(step24.STEP, 2.6, 3.9, 9.0),
    Candidate(_tested(step24.STEP, tile_n=192, stages=6, store_stages=3), 3.5, 3.0, 6.9),
    Candidate(step25.STEP, 2.6, 4.5, 9.0),
    Candidate(_tested(step25.STEP, tile_n=224), 3.2, 3.7, 8.03),
    Candidate(_tested(step25.STEP, tile_n=192, stages=6), 3.5, 3.2, 6.9),
    Candidate(_tested(step25.STEP, tile_n=160, stages=7), 3.2, 2.8, 5.91),
    Candidate(_tested(step25.STEP, tile_n=128, stages=8), 3.9, 2.1, 5.38),
    Candidate(step26.STEP, 2.4, 2.7, 6.8, exchange=1.3),
    Candidate(_tested(step26.STEP, tile_n=64, stages=8), 2.1, 1.8, 4.62, exchange=1.3),
    Candidate(step27.STEP, 0.8, 2.0, 1.41),
    Candidate(_tested(step27.STEP, tile_n=32), 1.2, 2.2, 1.85),
    Candidate(_tested(step27.STEP, tile_m=32), 0.2, 1.8, 0.99),
    Candidate(_tested(step27.STEP, tile_m=32, tile_n=32), 0.6, 1.9, 1.21),
)

THIN_ROWS = 128
"""Up to this M nothing is expanded, so a product needs no memory but C."""


def best_step(shape: Shape, sm_count: int) -> Step:
    if 0 in shape:
        return step27.STEP  # Nothing is launched.
    m, _, k = shape
    fitting = (c for c in CANDIDATES if k <= c.longest_k)
    allowed = [c for c in fitting if m > THIN_ROWS or len(c.step.kernels) == 1]
    return min(allowed, key=lambda candidate: candidate.microseconds(shape, sm_count)).step
