import torch
from IPython.display import display

import ladder
from common.device import mbarrier, tcgen05, thread, tma
from common.display import diagrams
from ladder import basics
from ladder.basics.given import allocate_tmem, free_tmem, write_result


def multiply_step(tmem, a, b, a_scales, b_scales, step):
    """Issue the copies and MMAs of one step, from the tiles at these shared addresses."""
    tcgen05.fence_after_wait()
    instruction = tcgen05.instruction_descriptor(m=128, n=128, k=64)
    for i in range(4):  # With no `@dsl.jit`, a loop runs while compiling.
        a_column, b_column = tmem + 128 + 4 * i, tmem + 144 + 4 * i
        tcgen05.copy_scales(a_column, tcgen05.scale_descriptor(a_scales, 512 * i), cta_group=1)
        tcgen05.copy_scales(b_column, tcgen05.scale_descriptor(b_scales, 512 * i), cta_group=1)
        a_tile = tcgen05.operand_descriptor(a, 32 * i)
        b_tile = tcgen05.operand_descriptor(b, 32 * i)
        accumulate = (step > 0) | (i > 0)
        tcgen05.mma(tmem, a_tile, b_tile, instruction, a_column, b_column, accumulate, cta_group=1)


def maps_of(operand):
    """The tensor maps of an operand's codes and of its scales."""
    atoms = operand.repacked_scales()
    return (
        ladder.TensorMap(operand.codes, box=(128, 128), swizzle=128),
        ladder.TensorMap(atoms.view(*atoms.shape[:2], 4, 128), box=(1, 4, 4, 128)),
    )


CODE_BYTES, SCALE_BYTES = 128 * 128, 4 * 512
SHARED = {"a": CODE_BYTES, "b": CODE_BYTES, "a_scales": SCALE_BYTES, "b_scales": SCALE_BYTES}
Map = ladder.TensorMap


@ladder.kernel(threads=128, shared={**SHARED, "landed": 8, "used": 8, "done": 8, "tmem_address": 4})
def k_loop(shared, a: Map, a_scales: Map, b: Map, b_scales: Map, c: torch.Tensor, k: int):
    if thread.index() == 0:
        mbarrier.init(shared.landed, 1)
        mbarrier.init(shared.used, 1)
        mbarrier.init(shared.done, 1)
        mbarrier.fence_inits()
    tmem = allocate_tmem(shared.tmem_address, 256)

    if thread.index() == 0:
        for step in range((k + 255) // 256):
            mbarrier.arrive_expecting(shared.landed, 2 * (CODE_BYTES + SCALE_BYTES))
            tma.load(shared.a, a, (128 * step, 0), shared.landed)
            tma.load(shared.b, b, (128 * step, 0), shared.landed)
            tma.load(shared.a_scales, a_scales, (0, 0, 4 * step, 0), shared.landed)
            tma.load(shared.b_scales, b_scales, (0, 0, 4 * step, 0), shared.landed)
            mbarrier.wait(shared.landed, step % 2)
            multiply_step(tmem, shared.a, shared.b, shared.a_scales, shared.b_scales, step)
            tcgen05.commit(shared.used, cta_group=1)
            mbarrier.wait(shared.used, step % 2)
        tcgen05.commit(shared.done, cta_group=1)
    mbarrier.wait(shared.done, 0)
    write_result(tmem, c)
    free_tmem(tmem, 256)


def launch(a, b, c):
    k_loop(*maps_of(a), *maps_of(b), c, a.shape[1])


solution = launch
