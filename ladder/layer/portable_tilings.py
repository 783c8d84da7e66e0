"""The portable kernel's tilings, and which of them suits a shape."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from common.device import thread
from common.limits.structure import Structure, TileShape
from common.nvfp4.elements import BLOCK, NVFP4_BYTES
from common.runtime import cache
from common.runtime.launch import Launch
from common.runtime.operands import Problem
from common.runtime.targets import ARCHITECTURES, SM90, Target, named
from common.sizes import Shape, ceil_div, round_up
from ladder.layer import gemv as plain
from ladder.layer.choice import check_work, fitted, longest
from ladder.layer.packing import SIDE, PackedWeight
from ladder.layer.portable import STRIP, Geometry, Roles, kernel_of
from ladder.layer.program import LayerProgram, decoder_for, output_arguments, output_of


@dataclass(frozen=True)
class PortableTiling(LayerProgram):
    roles: Roles
    prefetch_k: int = 1024
    """How much of its weights a CTA asks the L2 for, while the launch before still runs."""
    lead_k: int = 1024
    """The next launch may start when this much of K is left, so that it prefetches in the gap."""
    targets: tuple[Target, ...] = (SM90, *(each for each in ARCHITECTURES if each != SM90))

    @property
    def name(self) -> str:  # type: ignore[override]
        geometry = self.roles.geometry
        return f"portable {geometry.tokens}×{geometry.features}, split {geometry.teams}"

    @property
    def tiling(self) -> TileShape:
        return TileShape(self.roles.geometry.tokens, self.roles.geometry.features, 1)

    @property
    def default_shape(self) -> Shape:
        """Two ragged tiles, with a K that wraps the first team's ring."""
        geometry = self.roles.geometry
        panels = geometry.stages * geometry.teams
        return max(2, geometry.tokens - 1), geometry.features + 6, panels * SIDE + BLOCK

    def variant(
        self, target: Target | str | None = None, dtype: torch.dtype | None = None
    ) -> PortableTiling:
        roles, targets = self.roles, self.targets
        if target:
            targets = (named(target, ARCHITECTURES),)
            roles = replace(roles, overlaps=roles.overlaps and targets[0].has_pdl)
        if dtype not in (None, self.dtype):
            roles = replace(roles, decoder=decoder_for(dtype), output=output_of(dtype))
        changed = replace(self, roles=roles, targets=targets)
        return self if changed == self else changed

    def alone(self) -> PortableTiling:
        """With an ordinary launch, which starts only when the one before has ended."""
        return replace(self, roles=replace(self.roles, overlaps=False))

    @property
    def ctas_an_sm(self) -> int:
        """As many as its shared memory, its registers and its threads allow."""
        kernel, target = kernel_of(self.roles), self.targets[0]
        registers = round_up(cache.build(kernel, target).registers, 8)
        by_registers = 65536 // registers // kernel.threads
        return min(by_registers, target.ctas_an_sm(kernel.shared_bytes, kernel.threads))

    def structure(self, problem: Problem) -> Structure:
        geometry = self.roles.geometry
        stage_k = geometry.teams * SIDE
        return Structure(
            geometry.features,
            geometry.tokens,
            1,
            stage_k,
            max(1, geometry.stages - 1) * stage_k,
            geometry.teams * geometry.team_warps,
            swapped=True,
            ctas_an_sm=self.ctas_an_sm,
            value_bytes=(NVFP4_BYTES, 2),
        )

    def packed_launches(
        self,
        x: torch.Tensor,
        weight: PackedWeight,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        sm_count: int,
    ) -> list[Launch]:
        roles, n = self.variant(dtype=x.dtype).roles, len(weight.exponents)
        rows, columns = self.tiles(len(x), n)
        args = {
            "x": x,
            "panels": weight.panels,
            "y": y,
            **output_arguments(weight, bias, y),
            "n": n,
            "k": weight.k,
            "signal": (weight.k - self.lead_k) // SIDE,
            "tile_columns": columns,
            "prefetch_panels": ceil_div(min(self.prefetch_k, weight.k), SIDE),
        }
        # CTAs that start early go wherever there is room, and may crowd onto the SMs that come
        # free first. So leave no room on an SM for more than its share.
        ctas = rows * columns
        reserved = self.targets[0].shared_bytes // (ceil_div(ctas, sm_count) + 1) + 1024
        launch = Launch(kernel_of(roles), ctas, args, roles.overlaps)
        return [replace(launch, reserved_bytes=reserved) if roles.overlaps else launch]


def tiling(
    tokens: int, strips: int, teams: int, team_warps: int = 1, stages: int = 3
) -> PortableTiling:
    return PortableTiling(Roles(Geometry(tokens, strips, teams, team_warps, stages)))


def gemv(teams: int) -> PortableTiling:
    """A CTA for each token and strip, with no tensor cores."""
    return PortableTiling(Roles(Geometry(1, 1, teams, stages=1), multiply=plain.multiply))


@functools.cache
def candidates(target: Target | str = SM90) -> tuple[PortableTiling, ...]:
    """Those that fit in its shared memory, built for it."""
    every = (
        *(tiling(8, strips, 8) for strips in (1, 2, 3, 4)),
        *(tiling(16, strips, 8) for strips in (1, 2, 3)),
        tiling(16, 3, 16, stages=2),
        tiling(16, 4, 8, stages=2),
        tiling(16, 5, 4),
        tiling(32, 2, 4),
        tiling(32, 3, 8, stages=2),
        tiling(64, 2, 4, stages=2),
        tiling(64, 3, 1, team_warps=4),
    )
    room = named(target, ARCHITECTURES).shared_bytes
    return tuple(each.variant(target) for each in every if each.roles.geometry.shared.bytes <= room)


class Costs(NamedTuple):
    """Fitted as `choice.Costs` are. The first three are in ns of an SM, for each panel."""

    decode: float
    """Of a strip."""
    mma: float
    """Of a strip, for each eight tokens."""
    copy: float
    """Of a token."""
    ends: float
    """The panels that a team's start and its adding up are worth."""
    stalled: float
    """The warps of an SM that are waiting for a result at any time."""
    latency: float
    """In µs, of each lap of a ring. The last two are as in `choice.Costs`."""
    read: float
    start: float


def microseconds(
    tiling: PortableTiling, shape: Shape, sm_count: int, costs: Costs | None = None
) -> float:
    """An H100's time for the work of the busiest SM. On other GPUs it is used only for ranking."""
    check_work(shape, sm_count)
    (m, n, k), geometry = shape, tiling.roles.geometry
    costs = costs or Costs(**fitted()["portable"])
    ctas = ceil_div(math.prod(tiling.tiles(m, n)), sm_count)
    at_once = min(ctas, tiling.targets[0].ctas_an_sm(geometry.shared.bytes, geometry.threads))
    warps = at_once * geometry.threads // thread.WARP

    strip = costs.decode + costs.mma * geometry.eights
    panel = geometry.features // STRIP * strip + costs.copy * geometry.tokens
    turns = ceil_div(k, geometry.teams * SIDE)
    busy = ctas * geometry.teams * (turns + costs.ends) * panel * (1 + costs.stalled / warps) / 1000
    laps = ceil_div(ctas, at_once) * turns / geometry.stages
    reading = costs.read * n * k * NVFP4_BYTES / 1e6
    return float(costs.start + costs.latency * laps + longest(busy, reading))


@functools.lru_cache(maxsize=4096)
def best_tiling(shape: Shape, sm_count: int, target: Target | str = SM90) -> PortableTiling:
    return min(candidates(target), key=lambda each: microseconds(each, shape, sm_count))
