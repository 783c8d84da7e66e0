import torch

import ladder
from common.device import dsl, memory, tcgen05, thread
from common.display import diagrams
from ladder import basics


def meet():
    tcgen05.fence_before_signal()
    thread.sync_cta()
    tcgen05.fence_after_wait()


@ladder.kernel(threads=128, shared={"tmem_address": 4})
def round_trip(shared, x: torch.Tensor, out: torch.Tensor):
    row = thread.index()
    values = [memory.load_global_float(x + 4 * (16 * row + i)) for i in range(16)]

    warp = row // 32
    if warp == 0:
        tcgen05.allocate(shared.tmem_address, 32, cta_group=1)
    meet()
    tmem = memory.load_shared(shared.tmem_address)
    my_lanes = tmem + ((32 * warp) << 16)

    tcgen05.store(my_lanes, values)
    tcgen05.wait_for_stores()
    middle = tcgen05.load(my_lanes + 4, 8)
    tcgen05.wait_for_loads()

    meet()
    if warp == 0:
        tcgen05.free(tmem, 32, cta_group=1)

    for i in dsl.range_constexpr(8):
        memory.store_global_float(out + 4 * (8 * row + i), middle[i])


def launch(x, out):
    round_trip(x, out)


solution = launch
