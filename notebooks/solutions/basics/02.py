import torch

import ladder
from common.device import mbarrier, memory, thread, tma
from common.display import diagrams
from ladder import basics


@ladder.kernel(threads=256, shared={"tile": 8 * 32 * 4, "landed": 8})
def fetch(shared, x: ladder.TensorMap, out: torch.Tensor, row: int, column: int):
    i = thread.index()
    if i == 0:
        mbarrier.init(shared.landed, 1)
        mbarrier.fence_inits()
    thread.sync_cta()  # __syncthreads()

    if i == 0:
        mbarrier.arrive_expecting(shared.landed, 8 * 32 * 4)
        tma.load(shared.tile, x, (column, row), shared.landed)

    mbarrier.wait(shared.landed, 0)
    memory.store_global_word(out + 4 * i, memory.load_shared(shared.tile + 4 * i))


def launch(x, out, row, column):
    x_map = ladder.TensorMap(x, box=(8, 32))
    fetch(x_map, out, row, column)


solution = launch
