import torch

import ladder
from common.device import dsl, mbarrier, tcgen05, thread, tma
from common.display import diagrams
from ladder import basics
from ladder.basics.given import allocate_tmem, free_tmem, write_result

CODE_BYTES, SCALE_BYTES = 128 * 128, 4 * 512
SHARED = {"a": CODE_BYTES, "b": CODE_BYTES, "a_scales": SCALE_BYTES, "b_scales": SCALE_BYTES}
Map = ladder.TensorMap


@ladder.kernel(threads=128, shared={**SHARED, "landed": 8, "done": 8, "tmem_address": 4})
def scaled(shared, a: Map, b: Map, a_scales: Map, b_scales: Map, c: torch.Tensor):
    if thread.index() == 0:
        mbarrier.init(shared.landed, 1)
        mbarrier.init(shared.done, 1)
        mbarrier.fence_inits()
    tmem = allocate_tmem(shared.tmem_address, 256)

    if thread.index() == 0:
        mbarrier.arrive_expecting(shared.landed, 2 * (CODE_BYTES + SCALE_BYTES))
        tma.load(shared.a_scales, a_scales, (0, 0, 0, 0), shared.landed)
        tma.load(shared.b_scales, b_scales, (0, 0, 0, 0), shared.landed)
        tma.load(shared.a, a, (0, 0), shared.landed)
        tma.load(shared.b, b, (0, 0), shared.landed)
        mbarrier.wait(shared.landed, 0)
        tcgen05.fence_after_wait()

        instruction = tcgen05.instruction_descriptor(m=128, n=128, k=64)
        for i in dsl.range_constexpr(4):
            a_column, b_column = tmem + 128 + 4 * i, tmem + 144 + 4 * i
            a_atom = tcgen05.scale_descriptor(shared.a_scales, 512 * i)
            b_atom = tcgen05.scale_descriptor(shared.b_scales, 512 * i)
            tcgen05.copy_scales(a_column, a_atom, cta_group=1)
            tcgen05.copy_scales(b_column, b_atom, cta_group=1)
            a_tile = tcgen05.operand_descriptor(shared.a, 32 * i)
            b_tile = tcgen05.operand_descriptor(shared.b, 32 * i)
            tcgen05.mma(tmem, a_tile, b_tile, instruction, a_column, b_column, i > 0, cta_group=1)

        tcgen05.commit(shared.done, cta_group=1)
    mbarrier.wait(shared.done, 0)
    write_result(tmem, c)
    free_tmem(tmem, 256)


def code_map(operand):
    return ladder.TensorMap(operand.codes, box=(128, 128), swizzle=128)


def scale_map(operand):
    atoms = operand.repacked_scales()
    return ladder.TensorMap(atoms.view(*atoms.shape[:2], 4, 128), box=(1, 4, 4, 128))


def launch(a, b, c):
    scaled(code_map(a), code_map(b), scale_map(a), scale_map(b), c)


solution = launch
