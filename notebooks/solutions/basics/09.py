import torch
from IPython.display import display

import ladder
from common.device import dsl, mbarrier, tcgen05, thread, tma
from common.device.shared import Buffer
from common.display import diagrams
from ladder import basics
from ladder.basics.given import allocate_tmem, free_tmem, write_result

SLOTS, CODE_BYTES, SCALE_BYTES = 3, 128 * 128, 4 * 512
SHARED = {
    "a": Buffer(CODE_BYTES, SLOTS),
    "b": Buffer(CODE_BYTES, SLOTS),
    "a_scales": Buffer(SCALE_BYTES, SLOTS),
    "b_scales": Buffer(SCALE_BYTES, SLOTS),
    "ready": Buffer(8, SLOTS, align=8),
    "free": Buffer(8, SLOTS, align=8),
    "done": 8,
    "tmem_address": 4,
}


def load_step(shared, a, a_scales, b, b_scales, step, slot):
    """Announce one step's bytes on the slot's `ready` barrier, and start its loads."""
    ready = shared.ready[slot]
    mbarrier.arrive_expecting(ready, 2 * (CODE_BYTES + SCALE_BYTES))
    tma.load(shared.a[slot], a, (128 * step, 0), ready)
    tma.load(shared.b[slot], b, (128 * step, 0), ready)
    tma.load(shared.a_scales[slot], a_scales, (0, 0, 4 * step, 0), ready)
    tma.load(shared.b_scales[slot], b_scales, (0, 0, 4 * step, 0), ready)


def multiply_step(shared, tmem, step, slot):
    """Issue the copies and MMAs of one step, from the tiles in this slot."""
    a_scales, b_scales = shared.a_scales[slot], shared.b_scales[slot]
    tcgen05.fence_after_wait()
    instruction = tcgen05.instruction_descriptor(m=128, n=128, k=64)
    for i in range(4):
        a_column, b_column = tmem + 128 + 4 * i, tmem + 144 + 4 * i
        tcgen05.copy_scales(a_column, tcgen05.scale_descriptor(a_scales, 512 * i), cta_group=1)
        tcgen05.copy_scales(b_column, tcgen05.scale_descriptor(b_scales, 512 * i), cta_group=1)
        a_tile = tcgen05.operand_descriptor(shared.a[slot], 32 * i)
        b_tile = tcgen05.operand_descriptor(shared.b[slot], 32 * i)
        accumulate = (step > 0) | (i > 0)
        tcgen05.mma(tmem, a_tile, b_tile, instruction, a_column, b_column, accumulate, cta_group=1)


def maps_of(operand):
    """The tensor maps of an operand's codes and of its scales."""
    atoms = operand.repacked_scales()
    return (
        ladder.TensorMap(operand.codes, box=(128, 128), swizzle=128),
        ladder.TensorMap(atoms.view(*atoms.shape[:2], 4, 128), box=(1, 4, 4, 128)),
    )


Map = ladder.TensorMap
CONSUMER, PRODUCER = 4 * 32, 5 * 32  # The first thread of warp 4, and of warp 5.


@ladder.kernel(threads=6 * 32, shared=SHARED)
def ring(shared, a: Map, a_scales: Map, b: Map, b_scales: Map, c: torch.Tensor, steps: int):
    if thread.index() == 0:
        for i in dsl.range_constexpr(SLOTS):
            mbarrier.init(shared.ready[i], 1)
            mbarrier.init(shared.free[i], 1)
        mbarrier.init(shared.done, 1)
        mbarrier.fence_inits()
    tmem = allocate_tmem(shared.tmem_address, 256)

    if thread.index() == PRODUCER:
        for step in range(steps):
            slot, lap = step % SLOTS, step // SLOTS
            mbarrier.wait(shared.free[slot], (lap + 1) % 2)
            load_step(shared, a, a_scales, b, b_scales, step, slot)
    elif thread.index() == CONSUMER:
        for step in range(steps):
            slot, lap = step % SLOTS, step // SLOTS
            mbarrier.wait(shared.ready[slot], lap % 2)
            multiply_step(shared, tmem, step, slot)
            tcgen05.commit(shared.free[slot], cta_group=1)
        tcgen05.commit(shared.done, cta_group=1)
    elif thread.index() < 128:
        mbarrier.wait(shared.done, 0)
        write_result(tmem, c)
    free_tmem(tmem, 256)


def launch(a, b, c):
    ring(*maps_of(a), *maps_of(b), c, (a.shape[1] + 255) // 256)


solution = launch
