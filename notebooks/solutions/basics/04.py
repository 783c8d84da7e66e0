import torch

import ladder
from common.device import dsl, mbarrier, memory, thread, tma
from ladder import basics


@dsl.jit
def fetch_tile(shared, x):
    """`@dsl.jit` lets a function that a kernel calls use `if` and `for` on run-time values."""
    if thread.index() == 0:
        mbarrier.init(shared.landed, 1)
        mbarrier.fence_inits()
        mbarrier.arrive_expecting(shared.landed, 32 * 128)
        tma.load(shared.tile, x, (0, 0), shared.landed)
    thread.sync_cta()
    mbarrier.wait(shared.landed, 0)


@ladder.kernel(threads=32, shared={"tile": 32 * 128, "landed": 8})
def transpose(shared, x: ladder.TensorMap, out: torch.Tensor):
    fetch_tile(shared, x)
    row = thread.index()
    for chunk in dsl.range_constexpr(8):
        address = shared.tile + 128 * row + 16 * (chunk ^ (row % 8))
        words = memory.load_shared_16_bytes(address)
        for i in dsl.range_constexpr(4):
            memory.store_global_word(out + 4 * (32 * (4 * chunk + i) + row), words[i])


def launch(x, out):
    transpose(ladder.TensorMap(x, box=(32, 32), swizzle=128), out)


solution = launch
