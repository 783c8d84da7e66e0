"""The portable kernel's tilings, and which of them suits a shape."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import torch

from common.limits.structure import Structure, TileShape
from common.nvfp4.elements import BLOCK, NVFP4_BYTES
from common.runtime import cache
from common.runtime.launch import Launch
from common.runtime.operands import Problem
from common.runtime.targets import ARCHITECTURES, SM90, Target, named
from common.sizes import Shape, ceil_div, round_up
from ladder.layer import gemv as plain
from ladder.layer.decoders import Bf16, Fp16
from ladder.layer.packing import SIDE, PackedWeight
from ladder.layer.portable import STRIP, Geometry, Roles, kernel_of
from ladder.layer.program import LayerProgram, output_arguments
from ladder.layer.quantizer import KINDS


@dataclass(frozen=True)
class PortableTiling(LayerProgram):
    roles: Roles
    prefetch_k: int = 2048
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
            decoder = Bf16() if dtype == torch.bfloat16 else Fp16()
            roles = replace(roles, decoder=decoder, output=KINDS[dtype])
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
def candidates() -> tuple[PortableTiling, ...]:
    """Each fits the 99 KB of shared memory that the smallest of the GPUs allows."""
    return (
        *(tiling(8, strips, 8) for strips in (1, 2, 3, 4)),
        *(tiling(16, strips, 8) for strips in (1, 2, 3)),
        tiling(16, 2, 4, team_warps=2, stages=4),
        tiling(32, 2, 4),
        tiling(32, 2, 4, team_warps=2),
        tiling(64, 2, 2, team_warps=4),
    )


@functools.lru_cache(maxsize=4096)
def best_tiling(shape: Shape, sm_count: int) -> PortableTiling:
    """The one that leaves the busiest SM the fewest instructions and bytes."""

    def cycles(tiling: PortableTiling) -> float:
        geometry = tiling.roles.geometry
        ctas = ceil_div(math.prod(tiling.tiles(*shape[:2])), sm_count)
        # For 16 of K: a strip's decode and MMAs, and the copies of x. These are rough counts.
        strip = 24 + 8 * geometry.eights
        return ctas * (geometry.features // STRIP * strip + 3 * geometry.tokens)

    return min(candidates(), key=cycles)
