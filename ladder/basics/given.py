"""The answer to the puzzle on TMEM, as parts that the later puzzles are given."""

from __future__ import annotations

from common.device import dsl, memory, tcgen05, thread


@dsl.jit
def allocate_tmem(result: dsl.Int32, columns: int) -> dsl.Int32:
    """Every thread calls this, and gets the address. It includes a `sync_cta`."""
    thread.sync_warp()
    if thread.index() < 32:
        tcgen05.allocate(result, columns, cta_group=1)
    meet()
    return memory.load_shared(result)


@dsl.jit
def write_result(tmem: dsl.Int32, c: dsl.Int64) -> None:
    """Warps 0 to 3 copy the 128 × 128 sums at `tmem` to `c`, once they have waited for them."""
    thread.sync_warp()
    tcgen05.fence_after_wait()
    row = thread.index()
    for column in range(0, 128, 8):
        values = tcgen05.load(tmem + ((row // 32 * 32) << 16) + column, 8)
        tcgen05.wait_for_loads()
        for i in dsl.range_constexpr(8):
            memory.store_global_float(c + 4 * (row * 128 + column + i), values[i])


@dsl.jit
def free_tmem(tmem: dsl.Int32, columns: int) -> None:
    """Every thread calls this last."""
    thread.sync_warp()
    meet()
    if thread.index() < 32:
        tcgen05.free(tmem, columns, cta_group=1)


def meet() -> None:
    """`sync_cta`, with the fences that make it order accesses to TMEM too."""
    tcgen05.fence_before_signal()
    thread.sync_cta()
    tcgen05.fence_after_wait()
