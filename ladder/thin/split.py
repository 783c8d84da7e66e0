"""Split-K: a cluster computes one tile, and each of its CTAs takes one stretch of K.

The CTAs add up their sums through each other's shared memory, in the order of their ranks. There
are no atomics and there is no workspace, so every run gives the same bits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Self

from common.device import dsl, memory, thread
from common.device.ring import Cursor
from common.runtime import gpu
from common.runtime.operands import Problem
from common.schedule import Tile
from common.sizes import ceil_div
from ladder.thin.kernel import (
    LANE_SUMS,
    load_stage,
    place_of_sum,
    real_tokens,
    store_row,
    store_sums,
)
from ladder.thin.roles import ThinCta, ThinGeometry, WholeK

MOST_SPLIT = 8
"""The largest cluster that every GPU with clusters can launch."""

_ROUND_TRIP_K = 1024
"""About what a ring holds. A start, or an adding up, takes as long as streaming this much."""


def stretch_length(k: int, stage_k: int, split: int) -> int:
    """Whole stages. The last stretch may run past the end of K, where TMA reads zeros."""
    return ceil_div(ceil_div(k, stage_k), split) * stage_k


def most_stretches(k: int) -> int:
    return min(MOST_SPLIT, max(1, k // _ROUND_TRIP_K))


def clusters_at_once(split: int, problem: Problem, geometry: ThinGeometry) -> int:
    """A cluster must fit in one GPC, so some sizes leave SMs idle. The driver knows how many."""
    room = problem.sm_count * geometry.ctas_an_sm
    if split > 1 and problem.c.is_cuda:
        device = gpu.gpu_at(problem.c.device.index)
        return min(room // split, gpu.clusters_that_fit(device, split, geometry.shared.bytes))
    # On an H100, pairs use every SM, and clusters of three, four or eight use seven in eight.
    return room // split if split <= 2 else room * 7 // 8 // split


@dataclass(frozen=True)
class SplitK(WholeK):
    """The cluster's size is an attribute of the launch, so one build serves every split."""

    split: int = field(default=0, metadata=dsl.HOST_ONLY)
    """The CTAs that share a tile, or 0 to choose by the shape and the GPU."""

    def __post_init__(self) -> None:
        if self.split not in range(MOST_SPLIT + 1):
            raise ValueError(
                f"split is {self.split}, and must be from 1 to {MOST_SPLIT}, which is the largest "
                "cluster, or 0 to have it chosen"
            )

    def stretches(self, problem: Problem, geometry: ThinGeometry) -> tuple[int, int]:
        split = self.split or self.choose(problem, geometry)
        return split, stretch_length(problem.k, geometry.stage_k, split)

    def settled(self, problem: Problem, geometry: ThinGeometry) -> Self:
        return replace(self, split=self.stretches(problem, geometry)[0])

    def choose(self, problem: Problem, geometry: ThinGeometry) -> int:
        """The split whose waves take the least time. For few tiles, it is the largest that fits."""
        tiles = math.prod(problem.tiles(geometry))
        costs = {}
        for split in range(1, most_stretches(problem.k) + 1):
            if at_once := clusters_at_once(split, problem, geometry):
                length = stretch_length(problem.k, geometry.stage_k, split)
                overhead = _ROUND_TRIP_K * (1 if split == 1 else 2)
                costs[split] = ceil_div(tiles, at_once) * (length + overhead)
        return min(costs, key=costs.__getitem__)


def load_own_stretch(cta: ThinCta, tile: Tile, k: dsl.Int32, cursor: Cursor) -> None:
    """To the rest of the kernel, K is one stretch."""
    load_stage(cta, tile, cta.rank * cta.args.k + k, cursor)


@dsl.jit
def add_up_and_store(cta: ThinCta, tile: Tile, scale: dsl.Float32) -> None:
    """Each token has one owner among the cluster's warps, which adds up and stores its sums."""
    split, warp = thread.cluster_size(), thread.index() // thread.WARP
    if split == 1:
        store_sums(cta, tile, scale)
    else:
        thread.sync_cluster()
        owners = cta.roles.geometry.warps * split
        for token in range(warp * split + cta.rank, real_tokens(cta, tile), owners):
            store_row(cta, tile, token, add_up(cta, token, split), scale)
        thread.meet_cluster()  # No CTA may leave while another still reads it.


def add_up(cta: ThinCta, token: dsl.Int32, split: dsl.Int32) -> list[dsl.Float32]:
    """This lane's four totals. The loads are predicated, so that all of them travel at once."""
    place = place_of_sum(cta, token, thread.lane() * LANE_SUMS)
    zeros = [dsl.Float32(0)] * LANE_SUMS
    parts = []
    for rank in range(MOST_SPLIT):
        address = memory.in_cta(place, dsl.min(rank, split - 1))
        parts.append(memory.load_vector_if(rank < split, "shared::cluster", address, zeros))
    totals = parts[0]
    for part in parts[1:]:
        totals = [total + value for total, value in zip(totals, part, strict=True)]
    return totals
