"""Which Hopper step, with which tile, is fastest for a shape.

Tiles run in waves, so the winner is mostly the tile that fills its last wave best. Each candidate
has a few costs, which `python -m ladder.hopper fit-choices` fits to times measured on an H100.
"""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple

from common.paths import DATA
from common.runtime.operands import count_tiles
from common.sizes import Shape, ceil_div
from ladder import step23, step24, step25, step26, step27
from ladder.step import Step
from ladder.step24.operands import ExpandedJustInTime
from ladder.step25.epilogue import Swapped
from ladder.step26.split import SplitK
from ladder.tuning.space import resized

_FITTED = json.loads((DATA / "choices.json").read_bytes())["gemm"]
_MICROSECONDS_A_BYTE = 1 / 2.9e6
_PACKED_BYTES, _PASS_BYTES = 9 / 16, 41 / 16
"""What memory moves for each value: to read it, and to expand it."""
_SPARE_WARPS, _ROW, _ROW_1024_K = 3, 1.5, 0.9
"""The µs that one of step24's spare warps takes over a row. With a short K they fall behind."""


class Costs(NamedTuple):
    """In µs."""

    launch: float
    wave: float
    per_1024_k: float
    extra: float = 0
    """What a cluster takes to add up, if it has split K. For a step that hides its pass, the share
    of that pass's time by which it slows the MMAs."""


class Candidate(NamedTuple):
    step: Step
    longest_k: float = math.inf

    @property
    def costs(self) -> Costs:
        return Costs(*_FITTED[self.step.name])

    def microseconds(self, shape: Shape, sm_count: int, costs: Costs | None = None) -> float:
        roles: Any = self.step.roles
        costs = costs or self.costs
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
        wave = costs.wave + k / split / 1024 * costs.per_1024_k + (split > 1) * costs.extra
        reading = (m + n) * k * _PACKED_BYTES * _MICROSECONDS_A_BYTE
        busy = waves * wave + hidden_pass * costs.extra
        return costs.launch + first_pass + max(busy, hidden_pass + wave, reading)


def _tested(step: Step, **sizes: int) -> Step:
    """The tests verify every candidate, so none needs a rehearsal."""
    return resized(step, **sizes).trusted_like(step)


CANDIDATES = (
    # With so short a K, hiding the pass costs more than it saves.
    Candidate(step23.STEP, longest_k=256),
    Candidate(step24.STEP),
    Candidate(_tested(step24.STEP, tile_n=192, stages=6, store_stages=3)),
    Candidate(step25.STEP),
    Candidate(_tested(step25.STEP, tile_n=224)),
    Candidate(_tested(step25.STEP, tile_n=192, stages=6)),
    Candidate(_tested(step25.STEP, tile_n=160, stages=7)),
    Candidate(_tested(step25.STEP, tile_n=128, stages=8)),
    Candidate(step26.STEP),
    Candidate(_tested(step26.STEP, tile_n=64, stages=8)),
    Candidate(step27.STEP),
    Candidate(_tested(step27.STEP, tile_n=32)),
    Candidate(_tested(step27.STEP, tile_m=32)),
    Candidate(_tested(step27.STEP, tile_m=32, tile_n=32)),
)

THIN_ROWS = 128
"""Up to this M nothing is expanded, so a product needs no memory but C."""


def best_step(shape: Shape, sm_count: int) -> Step:
    if 0 in shape:
        return step27.STEP  # Nothing is launched.
    return min(allowed(shape), key=lambda candidate: candidate.microseconds(shape, sm_count)).step


def allowed(shape: Shape) -> list[Candidate]:
    m, _, k = shape
    fitting = (c for c in CANDIDATES if k <= c.longest_k)
    return [c for c in fitting if m > THIN_ROWS or len(c.step.kernels) == 1]
