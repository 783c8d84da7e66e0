"""The last kernel: each token adds up its experts' rows, in FP32 and in a fixed order."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch

from common.device import dsl, half, memory, thread
from common.runtime.launch import Kernel, Launch, Parameter
from common.sizes import ceil_div
from ladder.experts import instructions
from ladder.experts.instructions import element
from ladder.experts.routing import BAD_INDEX
from ladder.layer.quantizer import KINDS

_THREADS = 128
_FEATURES = 8
"""Of one thread: 16 bytes."""
_ROWS_IN_FLIGHT = 8
WEIGHTS = {
    "weights": Parameter.POINTER,
    **dict.fromkeys(("weight_bytes", "top_k"), Parameter.INT32),
}
"""The parameters of a kernel that calls `load_weight`."""


@dataclass(frozen=True)
class Roles(dsl.Fixed):
    kind: str
    overlaps: bool


def weights_of(weights: torch.Tensor) -> dict[str, Any]:
    return {"weights": weights, "weight_bytes": weights.itemsize, "top_k": weights.shape[-1]}


def launch(
    z: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor, y: torch.Tensor, overlaps: bool
) -> Launch:
    """The launch before it must have waited for the routing."""
    tokens, width = y.shape
    blocks = ceil_div(width, _THREADS * _FEATURES)
    args = {"z": z, "rows": rows, "y": y, "width": width, "blocks": blocks, **weights_of(weights)}
    return Launch(kernel_of(KINDS[y.dtype], overlaps), tokens * blocks, args, overlaps)


@functools.cache
def kernel_of(kind: str, overlaps: bool) -> Kernel:
    parameters = {
        **dict.fromkeys(("z", "rows", "y"), Parameter.POINTER),
        **dict.fromkeys(("width", "blocks"), Parameter.INT32),
        **WEIGHTS,
    }
    return Kernel("weighted_sum", weighted_sum, Roles(kind, overlaps), parameters, _THREADS)


@dsl.jit
def weighted_sum(roles: Roles, args: Any) -> None:
    token, block = instructions.divide(thread.cta_index(), args.blocks)
    feature = (block * _THREADS + thread.index()) * _FEATURES
    sums = [dsl.Float32(0)] * _FEATURES
    for first in range(0, args.top_k, _ROWS_IN_FLIGHT):
        sums = add_rows(roles, args, token, feature, first, sums)
    at = element(element(args.y, token, 2 * args.width), feature, 2)
    memory.store_global_if(feature < args.width, at, half.narrow(sums, roles.kind), "v4.b32")


def add_rows(
    roles: Roles,
    args: Any,
    token: dsl.Int32,
    feature: dsl.Int32,
    first: dsl.Int32,
    sums: list[dsl.Float32],
) -> list[dsl.Float32]:
    """Lane i finds the row and the weight of choice `first + i`, while the GEMM still runs."""
    choice = first + thread.lane() % _ROWS_IN_FLIGHT
    assignment, exists = token * args.top_k + choice, choice < args.top_k
    own = memory.load_global_if(exists, element(args.rows, assignment, 4), "b32")
    own = instructions.choose(exists, own, -1)
    weight = weight_for(own, load_weight(args, assignment, exists, roles.kind))
    instructions.follow_previous_launch(roles.overlaps)

    start, loaded = element(args.z, feature, 2), []
    for lane in range(_ROWS_IN_FLIGHT):
        row = thread.from_lane(own, lane)
        wanted, at = (row >= 0) & (feature < args.width), element(start, row, 2 * args.width)
        loaded.append(memory.load_vector_if(wanted, "global", at, [dsl.Int32(0)] * 4))
    for lane, pairs in enumerate(loaded):
        values = [half.widen(bits, roles.kind) for pair in pairs for bits in (pair, pair >> 16)]
        factor = thread.from_lane(weight, lane)
        sums = [half.fma(value, factor, total) for value, total in zip(values, sums, strict=True)]
    return sums


def load_weight(args: Any, assignment: dsl.Int32, when: dsl.Boolean, kind: str) -> dsl.Float32:
    """The router's weight, which is in FP32 or has the type of x."""
    at, wide = element(args.weights, assignment, args.weight_bytes), args.weight_bytes == 4
    whole = memory.load_global_if(when & wide, at, "b32")
    short = memory.load_global_if(when & (args.weight_bytes == 2), at, "u16")
    return instructions.as_float(whole) + half.widen(short, kind)


def weight_for(choice: dsl.Int32, weight: dsl.Float32) -> dsl.Float32:
    """An assignment with no expert adds nothing, whatever its weight. A bad index adds NaN."""
    other = dsl.select_(choice == BAD_INDEX, dsl.Float32(math.nan), dsl.Float32(0))
    return dsl.Float32(dsl.select_(choice >= 0, weight, other))
