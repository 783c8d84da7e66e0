"""The epilogue for many tiles: scale, add the bias, and leave the stores to TMA.

A warpgroup stages its whole result, so it starts the next tile while the last is still leaving.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from common.device import dsl, fp4, half, memory, named_barrier, thread, tma, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.device.shared import Buffer
from common.runtime.launch import Parameter
from common.runtime.tensor_map import TensorMap
from common.schedule import Tile
from common.sizes import ceil_div
from ladder.layer.kernel import WIDEST, Geometry, first_feature, first_token
from ladder.layer.main_loop import load_terms, rescaled, upper_row
from ladder.step20.geometry import GROUP_WARPS

if TYPE_CHECKING:
    from ladder.layer.tilings import Roles


def load_scale(cta: Cta[Any]) -> dsl.Float32:
    return memory.load_global_float(cta.args.tensor_scale) * fp4.SHORTFALL


def load_bias(cta: Cta[Any], feature: dsl.Int32) -> dsl.Int32:
    """Its bits, or 0 past the end. A layer with no bias has a `bias_count` of 0."""
    args = cta.args
    return memory.load_global_if(
        feature < args.bias_count, args.bias + 2 * dsl.Int64(feature), "u16"
    )


@dataclass(frozen=True)
class Staged(dsl.Fixed):
    rounds: int = 1
    """Stage a tile's tokens in this many parts, to spare shared memory."""
    y: ClassVar[Parameter] = Parameter.TENSOR_MAP

    def divides(self, geometry: Geometry) -> bool:
        return self.rounds > 0 and geometry.tokens / self.rounds in range(8, WIDEST + 1, 8)

    def buffers(self, geometry: Geometry, ring_bytes: int) -> dict[str, Buffer]:
        if not self.divides(geometry):
            raise ValueError(
                f"{geometry.tokens} tokens cannot be stored in {self.rounds} rounds. Each takes a "
                f"multiple of 8, up to {WIDEST}"
            )
        return {"staging": Buffer(geometry.line_bytes // self.rounds, geometry.consumers)}

    def argument(self, geometry: Geometry, y: torch.Tensor) -> Any:
        return TensorMap(y, (geometry.tokens // self.rounds, wgmma.M), wgmma.ROW_BYTES)

    def stretch(self, cta: Cta[Roles], piece: Any) -> tuple[dsl.Int32, dsl.Int32]:
        """The start and the length of this CTA's share of K."""
        stage_k = cta.roles.geometry.stage_k
        return piece.first * stage_k, piece.stages * stage_k

    def consume(self, cta: Cta[Roles], warp: dsl.Int32, tile: Tile) -> None:
        consume_tiles(cta, warp, tile, self.rounds)

    def join(self) -> None:
        """What the loader's warps must do to take part."""


@dsl.jit
def consume_tiles(cta: Cta[Roles], warp: dsl.Int32, piece: Any, rounds: int) -> None:
    roles, scale, cursor = cta.roles, load_scale(cta), Cursor.start()
    while piece.exists:
        upper = first_feature(cta, piece) + upper_row(warp)
        biases = [load_bias(cta, upper), load_bias(cta, upper + 8)]  # The main loop hides the wait.
        terms, (_, length) = load_terms(cta, warp, piece), roles.epilogue.stretch(cta, piece)
        sums, cursor = roles.multiply(cta, warp, terms, cursor, length)
        if piece.slot < 0:
            store_tile(cta, warp, piece, sums, scale, terms, biases, rounds)
        else:
            store_piece(cta, piece, rescaled(cta, sums, terms))
        piece = roles.schedule.next(cta, piece)
    tma.wait_stores_read(0)  # Shared memory must outlive the last store.


@dsl.jit
def store_tile(
    cta: Cta[Roles],
    warp: dsl.Int32,
    tile: Tile,
    sums: list[dsl.Float32],
    scale: dsl.Float32,
    terms: list[Any],
    biases: list[dsl.Int32],
    rounds: int,
) -> None:
    group, tokens = warp // GROUP_WARPS, cta.roles.geometry.tokens // rounds
    for first in dsl.range_constexpr(0, cta.roles.geometry.tokens, tokens):
        these = range(first // 2, (first + tokens) // 2)
        factors = cta.roles.decoder.rescale(terms, scale, these)
        tma.wait_stores_read(0)
        named_barrier.sync_warpgroup(1 + group)
        stage(cta, warp, sums[these.start : these.stop], factors, biases)
        memory.fence_for_async_readers()
        named_barrier.sync_warpgroup(1 + group)
        if warp % GROUP_WARPS == 0 and thread.elect():
            at = (first_feature(cta, tile) + group * wgmma.M, first_token(cta, tile) + first)
            tma.store(cta.args.y, at, cta.shared.staging[group])
            tma.commit_stores()


def store_piece(cta: Cta[Roles], piece: Any, sums: list[dsl.Float32]) -> None:
    """Sums over a part of K go to the workspace just as they lie, 16 bytes from each thread."""
    geometry, left = cta.roles.geometry, cta.args.m - first_token(cta, piece)
    slot = cta.args.workspace + dsl.Int64(piece.slot) * (4 * geometry.tokens * geometry.features)
    first, step = slot + dsl.Int64(16 * thread.index()), 16 * geometry.consumers * thread.WARPGROUP
    for eight in range(geometry.tokens // 8):
        four = sums[4 * eight : 4 * eight + 4]
        memory.store_global_if(left > 8 * eight, first + eight * step, four, "v4.f32")


def stage(
    cta: Cta[Roles],
    warp: dsl.Int32,
    sums: list[dsl.Float32],
    factors: list[dsl.Float32],
    bias_bits: list[dsl.Int32],
) -> None:
    """Transposed, as in step25. The warpgroup's 64 features make one 128-byte row a token."""
    output, lane = cta.roles.output, thread.lane()
    biases = [half.widen(bits, output) for bits in bias_bits]
    values = [half.fma(value, factors[i], biases[i // 2 % 2]) for i, value in enumerate(sums)]
    pairs = half.narrow(values, output)
    buffer = cta.shared.staging[warp // GROUP_WARPS]
    token, chunk = lane // 16 * 8 + lane % 8, warp % GROUP_WARPS * 2 + lane // 8 % 2
    first = buffer + memory.swizzled(token, chunk, wgmma.ROW_BYTES)
    for block in range(ceil_div(len(pairs), 4)):  # Of 16 tokens, or at the end of 8.
        address = first + 16 * block * wgmma.ROW_BYTES
        memory.store_transposed_matrices(address, pairs[4 * block : 4 * block + 4])
