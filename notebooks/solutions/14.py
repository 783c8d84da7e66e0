from common.device import dsl, memory, thread
from common.nvfp4 import scale_layout


def both_bands(cta, slot, row, k):
    g, odd = thread.lane() // 4, thread.lane() % 2
    # The second band's word is two banks on from the first's. So odd lanes take the bands in the
    # other order, and swap them back in registers.
    first, second = (
        memory.load_shared(
            cta.shared.a_scales[slot]
            + scale_layout.offset(row + g + 8 * odd + 64 * (band ^ odd), k // 16, 8)
        )
        for band in (0, 1)
    )
    return [dsl.select_(odd == 1, second, first), dsl.select_(odd == 1, first, second)]


solution = both_bands
