import torch

import ladder
from common.device import dsl, mbarrier, memory, thread, tma
from common.display import diagrams
from ladder import basics


@ladder.kernel(threads=64, shared={"tile": 8 * 64 * 4, "landed": 8})
def column_sums(shared, x: ladder.TensorMap, out: torch.Tensor, rows: int):
    column = thread.index()
    if column == 0:
        mbarrier.init(shared.landed, 1)
        mbarrier.fence_inits()
    thread.sync_cta()

    total = dsl.Int32(0)
    for step in range((rows + 7) // 8):
        if column == 0:
            mbarrier.arrive_expecting(shared.landed, 8 * 64 * 4)
            tma.load(shared.tile, x, (0, 8 * step), shared.landed)
        mbarrier.wait(shared.landed, step % 2)
        for row in dsl.range_constexpr(8):
            total += memory.load_shared(shared.tile + 4 * (row * 64 + column))
        memory.fence_for_async_readers()
        thread.sync_cta()  # Every thread has read this box, so the next may overwrite it.

    memory.store_global_word(out + 4 * column, total)


def launch(x, out):
    column_sums(ladder.TensorMap(x, box=(8, 64)), out, x.shape[0])


solution = launch
