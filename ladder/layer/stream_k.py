"""Stream-K: the tiles that do not fill a last wave are cut along K, and shared among all CTAs.

Each piece's sums go to a workspace, and a second launch adds them in the order of K. No CTA waits
for another and nothing must be cleared, and every run gives the same bits.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from common.device import dsl, memory, thread
from common.device.cta import Cta
from common.device.shared import SharedPlan
from common.runtime.launch import Kernel, Parameter
from common.sizes import ceil_div
from ladder.layer.epilogue import load_bias, load_scale
from ladder.layer.reduction import QUAD, store
from ladder.step21.schedule import Bands

THREADS = 128
_IN_FLIGHT = 4
"""The pieces that a thread reads at once."""
_SIZES = ("whole_tiles", "shared_tiles", "share", "tile_stages", "stages")


class Sharing(NamedTuple):
    """How a launch deals out its tiles. The shared ones lie end to end, as a line of stages."""

    ctas: int
    whole_tiles: int
    shared_tiles: int
    share: int
    """The stages of that line that each CTA takes."""
    tile_stages: int
    """From one tile to the next in the line. Padding makes each tile start a share."""
    stages: int
    """Of one tile."""

    @property
    def sharers(self) -> int:
        return ceil_div(self.shared_tiles * self.tile_stages, self.share)

    @property
    def slots(self) -> int:
        """Of the workspace. CTA c's piece of shared tile t has slot c + t."""
        return self.sharers + self.shared_tiles - 1

    @property
    def pieces(self) -> int:
        """About how many slots are written. A share that spans two tiles writes two."""
        return self.slots if self.tile_stages % self.share else self.sharers

    def pieces_of(self, cta: int) -> list[tuple[int, int]]:
        """The tile and the number of stages of all that a CTA takes, in order."""
        line = range(self.shared_tiles * self.tile_stages)[cta * self.share :][: self.share]
        shared = Counter(
            at // self.tile_stages for at in line if at % self.tile_stages < self.stages
        )
        whole = [(tile, self.stages) for tile in range(cta, self.whole_tiles, self.ctas)]
        return whole + [(self.whole_tiles + tile, stages) for tile, stages in shared.items()]

    def arguments(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in _SIZES}


def share_out(tiles: int, stages: int, ctas: int, split: int | None) -> Sharing:
    """Cut each tile of the last wave into at most `split` pieces, or with None, share evenly."""
    rest = tiles % ctas
    if split is None:
        share, tile_stages = ceil_div(rest * stages, ctas), stages
    else:
        share = ceil_div(stages, min(split, ctas // max(1, rest)))
        tile_stages = ceil_div(stages, share) * share
    if not rest or share == stages:
        return Sharing(min(tiles, ctas), tiles, 0, stages, stages, stages)
    sharing = Sharing(ctas, tiles - rest, rest, share, tile_stages, stages)
    return sharing if sharing.whole_tiles else sharing._replace(ctas=sharing.sharers)


class Piece(NamedTuple):
    """A `Tile`, and the stages of it that this CTA takes."""

    turn: dsl.Int32
    row: dsl.Int32
    column: dsl.Int32
    exists: dsl.Boolean
    first: dsl.Int32
    stages: dsl.Int32
    slot: dsl.Int32
    """Of the workspace, or −1 for a whole tile."""


@dataclass(frozen=True)
class StreamK(Bands):
    """A CTA takes whole tiles as from `Bands`, and then its share of one tile or two."""

    def parameters(self) -> Mapping[str, Parameter]:
        sizes = dict.fromkeys(_SIZES, Parameter.INT32)
        return {**super().parameters(), **sizes, "workspace": Parameter.POINTER}

    def _tile(self, cta: Cta[Any], turn: dsl.Int32) -> Any:
        args, own = cta.args, thread.cta_index()
        start = own * args.share
        end = dsl.min(start + args.share, args.shared_tiles * args.tile_stages)
        shared = _divide(start, args.tile_stages)
        shared += _divide(turn - args.whole_tiles, thread.cluster_count())
        first = dsl.max(start - shared * args.tile_stages, 0)
        stages = dsl.min(end - shared * args.tile_stages, args.stages) - first

        is_whole = turn < args.whole_tiles
        as_whole = (turn, 0, args.stages, -1)
        as_shared = (args.whole_tiles + shared, first, stages, own + shared)
        index, first, stages, slot = (
            dsl.Int32(dsl.select_(is_whole, a, b)) for a, b in zip(as_whole, as_shared, strict=True)
        )
        tile = super()._tile(cta, index)
        return Piece(turn, tile.row, tile.column, stages > 0, first, stages, slot)


def _divide(a: dsl.Int32, b: dsl.Int32) -> dsl.Int32:
    """Unsigned, because a signed division must also round towards minus infinity."""
    return dsl.Int32(dsl.Uint32(a) // dsl.Uint32(b))


@dataclass(frozen=True)
class Adder(dsl.Fixed):
    """The roles of the second launch. One build serves every size of tile."""

    output: str
    schedule: Bands


@dsl.jit
def add_pieces(roles: Adder, args: Any) -> None:
    """A thread takes four neighbouring threads' sums of each piece: 2 × 2 runs of four features."""
    thread.allow_dependent_launch()  # The next layer may prefetch its weights while this waits.
    cta = Cta(roles, args, SharedPlan({}, {}))
    index = thread.cta_index() * THREADS + thread.index()
    # A slot is [eight tokens, consumer thread], and a consumer's number is (warp, g, t).
    group = _divide(index, args.features >> 1)
    shared, own = _divide(group, args.eights), index - group * (args.features >> 1)
    eight, warp, upper, pair = group - shared * args.eights, own >> 3, own & 4, own & 3
    tile = roles.schedule._tile(cta, args.whole_tiles + shared)
    feature = tile.row * args.features + warp * 16 + upper
    token = tile.column * args.tokens + eight * 8 + pair * 2
    offset = 16 * (eight * 2 * args.features + warp * thread.WARP + upper * 4 + pair)
    first = _divide(shared * args.tile_stages, args.share) + shared
    last = _divide(shared * args.tile_stages + args.stages - 1, args.share) + shared
    thread.wait_for_previous_launch()

    if tile.exists & (token < args.m) & (feature < args.y_columns):
        scale = load_scale(cta)
        biases = [load_bias(cta, feature + i // QUAD * 8 + i % QUAD) for i in range(2 * QUAD)]
        sums = [dsl.Float32(0)] * (4 * QUAD)
        for slot in range(first, last + 1, _IN_FLIGHT):
            sums = add_slots(args, slot, last, offset, sums)
        for each in dsl.range_constexpr(4):
            lower, odd = each // 2, each % 2
            own_biases, wanted = biases[lower * QUAD :][:QUAD], token + odd < args.m
            store(cta, token + odd, feature + 8 * lower, [sums[each::4]], scale, own_biases, wanted)


def add_slots(
    args: Any, first: dsl.Int32, last: dsl.Int32, offset: dsl.Int32, sums: list[dsl.Float32]
) -> list[dsl.Float32]:
    """All the loads come before the first addition, so that their latencies overlap."""
    slot_bytes, zeros = dsl.Int64(4 * args.tokens * args.features), [dsl.Float32(0)] * 4
    pieces = []
    for slot in (first + each for each in range(_IN_FLIGHT)):
        at = args.workspace + dsl.Int64(slot) * slot_bytes + dsl.Int64(offset)
        fours = [
            memory.load_vector_if(slot <= last, "global", at + 64 * g, zeros) for g in range(4)
        ]
        pieces.append([value for four in fours for value in four])
    return [sum(parts, start=total) for total, *parts in zip(sums, *pieces, strict=True)]


@functools.cache
def adding_kernel(roles: Adder) -> Kernel:
    sizes = ("m", "y_columns", "bias_count", "tokens", "features", "eights")
    parameters = {
        **dict.fromkeys(("y", "tensor_scale", "bias"), Parameter.POINTER),
        **dict.fromkeys(sizes, Parameter.INT32),
        **StreamK().parameters(),
    }
    return Kernel("add_pieces", add_pieces, roles, parameters, THREADS)
