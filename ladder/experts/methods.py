"""The ways to compute the block. Each turns a call into launches."""

from __future__ import annotations

import abc
from dataclasses import dataclass, replace

import torch

from common.device import wgmma
from common.runtime.launch import Launch
from common.runtime.targets import SM90, Target
from common.runtime.tensor_map import TensorMap
from common.sizes import ceil_div
from ladder.experts import epilogue, grouped, portable, routing, unsorted, weighted_sum
from ladder.experts.routing import Routing
from ladder.experts.weights import Activation, Call, Projection, Weights
from ladder.layer.kernel import PANEL_PIECES, PIECE_BYTES
from ladder.layer.packing import SIDE
from ladder.layer.portable import Geometry
from ladder.layer.program import decoder_for


class Method(abc.ABC):
    @abc.abstractmethod
    def launches(self, call: Call, block: Weights, y: torch.Tensor, target: Target) -> list[Launch]:
        """Those that fill y."""


@dataclass(frozen=True)
class Unsorted(Method):
    """Each assignment reads its expert's weights for itself."""

    warps: tuple[int, int] = (8, 16)

    def launches(self, call: Call, block: Weights, y: torch.Tensor, target: Target) -> list[Launch]:
        (x, index, weights), decoder = call, decoder_for(y.dtype)
        h = x.new_empty((index.numel(), block.intermediate))
        first, second = (
            unsorted.Roles(not i, self.warps[i], decoder, target.has_pdl) for i in (0, 1)
        )
        return [
            unsorted.launch(first, x, block.gate_up, index, weights, block.activation, h),
            unsorted.launch(second, h, block.down, index, weights, block.activation, y),
        ]


@dataclass(frozen=True)
class Sorted(Method):
    """Route, multiply twice and add up. A tile has up to `tokens` rows, in boxes of `box`."""

    tokens: int
    box: int

    def launches(self, call: Call, block: Weights, y: torch.Tensor, target: Target) -> list[Launch]:
        route, tables = self.route(call.index, len(block.down.panels), target)
        h, z = (y.new_empty((len(tables.tokens), n)) for n in (block.intermediate, y.shape[1]))
        return [
            route,
            self.gemm(call.x, block.gate_up, tables, h, target, True, block.activation),
            self.gemm(h, block.down, tables, z, target),
            weighted_sum.launch(z, tables.rows, call.weights, y, target.has_pdl),
        ]

    def route(self, index: torch.Tensor, experts: int, target: Target) -> tuple[Launch, Routing]:
        return routing.launch(index, experts, self.tokens, self.box, target)

    @abc.abstractmethod
    def gemm(
        self,
        x: torch.Tensor,
        projection: Projection,
        tables: Routing,
        y: torch.Tensor,
        target: Target,
        gathers: bool = False,
        activation: Activation | None = None,
    ) -> Launch:
        """One grouped GEMM, into sorted rows. If it `gathers`, x has a row for each token."""


@dataclass(frozen=True)
class Hopper(Sorted):
    """The other sizes are those of `grouped.Geometry`."""

    stage_k: int
    consumers: int = 2
    ctas_an_sm: int = 1
    batch: int = 2
    early: bool = True
    """A GEMM of sorted rows starts before the last launch ends, which must not be the routing."""

    def roles(self, gathers: bool, gated: bool, dtype: torch.dtype) -> grouped.Roles:
        """With all the stages that fit."""
        loaders = 4 if self.ctas_an_sm == 1 else 2
        sizes = self.tokens, self.stage_k, 0, self.consumers, self.batch
        geometry = grouped.Geometry(
            *sizes, box=self.box, loaders=loaders, ctas_an_sm=self.ctas_an_sm
        )
        roles = grouped.Roles(geometry, gathers, gated, decoder_for(dtype))
        room = (SM90.shared_bytes + 1024) // self.ctas_an_sm - 2048
        room -= roles.shared.buffers["staging"].bytes
        stages = room // (roles.lines * geometry.line_bytes + geometry.weight_bytes)
        if stages < loaders and gathers:
            geometry = replace(geometry, loaders=stages)
        return replace(roles, geometry=replace(geometry, stages=stages))

    def gemm(
        self,
        x: torch.Tensor,
        projection: Projection,
        tables: Routing,
        y: torch.Tensor,
        target: Target,
        gathers: bool = False,
        activation: Activation | None = None,
    ) -> Launch:
        roles = self.roles(gathers, bool(activation), x.dtype)
        geometry, panels = roles.geometry, projection.panels
        blocks = ceil_div(panels.shape[1], geometry.consumers)
        pieces = panels.view(*panels.shape[:2], -1, PIECE_BYTES)
        box = (1, geometry.consumers, geometry.panels * PANEL_PIECES, PIECE_BYTES)
        args = {
            "x": x if gathers else TensorMap(x, (self.box, SIDE), wgmma.ROW_BYTES),
            "weights": TensorMap(pieces, box),
            "y": TensorMap(y, (self.box, roles.output_bytes // 2), roles.output_bytes),
            "tiles": tables.tiles,
            "tokens": tables.tokens,
            "most_tiles": len(tables.tiles),
            "blocks": blocks,
            "k": x.shape[1],
            "early": int(self.early and not gathers),
            **epilogue.arguments(projection, activation),
        }
        ctas = min(len(tables.tiles) * blocks, self.ctas_an_sm * target.sm_count)
        return Launch(grouped.kernel_of(roles), ctas, args, dependent=True, scratch=(y,))


@dataclass(frozen=True)
class Portable(Sorted):
    """The other sizes are those of the portable layer's `Geometry`."""

    strips: int
    teams: int
    team_warps: int

    def gemm(
        self,
        x: torch.Tensor,
        projection: Projection,
        tables: Routing,
        y: torch.Tensor,
        target: Target,
        gathers: bool = False,
        activation: Activation | None = None,
    ) -> Launch:
        geometry = Geometry(self.tokens, self.strips, self.teams, self.team_warps)
        roles = portable.Roles(geometry, bool(activation), decoder_for(x.dtype), target.has_pdl)
        n = y.shape[1] * (2 if activation else 1)
        blocks = ceil_div(n, geometry.features)
        args = {
            "x": x,
            "panels": projection.panels,
            "y": y,
            "tiles": tables.tiles,
            "tokens": tables.tokens,
            "most_tiles": len(tables.tiles),
            "blocks": blocks,
            "n": n,
            "k": x.shape[1],
            "gathers": int(gathers),
            "expert_bytes": projection.panels.stride(0),
            **epilogue.arguments(projection, activation),
        }
        ctas = len(tables.tiles) * blocks
        return Launch(portable.kernel_of(roles), ctas, args, target.has_pdl, scratch=(y,))
