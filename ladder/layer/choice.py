"""Which tiling is fastest for a shape on a Hopper.

One model serves them all. `work_of` counts what the busiest SM must do, and `estimate` prices it
with the costs that `python -m ladder.hopper fit-choices` fits to times measured on an H100.
"""

from __future__ import annotations

import functools
import json
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from common.limits.model import blend
from common.nvfp4.elements import NVFP4_BYTES
from common.paths import DATA
from common.runtime.gpu import Gpu, clusters_that_fit
from common.sizes import Shape, ceil_div
from ladder.layer.portable import STRIP
from ladder.layer.tilings import HALF_AN_SM, WHOLE_SM, Tiling, persistent, split

FITTED = DATA / "choices.json"
_CLUSTERS = (1, 2, 3, 4)
_PIECES = (1, 2, 3, 4, 6, 8, 16, None)


class Room(NamedTuple):
    """How many clusters of 1, 2, 3 and 4 CTAs a GPU runs at once, by the shared memory of each."""

    whole_sm: tuple[int, ...]
    half_an_sm: tuple[int, ...]


class Work(NamedTuple):
    """What a tiling asks of the busiest SM and of memory. The fitter passes arrays."""

    tokens: Any
    fp8: Any
    persistent: Any
    length: Any
    """The K that its warpgroups multiply between them, in 1024s."""
    together: Any
    """The warpgroups that it runs at once."""
    waves: Any
    stored: Any
    """Thousands of sums in the tiles that it finishes."""
    exchanges: Any
    """Its CTAs add up across a cluster."""
    rows: Any
    """The 128-byte rows of x that it asks TMA for, in 16s."""
    missing: Any
    """Those of them that lie past M. TMA takes longer to clear such a row than to load one."""
    weights: Any
    """Megabytes, for the whole GPU."""
    workspace: Any
    """Megabytes of stream-K's sums, for the whole GPU."""
    pieces: Any
    """The most pieces that stream-K adds up for one tile."""
    scattered: Any
    """The share of `length` in which CTAs are at different places along K."""
    cold: Any
    """It fills an SM, so it cannot set up while the launch before it runs."""
    rounded: Any
    """Millions of values in FP8's pass."""


class Costs(NamedTuple):
    """In µs, for each unit of `Work` that it is multiplied by."""

    decode: float
    decode_token: float
    mma_token: float
    fp8_decode: float
    fp8_token: float
    alone: float
    fp8_alone: float
    read: float
    row: float
    missing_row: float
    start: float
    wave: float
    store: float
    exchange: float
    add: float
    workspace: float
    piece: float
    scatter: float
    cold_start: float
    rounding: float
    rounding_start: float


def estimate(work: Work, costs: Costs) -> Any:
    # The decode bounds a narrow MMA, and the tensor cores a wide one.
    fixed = np.where(work.fp8, costs.fp8_decode, costs.decode)
    decode = fixed + np.where(work.fp8, costs.fp8_token, costs.decode_token) * work.tokens
    pace = longest(decode, costs.mma_token * work.tokens / (1 + work.fp8))
    alone = np.where(work.fp8, costs.fp8_alone, costs.alone) * (work.together == 1)
    slowed = 1 + alone + costs.scatter * work.scattered
    copying = costs.row * work.rows + costs.missing_row * work.missing
    busy = longest(work.length * pace * slowed, costs.read * work.weights, copying)

    clustered = costs.start + costs.wave * (work.waves - 1) + costs.exchange * work.exchanges
    ends = np.where(work.persistent, costs.store * work.stored, clustered)
    adding = costs.add + costs.piece * work.pieces + costs.workspace * work.workspace
    rounding = costs.rounding_start + costs.rounding * work.rounded
    launches = costs.cold_start * work.cold + adding * (work.pieces > 0) + rounding * work.fp8
    return busy + ends + launches


def longest(*times: Any) -> Any:
    """Things overlap well only if one is much the longest."""
    return blend(times, sharpness=6)


def check_work(shape: Shape, sm_count: int) -> None:
    if min(*shape, sm_count) < 1:
        raise ValueError(f"M, N, K and the SMs must be above 0, not {shape} and {sm_count}")


def work_of(tiling: Tiling, shape: Shape, sm_count: int, room: Room | None = None) -> Work:
    check_work(shape, sm_count)
    if tiling.cluster not in _CLUSTERS:
        raise ValueError(f"the model prices clusters of up to {_CLUSTERS[-1]} CTAs")
    (m, n, k), geometry = shape, tiling.roles.geometry
    tiles, sums = math.prod(tiling.tiles(m, n)), min(m, geometry.tokens) * geometry.features
    workspace, pieces, scattered, waves, at_once = 0.0, 0, 0.0, 1, 1
    if tiling.is_persistent:
        plan = tiling.sharing(shape, sm_count)
        finished = ceil_div(plan.whole_tiles, plan.ctas)
        length = (finished * plan.stages + plan.share * bool(plan.shared_tiles)) * geometry.stage_k
        if plan.shared_tiles:
            workspace, pieces = 4e-6 * sums * plan.pieces, ceil_div(plan.stages, plan.share)
            scattered = bool(plan.tile_stages % plan.share) * plan.share * geometry.stage_k / length
    else:
        whole_sm, half_an_sm = room or recorded_room(sm_count)
        per_sm = 2 if tiling.roles.shared.bytes <= HALF_AN_SM else 1
        fit = max(1, (half_an_sm if per_sm == 2 else whole_sm)[tiling.cluster - 1])
        waves, finished = ceil_div(tiles, fit), ceil_div(tiles * per_sm, fit)
        length, at_once = finished * tiling.stretch(k), min(per_sm, finished)
    # Only the last column of tiles passes M, and at least one of the SM's tiles may lie in it.
    lines = length / tiling.roles.line_k / 16
    in_last = lines / max(1, min(finished, ceil_div(m, geometry.tokens)))
    return Work(
        geometry.tokens,
        tiling.is_fp8,
        tiling.is_persistent,
        length * geometry.consumers / 1024,
        at_once * geometry.consumers,
        waves,
        finished * sums / 1e3,
        tiling.cluster > 1,
        lines * geometry.tokens,
        in_last * (-m % geometry.tokens),
        n * k * NVFP4_BYTES / 1e6,
        workspace,
        pieces,
        scattered,
        tiling.roles.shared.bytes > HALF_AN_SM,
        tiling.is_fp8 * m * k / 1e6,
    )


def microseconds(tiling: Tiling, shape: Shape, sm_count: int, room: Room | None = None) -> float:
    """An estimate that is good for ranking. docs/layer.md gives its error."""
    return float(estimate(work_of(tiling, shape, sm_count, room), Costs(**fitted()["linear"])))


def is_for_portable(shape: Shape, sm_count: int) -> bool:
    """Up to 16 tokens the portable kernel is the faster, if its strips keep most SMs busy."""
    return shape[0] <= 16 and ceil_div(shape[1], STRIP) >= 0.75 * sm_count


@functools.lru_cache(maxsize=4096)
def best_tiling(shape: Shape, sm_count: int, fp8: bool = False, room: Room | None = None) -> Tiling:
    tilings, works = zip(*options(shape, sm_count, fp8, room).items(), strict=True)
    best: Tiling = tilings[estimate(stacked(works), Costs(**fitted()["linear"])).argmin()]
    return best


def options(shape: Shape, sm_count: int, fp8: bool, room: Room | None) -> dict[Tiling, Work]:
    """The candidates with their work, less those that a simpler one equals at this shape."""
    found: dict[tuple[int, Work], Tiling] = {}
    for tiling in candidates(fp8):
        found.setdefault((id(tiling.roles), work_of(tiling, shape, sm_count, room)), tiling)
    return {tiling: work for (_, work), tiling in found.items()}


def stacked(works: Any) -> Work:
    return Work(*np.array(works, dtype=float).T)


@functools.cache
def candidates(fp8: bool = False) -> tuple[Tiling, ...]:
    if fp8:
        few = [split(tokens, 1, HALF_AN_SM, fp8=True) for tokens in (16, 32, 64)]
        few += [split(128, fp8=True)]
        widths = (*range(128, 257, 8), 288, 320, 336, 352)
        many = [persistent(tokens, fp8=True) for tokens in widths]
    else:
        few = [split(tokens, 1, HALF_AN_SM) for tokens in (16, 32, 48, 64)]
        few += [split(tokens, 1) for tokens in (96, 128, 144)]
        few += [split(tokens) for tokens in (96, 128, 136, 176, 208)]
        many = [persistent(tokens) for tokens in (*range(48, 257, 16), 336)]
    return (
        *(replace(tiling, split=parts) for tiling in many for parts in _PIECES),
        *(replace(tiling, split=parts) for tiling in few for parts in _CLUSTERS),
    )


@functools.cache
def room_of(gpu: Gpu) -> Room:
    def counts(size: int, per_sm: int) -> tuple[int, ...]:
        """The driver counts no clusters of one CTA, which fit on any SM."""
        return per_sm * gpu.sm_count, *(clusters_that_fit(gpu, n, size) for n in _CLUSTERS[1:])

    return Room(counts(WHOLE_SM, 1), counts(HALF_AN_SM, 2))


@functools.cache
def recorded_room(sm_count: int) -> Room:
    """With no driver to ask: what our H100's said, in proportion to the SMs."""
    room = Room(*fitted()["room"])
    return Room(*(tuple(n * sm_count // room.whole_sm[0] for n in counts) for counts in room))


@functools.cache
def fitted() -> dict[str, Any]:
    content: dict[str, Any] = json.loads(FITTED.read_bytes())
    return content
