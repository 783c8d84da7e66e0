"""The ladder of the experts' notebooks. Each rung computes the whole block, with one idea more.

A rung takes a call and the experts, and returns the work to be timed. Whatever its kernels do not
yet do is left to torch, so the first four need every index to name an expert.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import torch

from common.runtime.launch import Launch, Plan
from common.runtime.targets import SM90, Target
from ladder.experts import block as blocks
from ladder.experts import choice, reference, spread, weighted_sum, weights
from ladder.experts.methods import Hopper, Method
from ladder.experts.weights import Call, Weights
from ladder.layer import eager
from ladder.layer.packing import PackedWeight
from ladder.running import execution

Work: TypeAlias = Callable[[], torch.Tensor]
Rung: TypeAlias = Callable[[Call, Weights], Work]

ONE_TILE = Hopper(64, 64, stage_k=128, batch=4, early=False)
"""Until the tiles are made to suit the experts, every one has 64 rows."""


def a_launch_each(call: Call, block: Weights) -> Work:
    """`ladder.linear` twice for each busy expert. The host reads the routing, before the work."""
    (x, index, factors), (gate_up, down, intermediate, _) = call, block
    if gate_up.bias is not None or down.bias is not None or gate_up.scales.diff().any():
        raise ValueError("this rung takes no biases, and one tensor scale for a gate and its up")
    order = index.flatten().argsort()
    counts = index.flatten().bincount(minlength=len(down.panels)).tolist()
    tokens, rows = order // index.shape[1], order.argsort().view(index.shape)

    def each_expert(x: torch.Tensor, projection: weights.Projection, n: int) -> torch.Tensor:
        exponents, results = projection.panels.new_empty(n), []  # Only FP8 reads them.
        for panels, scales, own in zip(*projection[:2], torch.split(x, counts), strict=True):
            if len(own):
                weight = PackedWeight(panels, exponents, scales[0], x.shape[1])
                results.append(eager.packed_linear(own, weight, None, fp8=False))
        return torch.cat(results)

    def work() -> torch.Tensor:
        h = _gate(each_expert(x[tokens], gate_up, 2 * intermediate), block)
        return _weighted_sum(each_expert(h, down, x.shape[1]), rows, factors)

    return work


def grouped(call: Call, block: Weights, gathers: bool = False, gated: bool = False) -> Work:
    """The routing kernel and two grouped GEMMs. The first may gather x, and apply the gate."""
    (x, index, factors), target = call, blocks.sized(SM90, call.x.device)

    def launch(launch: Launch) -> None:
        execution.run(Plan(launch.kernel.name, SM90, x.device, [launch]))

    def work() -> torch.Tensor:
        route, tables = ONE_TILE.route(index, len(block.down.panels), target)
        launch(route)
        rows = len(tables.tokens)
        first = x if gathers else x.index_select(0, tables.tokens.clamp(0, len(x) - 1))
        h = x.new_empty((rows, block.intermediate * (1 if gated else 2)))
        activation = block.activation if gated else None
        launch(ONE_TILE.gemm(first, block.gate_up, tables, h, target, gathers, activation))
        h, z = h if gated else _gate(h, block), x.new_empty((rows, x.shape[1]))
        launch(ONE_TILE.gemm(h, block.down, tables, z, target))
        return _weighted_sum(z, tables.rows, factors)

    return work


def by(method: Method) -> Rung:
    return lambda call, block: lambda: blocks.run(method, call, block)[0]


def suited_tiles(call: Call, block: Weights) -> Work:
    return by(choice.best_tiles(call.index.numel(), len(block.down.panels)))(call, block)


def finished(call: Call, block: Weights) -> Work:
    return functools.partial(blocks.experts, call, block)


@dataclass(frozen=True)
class Copied(Hopper):
    """The rung that does not pay: a kernel copies the tokens into rows, for TMA to load."""

    def launches(self, call: Call, block: Weights, y: torch.Tensor, target: Target) -> list[Launch]:
        route, tables = self.route(call.index, len(block.down.panels), target)
        h, z = (y.new_empty((len(tables.tokens), n)) for n in (block.intermediate, y.shape[1]))
        return [
            route,
            spread.launch(call.x, tables.rows, z),  # z is free until the second GEMM.
            self.gemm(z, block.gate_up, tables, h, target, False, block.activation),
            replace(self.gemm(h, block.down, tables, z, target), scratch=()),
            weighted_sum.launch(z, tables.rows, call.weights, y, target.has_pdl),
        ]


def _gate(both: torch.Tensor, block: Weights) -> torch.Tensor:
    gate, up = both.view(len(both), -1, 2, weights.HALF_STRIP).unbind(2)
    return (reference.activate(gate, block.activation) * up).flatten(1)


def _weighted_sum(z: torch.Tensor, rows: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    own = z.index_select(0, rows.flatten()).view(*rows.shape, -1)
    return torch.bmm(factors[:, None].to(z.dtype), own)[:, 0]


_WIDE, _SQUARE = Hopper(256, 32, stage_k=64), Hopper(192, 32, stage_k=64, consumers=3)
TRIALS = {
    "256 × 128, gathered": _WIDE,
    "256 × 128, copied": Copied(**vars(_WIDE)),
    "192 × 192, gathered": _SQUARE,
    "192 × 192, copied": Copied(**vars(_SQUARE)),
}
"""Ways to treat heavy experts. A tile is rows × features."""

RUNGS: dict[str, Rung] = {
    "1 a launch each": a_launch_each,
    "2 one launch": grouped,
    "3 gather": functools.partial(grouped, gathers=True),
    "4 gate": functools.partial(grouped, gathers=True, gated=True),
    "5 weighted sum": by(ONE_TILE),
    "6 suited tiles": suited_tiles,
    "7 few tokens": finished,
}
