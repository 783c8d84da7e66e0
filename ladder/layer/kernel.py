"""The layer's sizes and skeleton: one lane loads, and warpgroups dequantise and multiply.

As in step25, the weights are the MMA's A, and x is its B.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from common.device import dsl, mbarrier, memory, thread, tma, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.schedule import Tile
from common.sizes import ceil_div
from ladder.layer.packing import PANEL_BYTES, SIDE
from ladder.step20.geometry import GROUP_WARPS

if TYPE_CHECKING:
    from ladder.layer.tilings import Roles

_ACCUMULATORS_THAT_FIT = 64
"""With more than this in a thread, the consumers need the loader's registers."""
PIECE_BYTES = 256
"""A side of a TMA box holds at most 256 elements, so a panel is described as nine pieces."""
PANEL_PIECES = PANEL_BYTES // PIECE_BYTES
WIDEST = 256
"""The most tokens in one MMA, and in one TMA box."""
_LOADER_REGISTERS, _CONSUMER_REGISTERS = 40, 232


@dataclass(frozen=True)
class Geometry(dsl.Fixed):
    """A CTA computes `features` outputs, one for each row of the weights, for `tokens` of x's."""

    tokens: int
    stage_k: int
    stages: int
    consumers: int = 2
    """Warpgroups that each decode and multiply 64 rows of the weights. The next warp loads."""
    batch: int = 2
    """The MMAs along K that are decoded and committed together."""

    def __post_init__(self) -> None:
        if self.tokens not in (*range(8, WIDEST + 1, 8), *range(WIDEST, 2 * WIDEST + 1, 16)):
            raise ValueError(
                f"tokens is {self.tokens}, and must be a multiple of 8 up to {WIDEST}, or of 16 "
                f"from there to {2 * WIDEST}"
            )
        if self.stage_k % SIDE or min(self.stage_k, self.consumers, self.batch) < 1:
            raise ValueError(f"{self} needs sizes above 0, and a stage_k of whole {SIDE}s")

    @property
    def consumer_warps(self) -> int:
        return self.consumers * GROUP_WARPS

    @property
    def trades_registers(self) -> bool:
        return self.tokens // 2 > _ACCUMULATORS_THAT_FIT

    @property
    def threads(self) -> int:
        """Only a whole warpgroup can give up registers."""
        loader = thread.WARPGROUP if self.trades_registers else thread.WARP
        return self.consumers * thread.WARPGROUP + loader

    @property
    def features(self) -> int:
        return self.consumers * wgmma.M

    @property
    def mma_tokens(self) -> int:
        """A tile that is too wide for one MMA takes two, which share each decode."""
        return self.tokens // ceil_div(self.tokens, WIDEST)

    @property
    def panels(self) -> int:
        """Along K, in a stage."""
        return self.stage_k // SIDE

    @property
    def weight_bytes(self) -> int:
        """Of one stage."""
        return self.consumers * self.panels * PANEL_BYTES

    @property
    def line_bytes(self) -> int:
        """A stage of x is made of lines: one 128-byte row for each token."""
        return self.tokens * wgmma.ROW_BYTES


@dsl.jit
def linear(roles: Roles, args: Any) -> None:
    geometry = roles.geometry
    # With the shuffle, ptxas keeps the base. Without it, each stage asks a slow register for it.
    cta = Cta(roles, args, roles.shared, base=thread.uniform(memory.shared_base()))
    warp = thread.uniform(thread.index() // thread.WARP)
    tile = roles.schedule.first(cta)

    if thread.index() == 0:
        cta.init_barriers()
    if warp == geometry.consumer_warps and thread.elect():
        prefetch(cta, tile)
    thread.sync_cta()
    thread.wait_for_previous_launch()
    thread.allow_dependent_launch()

    if warp < geometry.consumer_warps:
        if dsl.const_expr(geometry.trades_registers):
            thread.claim_registers(_CONSUMER_REGISTERS)
        roles.epilogue.consume(cta, warp, tile)
    else:
        if dsl.const_expr(geometry.trades_registers):
            thread.release_registers(_LOADER_REGISTERS)
        if warp == geometry.consumer_warps and thread.elect():
            run_loader(cta, tile)
        thread.sync_warp()
        roles.epilogue.join()
    thread.meet_cluster()  # No CTA may leave while another can still read its sums.


def first_feature(cta: Cta[Roles], tile: Tile) -> dsl.Int32:
    return tile.row * cta.roles.geometry.features


def first_token(cta: Cta[Roles], tile: Tile) -> dsl.Int32:
    return tile.column * cta.roles.geometry.tokens


def weight_box(cta: Cta[Roles], tile: Tile, k: dsl.Int32) -> tuple[Any, ...]:
    return 0, k // SIDE * PANEL_PIECES, first_feature(cta, tile) // SIDE


@dsl.jit
def prefetch(cta: Cta[Roles], tile: Tile) -> None:
    """Ask the L2 for the first weights, while the launch before still runs, as in step27."""
    args, (start, length) = cta.args, cta.roles.epilogue.stretch(cta, tile)
    tma.prefetch_map(args.x)
    for k in range(start, start + dsl.min(length, args.prefetch_k), cta.roles.geometry.stage_k):
        tma.prefetch(args.weights, weight_box(cta, tile, k))


@dsl.jit
def run_loader(cta: Cta[Roles], tile: Tile) -> None:
    roles, ring = cta.roles, cta.rings.operands
    cursor = Cursor.start()
    while tile.exists:
        start, length = roles.epilogue.stretch(cta, tile)
        for k in range(start, start + length, roles.geometry.stage_k):
            ring.wait_free(cursor)
            memory.fence_for_async_readers()  # The refill must not overtake the threads' reads.
            mbarrier.arrive_expecting(ring.ready(cursor), roles.stage_bytes)
            load_stage(cta, tile, k, cursor)
            cursor = ring.next(cursor)
        tile = roles.schedule.next(cta, tile)


def load_stage(cta: Cta[Roles], tile: Tile, k: dsl.Int32, cursor: Cursor) -> None:
    """One copy brings the codes and their scales, and one or two more each line of x."""
    roles, geometry, ready = cta.roles, cta.roles.geometry, cta.rings.operands.ready(cursor)
    tma.load(cta.shared.weights[cursor.slot], cta.args.weights, weight_box(cta, tile, k), ready)
    for line in range(roles.lines):
        for token in range(0, geometry.tokens, geometry.mma_tokens):
            offset = line * geometry.line_bytes + token * wgmma.ROW_BYTES
            at = (k + line * roles.line_k, first_token(cta, tile) + token)
            tma.load(cta.shared.x[cursor.slot] + offset, cta.args.x, at, ready)
