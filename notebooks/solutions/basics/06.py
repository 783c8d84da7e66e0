import torch
from IPython.display import display

import ladder
from common.device import dsl, mbarrier, tcgen05, thread, tma
from common.display.source import source_of
from ladder import basics
from ladder.basics.given import allocate_tmem, free_tmem, meet, write_result

TILE_BYTES = 128 * 32
SHARED = {"a": TILE_BYTES, "b": TILE_BYTES, "landed": 8, "done": 8, "tmem_address": 4}


@ladder.kernel(threads=128, shared=SHARED)
def one_mma(shared, a: ladder.TensorMap, b: ladder.TensorMap, c: torch.Tensor):
    if thread.index() == 0:
        mbarrier.init(shared.landed, 1)
        mbarrier.init(shared.done, 1)
        mbarrier.fence_inits()
        mbarrier.arrive_expecting(shared.landed, 2 * TILE_BYTES)
        tma.load(shared.a, a, (0, 0), shared.landed)
        tma.load(shared.b, b, (0, 0), shared.landed)

    tmem = allocate_tmem(shared.tmem_address, 256)
    # Four columns in which every scale is 1.0, the byte 0x38. A and B share them.
    ones = tmem + 128
    tcgen05.store(ones + ((thread.index() // 32 * 32) << 16), [dsl.Int32(0x38383838)] * 4)
    tcgen05.wait_for_stores()
    meet()

    if thread.index() == 0:
        mbarrier.wait(shared.landed, 0)
        tcgen05.fence_after_wait()
        a_tile = tcgen05.operand_descriptor(shared.a, swizzle=32)
        b_tile = tcgen05.operand_descriptor(shared.b, swizzle=32)
        instruction = tcgen05.instruction_descriptor(m=128, n=128, k=64)
        tcgen05.mma(tmem, a_tile, b_tile, instruction, ones, ones, False, cta_group=1)
        tcgen05.commit(shared.done, cta_group=1)
    mbarrier.wait(shared.done, 0)

    write_result(tmem, c)
    free_tmem(tmem, 256)


def launch(a, b, c):
    a_map = ladder.TensorMap(a.codes, box=(128, 32), swizzle=32)
    b_map = ladder.TensorMap(b.codes, box=(128, 32), swizzle=32)
    one_mma(a_map, b_map, c)


solution = launch
