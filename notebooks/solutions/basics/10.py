import torch

import ladder
from common.device import dsl, half, mbarrier, memory, tcgen05, thread, tma
from common.device.shared import Buffer
from common.display import diagrams
from ladder import basics

CTAS = 2
TILE, TMEM_COLUMNS = 128 * CTAS, 256 * CTAS
SLOTS = globals().get("SLOTS", 4)  # The notebook runs this file with rings of several depths.
CODE_BYTES, SCALE_BYTES = 128 * 128, 4 * 512
STEP_BYTES = 2 * CODE_BYTES + (1 + CTAS) * SCALE_BYTES  # What one CTA loads in a step.
CONSUMER, PRODUCER = 4 * 32, 5 * 32
SHARED = {
    "a": Buffer(CODE_BYTES, SLOTS),
    "b": Buffer(CODE_BYTES, SLOTS),
    "a_scales": Buffer(SCALE_BYTES, SLOTS),
    "b_scales": Buffer(CTAS * SCALE_BYTES, SLOTS),
    "ready": Buffer(8, SLOTS, align=8),
    "free": Buffer(8, SLOTS, align=8),
    "done": 8,
    "tmem_address": 4,
}
Map, Tensor = ladder.TensorMap, torch.Tensor


def meet():
    thread.sync_warp()
    tcgen05.fence_before_signal()
    thread.sync_cluster()
    tcgen05.fence_after_wait()


@ladder.kernel(threads=6 * 32, shared=SHARED, cluster=CTAS)
def gemm(
    shared,
    a: Map, a_scales: Map, a_tensor_scale: Tensor,
    b: Map, b_scales: Map, b_tensor_scale: Tensor,
    c: Tensor, m: int, n: int, steps: int,
):  # fmt: skip
    me, tile, across = thread.index(), thread.cluster_index(), (n + TILE - 1) // TILE
    tile_row, tile_column = tile // across * TILE, tile % across * TILE
    rank = thread.cluster_rank()
    a_row, b_row = tile_row + 128 * rank, tile_column + 128 * rank

    if me == 0:
        for i in dsl.range_constexpr(SLOTS):
            mbarrier.init(shared.ready[i], 1)
            mbarrier.init(shared.free[i], 1)
        mbarrier.init(shared.done, 1)
        mbarrier.fence_inits()
    meet()
    if me < 32:
        tcgen05.allocate(shared.tmem_address, TMEM_COLUMNS, cta_group=CTAS)
    meet()
    tmem = memory.load_shared(shared.tmem_address)

    if me == PRODUCER:
        for step in range(steps):
            slot, lap = step % SLOTS, step // SLOTS
            mbarrier.wait(shared.free[slot], (lap + 1) % 2)
            a_at, b_at = (0, 0, 4 * step, a_row // 128), (0, 0, 4 * step, tile_column // 128)
            if rank == 0:
                mbarrier.arrive_expecting(shared.ready[slot], CTAS * STEP_BYTES)
            ready = memory.in_cta(shared.ready[slot], 0)
            tma.load(shared.a[slot], a, (128 * step, a_row), ready, pair=True)
            tma.load(shared.b[slot], b, (128 * step, b_row), ready, pair=True)
            tma.load(shared.a_scales[slot], a_scales, a_at, ready, pair=True)
            tma.load(shared.b_scales[slot], b_scales, b_at, ready, pair=True)
    elif me == CONSUMER and rank == 0:
        shape = tcgen05.instruction_descriptor(m=TILE, n=TILE, k=64)
        for step in range(steps):
            slot, lap = step % SLOTS, step // SLOTS
            mbarrier.wait(shared.ready[slot], lap % 2)
            tcgen05.fence_after_wait()
            for i in dsl.range_constexpr(4):
                a_column, b_column = tmem + TILE + 4 * i, tmem + TILE + 16 + 4 * CTAS * i
                atom = tcgen05.scale_descriptor(shared.a_scales[slot], 512 * i)
                tcgen05.copy_scales(a_column, atom, cta_group=CTAS)
                for block in dsl.range_constexpr(CTAS):
                    atom = tcgen05.scale_descriptor(shared.b_scales[slot], 512 * (4 * block + i))
                    tcgen05.copy_scales(b_column + 4 * block, atom, cta_group=CTAS)
                a_tile = tcgen05.operand_descriptor(shared.a[slot], 32 * i)
                b_tile = tcgen05.operand_descriptor(shared.b[slot], 32 * i)
                adds = (step > 0) | (i > 0)
                tcgen05.mma(tmem, a_tile, b_tile, shape, a_column, b_column, adds, cta_group=CTAS)
            tcgen05.commit(shared.free[slot], cta_group=CTAS)
        tcgen05.commit(shared.done, cta_group=CTAS)
    elif me < 128:
        scale = memory.load_global_float(a_tensor_scale) * memory.load_global_float(b_tensor_scale)
        mbarrier.wait(shared.done, 0)
        tcgen05.fence_after_wait()
        for offset in range(0, TILE, 8):
            thread.sync_warp()
            sums = tcgen05.load(tmem + ((me // 32 * 32) << 16) + offset, 8)
            tcgen05.wait_for_loads()
            row, column = a_row + me, tile_column + offset
            if row < m and column < n:
                address = c + 2 * (dsl.Int64(row) * n + column)
                memory.store_global_16_bytes(address, half.pack(sums, scale))

    meet()
    if me < 32:
        tcgen05.free(tmem, TMEM_COLUMNS, cta_group=CTAS)


def parts_of(operand, blocks):
    atoms = operand.repacked_scales()
    return (
        ladder.TensorMap(operand.codes, box=(128, 128), swizzle=128),
        ladder.TensorMap(atoms.view(*atoms.shape[:2], 4, 128), box=(blocks, 4, 4, 128)),
        operand.tensor_scale,
    )


def launch(a, b, c):
    (m, k), n = a.shape, b.shape[0]
    tiles = ((m + TILE - 1) // TILE) * ((n + TILE - 1) // TILE)
    gemm(*parts_of(a, 1), *parts_of(b, CTAS), c, m, n, (k + 255) // 256, grid=tiles * CTAS)


solution = launch
