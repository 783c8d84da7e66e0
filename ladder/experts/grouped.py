"""The grouped GEMM for Hopper: persistent CTAs take tiles from the routing's table.

As in the layer, the weights are the MMA's A. So a tile's rows are the MMA's N,
which may be any multiple of 8, and each tile runs the copy of the loop that is just wide enough.
"""

from __future__ import annotations

import copy
import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

from common.device import dsl, half, mbarrier, memory, named_barrier, thread, tma, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.device.shared import Barriers, Buffer, SharedPlan
from common.runtime.launch import Kernel, Parameter
from ladder.experts import epilogue, instructions
from ladder.experts.instructions import choose, element
from ladder.experts.routing import Work, receive_work, request_work
from ladder.layer import kernel as layer
from ladder.layer import main_loop, portable
from ladder.layer.decoders import Bf16, Fp16
from ladder.layer.packing import SIDE
from ladder.step20.geometry import GROUP_WARPS

_REGISTERS, _LOADER_REGISTERS = 65536, 56
_CHUNKS = wgmma.ROW_BYTES // portable.CHUNK
_ROWS_A_COPY = thread.WARP // _CHUNKS


@dataclass(frozen=True)
class Geometry(layer.Geometry):
    """A tile has up to `tokens` rows, in boxes of `box`."""

    box: int = 8
    loaders: int = 2
    """The warps that load."""
    ctas_an_sm: int = 1

    @property
    def boxes(self) -> int:
        return self.tokens // self.box

    @property
    def consumer_registers(self) -> int:
        """All that the loaders' warpgroup leaves, if the two trade."""
        return (_REGISTERS // thread.WARPGROUP - _LOADER_REGISTERS) // self.consumers // 8 * 8

    @property
    def threads(self) -> int:
        return (self.consumer_warps + self.loaders) * thread.WARP


@dataclass(frozen=True)
class Roles(dsl.Fixed):
    geometry: Geometry
    gathers: bool
    """x has a row for each token. Otherwise its rows are sorted by expert already."""
    gated: bool
    decoder: Fp16 = field(default_factory=Bf16)

    @property
    def lines(self) -> int:
        """Of x, in a stage."""
        return self.geometry.panels

    @property
    def output_bytes(self) -> int:
        """What a warpgroup writes of one row."""
        return wgmma.ROW_BYTES // 2 if self.gated else wgmma.ROW_BYTES

    @property
    def shared(self) -> SharedPlan:
        geometry, stages = self.geometry, self.geometry.stages
        fillers = 1 + (thread.WARP if self.gathers else 1)  # For the weights, and for x.
        return SharedPlan(
            rings={"operands": Barriers(stages, fillers, geometry.consumer_warps)},
            buffers={
                "x": Buffer(self.lines * geometry.line_bytes, stages),
                "staging": Buffer(geometry.tokens * self.output_bytes, geometry.consumers),
                "weights": Buffer(geometry.weight_bytes, stages, align=128),
            },
        )


@functools.cache
def kernel_of(roles: Roles) -> Kernel:
    parameters = {
        "x": Parameter.POINTER if roles.gathers else Parameter.TENSOR_MAP,
        **dict.fromkeys(("weights", "y"), Parameter.TENSOR_MAP),
        **dict.fromkeys(("tiles", "tokens"), Parameter.POINTER),
        **dict.fromkeys(("most_tiles", "blocks", "k", "early"), Parameter.INT32),
        **epilogue.PARAMETERS,
    }
    threads, shared = roles.geometry.threads, roles.shared
    kernel = Kernel(
        "grouped", grouped, roles, parameters, threads, shared.bytes, shared_parts=shared.parts
    )
    return instructions.sharing_an_sm(kernel, roles.geometry.ctas_an_sm)


@dsl.jit
def grouped(roles: Roles, args: Any) -> None:
    geometry = roles.geometry
    cta = Cta(roles, args, roles.shared)
    warp = thread.uniform(thread.index() // thread.WARP)
    if thread.index() == 0:
        cta.init_barriers()
        prefetch_maps(cta)
    thread.sync_cta()

    if warp < geometry.consumer_warps:
        if dsl.const_expr(geometry.trades_registers):
            thread.claim_registers(geometry.consumer_registers)
        consume(cta, warp)
    else:
        if dsl.const_expr(geometry.trades_registers):
            thread.release_registers(_LOADER_REGISTERS)
        if dsl.const_expr(roles.gathers):
            load_gathered(cta, warp - geometry.consumer_warps)
        else:
            load_sorted(cta, warp - geometry.consumer_warps)


def prefetch_maps(cta: Cta[Roles]) -> None:
    for tensor_map in (cta.args.weights, cta.args.y, *(() if cta.roles.gathers else (cta.args.x,))):
        tma.prefetch_map(tensor_map)


@dsl.jit
def wait_for_routing(args: Any) -> None:
    """With `early`, the routing ended before the last launch began, so there is no need to."""
    if args.early == 0:
        thread.wait_for_previous_launch()


def start(args: Any) -> tuple[Cursor, dsl.Int32, Work]:
    turn = thread.cta_index()
    return Cursor.start(), turn, receive_work(args, turn, request_work(args, turn))


def request_next(args: Any, turn: dsl.Int32) -> tuple[dsl.Int32, dsl.Int32]:
    """Pieces are dealt to the CTAs like cards. Every warp asks for its next one a tile ahead."""
    turn += instructions.cta_count()
    return turn, request_work(args, turn)


@dsl.jit
def load_sorted(cta: Cta[Roles], loader: dsl.Int32) -> None:
    """One warp loads the weights and another x, so the weights need not wait for x to exist."""
    args, ring = cta.args, cta.rings.operands
    if loader < 2:
        wait_for_routing(args)
        cursor, turn, work = start(args)
        if loader == 1:
            thread.wait_for_previous_launch()
        while work.rows > 0:
            turn, ahead = request_next(args, turn)
            for k in range(0, args.k, cta.roles.geometry.stage_k):
                ring.wait_free(cursor)
                if thread.elect():
                    if loader == 0:
                        load_weights(cta, work, k, cursor)
                    else:
                        load_boxes(cta, work, k, cursor)
                thread.sync_warp()
                cursor = ring.next(cursor)
            work = receive_work(args, turn, ahead)


def load_weights(cta: Cta[Roles], work: Work, k: dsl.Int32, cursor: Cursor) -> None:
    geometry, ready = cta.roles.geometry, cta.rings.operands.ready(cursor)
    memory.fence_for_async_readers()  # The refill must not overtake the threads' reads.
    mbarrier.arrive_expecting(ready, geometry.weight_bytes)
    at = (0, k // SIDE * layer.PANEL_PIECES, work.block * geometry.consumers, work.expert)
    tma.load(cta.shared.weights[cursor.slot], cta.args.weights, at, ready)


@dsl.jit
def load_boxes(cta: Cta[Roles], work: Work, k: dsl.Int32, cursor: Cursor) -> None:
    geometry, ready = cta.roles.geometry, cta.rings.operands.ready(cursor)
    box_bytes = geometry.box * wgmma.ROW_BYTES
    line_bytes = work.boxes * box_bytes
    dsl.ptx(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$ready], $count;",
        ready=ready,
        count=cta.roles.lines * line_bytes,
    )
    for box in range(work.boxes):
        for line in dsl.range_constexpr(cta.roles.lines):
            destination = cta.shared.x[cursor.slot] + line * line_bytes + box * box_bytes
            at = (k + line * SIDE, work.first_row + box * geometry.box)
            tma.load(destination, cta.args.x, at, ready)


@dsl.jit
def load_gathered(cta: Cta[Roles], loader: dsl.Int32) -> None:
    """The warps take stages in turn, since each must see its copies land before it can signal."""
    args, ring, geometry = cta.args, cta.rings.operands, cta.roles.geometry
    thread.wait_for_previous_launch()
    cursor, turn, work = start(args)
    others = loader  # The stages to go until this warp's next.
    while work.rows > 0:
        tokens = load_tokens(cta, work)
        turn, ahead = request_next(args, turn)
        for k in range(0, args.k, geometry.stage_k):
            if others == 0:
                ring.wait_free(cursor)
                if thread.elect():
                    load_weights(cta, work, k, cursor)
                for box in dsl.range_constexpr(geometry.boxes):
                    if box < work.boxes:
                        gather_box(cta, work, tokens, box, k, cursor)
                dsl.ptx("cp.async.wait_all;")
                memory.fence_for_async_readers()
                mbarrier.arrive(ring.ready(cursor))
                others = dsl.Int32(geometry.loaders)
            cursor, others = ring.next(cursor), others - 1
        work = receive_work(args, turn, ahead)


def load_tokens(cta: Cta[Roles], work: Work) -> list[dsl.Int32]:
    """Lane i finds where rows i, i + 32 and so on start in x, in chunks. Padding is negative."""
    rows = [thread.lane() + first for first in range(0, cta.roles.geometry.tokens, thread.WARP)]
    table = element(cta.args.tokens, work.first_row, 4)
    tokens = [memory.load_global_if(row < work.rows, element(table, row, 4), "b32") for row in rows]
    pitch, pairs = cta.args.k >> 3, zip(rows, tokens, strict=True)
    return [choose(row < work.rows, token * pitch, -1) for row, token in pairs]


def gather_box(
    cta: Cta[Roles], work: Work, tokens: list[dsl.Int32], box: int, k: dsl.Int32, cursor: Cursor
) -> None:
    """Eight lanes copy 128 bytes of a token, to where TMA's swizzle would have put them."""
    args, size = cta.args, cta.roles.geometry.box
    own, chunk = instructions.divide(thread.lane(), _CHUNKS)
    k += chunk * (portable.CHUNK // 2)
    column, line_bytes = element(args.x, k, 2), work.boxes * size * wgmma.ROW_BYTES
    for row in range(box * size, (box + 1) * size, _ROWS_A_COPY):
        token = thread.from_lane(tokens[row // thread.WARP], row % thread.WARP + own)
        source = element(column, token, portable.CHUNK)
        place = cta.shared.x[cursor.slot] + memory.swizzled(row % 8 + own, chunk, wgmma.ROW_BYTES)
        for line in range(cta.roles.lines):
            instructions.copy_chunk(
                place + line * line_bytes + row // 8 * 8 * wgmma.ROW_BYTES,
                source + line * wgmma.ROW_BYTES,
                zeros=(token < 0) | (k + line * SIDE >= args.k),
            )


@dsl.jit
def consume(cta: Cta[Roles], warp: dsl.Int32) -> None:
    args, geometry = cta.args, cta.roles.geometry
    wait_for_routing(args)
    cursor, turn, work = start(args)
    thread.wait_for_previous_launch()
    thread.allow_dependent_launch()
    while work.rows > 0:
        turn, ahead = request_next(args, turn)
        upper = work.block * geometry.features + main_loop.upper_row(warp)
        terms = epilogue.load_terms(args, work.expert, upper)  # The main loop hides the wait.
        for boxes in dsl.range_constexpr(1, geometry.boxes + 1):
            if work.boxes == boxes:
                cursor = compute(narrowed(cta, boxes), warp, terms, cursor)
        store(cta, warp, work)
        work = receive_work(args, turn, ahead)
    tma.wait_stores_read(0)  # Shared memory must outlive the last store.


def narrowed(cta: Cta[Roles], boxes: int) -> Cta[Any]:
    """The same CTA and buffers, as if tiles had only this many boxes."""
    narrow, geometry = copy.copy(cta), cta.roles.geometry
    narrow.roles = replace(cta.roles, geometry=replace(geometry, tokens=boxes * geometry.box))
    return narrow


def compute(cta: Cta[Any], warp: dsl.Int32, terms: list[Any], cursor: Cursor) -> Cursor:
    """Each width stages its own sums. If they outlived the branch, ptxas would serialise MMAs."""
    sums, cursor = multiply(cta, warp, cursor)
    tma.wait_stores_read(0)
    named_barrier.sync_warpgroup(1 + warp // GROUP_WARPS)
    stage(cta, warp, sums, terms)
    return cursor


@dsl.jit
def multiply(cta: Cta[Any], warp: dsl.Int32, cursor: Cursor) -> tuple[wgmma.Accumulator, Cursor]:
    """The layer's main loop, but each stage waits for its own MMAs.

    If any stayed in flight round the loop, ptxas would reserve their fragments' registers
    throughout the kernel, once for each width. Another warpgroup's MMAs fill the gap.
    """
    roles, geometry, ring = cta.roles, cta.roles.geometry, cta.rings.operands
    sums = wgmma.zeros(geometry.tokens)
    for _ in range(0, dsl.max(cta.args.k, 1), geometry.stage_k):  # So it has no path round it.
        ring.wait_ready(cursor)
        codes, scales = main_loop.read_stage(cta, warp, cursor.slot)
        for first in dsl.range_constexpr(0, len(codes), geometry.batch):
            batch = range(first, first + geometry.batch)
            fragments = [roles.decoder.fragment(codes, scales, mma, []) for mma in batch]
            sums = main_loop.start_batch(cta, sums, fragments, cursor.slot, first)
            wgmma.wait(pending=1 if batch.stop < len(codes) else 0)
        mbarrier.arrive_for_warp(ring.free(cursor))
        cursor = ring.next(cursor)
    return wgmma.result(sums), cursor


def stage(cta: Cta[Roles], warp: dsl.Int32, sums: wgmma.Accumulator, terms: list[Any]) -> None:
    """Transposed, so that a row of the staging buffer holds the warpgroup's features of a token."""
    roles, kind = cta.roles, cta.roles.decoder.mma_type
    matrices = []
    for first in range(0, len(sums), 4):  # Two tokens of the upper row, and two of the lower.
        pairs = [epilogue.scaled(sums[i], sums[i + 2], terms, kind) for i in (first, first + 1)]
        matrices += half.narrow(epilogue.outputs(cta.args, pairs, roles.gated), kind)
    wide = 1 if roles.gated else 2  # The 8×8 matrices that a warp has for each 8 tokens.
    at_once = math.gcd(4, len(matrices))
    matrix, row = instructions.divide(thread.lane() % (8 * at_once), 8)
    chunk = warp % GROUP_WARPS * wide + matrix % wide
    place = memory.swizzled(matrix // wide * 8 + row, chunk, roles.output_bytes)
    for first in range(0, len(matrices), at_once):
        offset = first // wide * 8 * roles.output_bytes
        address = cta.shared.staging[warp // GROUP_WARPS] + place + offset
        instruction = f"stmatrix.sync.aligned.m8n8.x{at_once}.trans.shared.b16"
        dsl.ptx(f"{instruction} [$at], $these;", at=address, these=matrices[first:][:at_once])


@dsl.jit
def store(cta: Cta[Roles], warp: dsl.Int32, work: Work) -> None:
    """The warpgroup's warps take its boxes in turn."""
    roles, geometry, group = cta.roles, cta.roles.geometry, warp // GROUP_WARPS
    memory.fence_for_async_readers()
    named_barrier.sync_warpgroup(1 + group)
    if thread.elect():
        column = (work.block * geometry.consumers + group) * (roles.output_bytes // 2)
        for row in range(warp % GROUP_WARPS * geometry.box, work.rows, GROUP_WARPS * geometry.box):
            source = cta.shared.staging[group] + row * roles.output_bytes
            tma.store(cta.args.y, (column, work.first_row + row), source)
        tma.commit_stores()
