"""The epilogue for few tiles: the CTAs of a cluster split K, and add up in a fixed order.

Each CTA writes its sums to its own shared memory as [token, feature]. Then each takes some tokens,
reads their sums from all the others, and stores whole rows of y. There is no atomic and no
workspace, so every run gives the same bits.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from common.device import dsl, half, memory, named_barrier, thread
from common.device.cta import Cta
from common.device.ring import Cursor
from common.device.shared import Buffer
from common.runtime.launch import Parameter
from common.schedule import Tile
from ladder.layer.epilogue import load_bias, load_scale
from ladder.layer.kernel import Geometry, first_feature, first_token
from ladder.layer.main_loop import load_terms, rescaled, upper_row

if TYPE_CHECKING:
    from ladder.layer.tilings import Roles

QUAD = 4
"""A thread adds up this many neighbouring features of a token."""


def pitch(geometry: Geometry) -> int:
    """Bytes from one token's sums to the next. The padding spreads writes over all banks."""
    return 4 * (geometry.features + QUAD)


@dataclass(frozen=True)
class Reduced(dsl.Fixed):
    most_split: int = 4
    """The split is the cluster's size, which the launch chooses. One build serves up to this."""
    in_flight: int = 1
    """The tokens that a thread reads at once, to cover the latency of the other CTAs' memory."""
    y: ClassVar[Parameter] = Parameter.POINTER

    def buffers(self, geometry: Geometry, ring_bytes: int) -> dict[str, Buffer]:
        if geometry.tokens * pitch(geometry) > ring_bytes:
            raise ValueError(
                f"the sums of {geometry.tokens} tokens do not fit where the operands were. Take "
                "fewer tokens, or a persistent tiling"
            )
        return {}

    def argument(self, geometry: Geometry, y: torch.Tensor) -> Any:
        return y

    def stretch(self, cta: Cta[Roles], tile: Tile) -> tuple[dsl.Int32, dsl.Int32]:
        """The start and the length of this CTA's share of K. Past the end, TMA reads zeros."""
        return cta.rank * cta.args.k, cta.args.k

    def consume(self, cta: Cta[Roles], warp: dsl.Int32, tile: Tile) -> None:
        consume_one_tile(cta, warp, tile, self)

    def join(self) -> None:
        thread.meet_cluster()  # A cluster's barrier counts every thread.


@dsl.jit
def consume_one_tile(cta: Cta[Roles], warp: dsl.Int32, tile: Tile, sizes: Reduced) -> None:
    geometry = cta.roles.geometry
    across = geometry.features // QUAD
    down = geometry.consumer_warps * thread.WARP // across
    quad = thread.index() % across * QUAD
    feature = first_feature(cta, tile) + quad
    scale, biases = load_scale(cta), [load_bias(cta, feature + i) for i in range(QUAD)]

    terms = load_terms(cta, warp, tile)
    sums, _ = cta.roles.multiply(cta, warp, terms, Cursor.start(), cta.args.k)
    named_barrier.sync(1, geometry.consumer_warps)  # The sums go where the operands were.
    write_sums(cta, warp, rescaled(cta, sums, terms))
    thread.sync_cluster()

    before = first_token(cta, tile)
    count, stride = dsl.min(cta.args.m - before, geometry.tokens), down * thread.cluster_size()
    for first in range(thread.index() // across + cta.rank * down, count, stride * sizes.in_flight):
        tokens = [first + turn * stride for turn in range(sizes.in_flight)]
        parts = read_sums(cta, tokens, count, quad, sizes.most_split)
        for turn in dsl.range_constexpr(sizes.in_flight):
            wanted = (tokens[turn] < count) & (feature < cta.args.y_columns)
            store(cta, before + tokens[turn], feature, parts[turn], scale, biases, wanted)


def write_sums(cta: Cta[Roles], warp: dsl.Int32, sums: list[dsl.Float32]) -> None:
    step = pitch(cta.roles.geometry)
    first = cta.shared.x[0] + thread.lane() % 4 * 2 * step + 4 * upper_row(warp)
    for index, value in enumerate(sums):
        token, lower = index // 4 * 8 + index % 2, index // 2 % 2
        memory.store_shared_word(first + (token * step + lower * 8 * 4), value)


def read_sums(
    cta: Cta[Roles], tokens: list[dsl.Int32], count: dsl.Int32, quad: dsl.Int32, most: int
) -> list[list[list[dsl.Float32]]]:
    """For each token, four sums from each rank. A rank that the cluster lacks gives zeros."""
    split, step = thread.cluster_size(), pitch(cta.roles.geometry)
    starts = [memory.in_cta(cta.shared.x[0] + 4 * quad, dsl.min(r, split - 1)) for r in range(most)]
    return [
        [
            memory.load_vector_if(
                (token < count) & (split > rank),
                "shared::cluster",
                start + token * step,
                [dsl.Float32(0)] * QUAD,
            )
            for rank, start in enumerate(starts)
        ]
        for token in tokens
    ]


def store(
    cta: Cta[Any],
    token: dsl.Int32,
    feature: dsl.Int32,
    parts: list[list[dsl.Float32]],
    scale: dsl.Float32,
    biases: list[dsl.Int32],
    when: dsl.Boolean,
) -> None:
    output = cta.roles.output
    values = [
        half.fma(sum(rest, start=first), scale, half.widen(bias, output))
        for bias, first, *rest in zip(biases, *parts, strict=True)
    ]
    index = dsl.Int64(token) * dsl.Int64(cta.args.y_columns) + dsl.Int64(feature)
    memory.store_global_if(when, cta.args.y + 2 * index, half.narrow(values, output), "v2.b32")
