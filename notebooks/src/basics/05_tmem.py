# %% [markdown]
# # Basics 5 · Tensor memory
#
# A tiled CUDA matmul keeps its sums in registers. Blackwell's data-centre GPUs, the B200 and the
# GB300, keep them in a memory of their own beside the tensor cores: *tensor memory*, or **TMEM**.
# The instructions that use it are all called `tcgen05`, for the fifth generation of tensor cores.
# Jetson Thor has TMEM too, but this course does not build for it. Hopper and the RTX Blackwells
# have none. On any GPU but a B200 or a GB300, the puzzles from here on run only in the emulator.
# **These kernels have never run on a B200 or a GB300.**
#
# Each SM's TMEM is **128 lanes by 512 columns** of 32 bits. A lane will hold one row of C. An
# address is `(lane << 16) + column`. A kernel allocates its columns, and adds such an offset to
# the address that it is given.
#
# Threads reach it a warp at a time, and each warp reaches only its own quarter: warp `w` has lanes
# `32 * w` to `32 * w + 31`. All 32 threads pass the same address, **that of the warp's first
# lane**. Thread `t` of the warp then gets consecutive columns of lane `32 * w + t`.

# %%
import torch

import ladder
from common.device import dsl, memory, tcgen05, thread
from common.display import diagrams
from ladder import basics

# %%
diagrams.grid(
    "The first 32 columns of TMEM, and the address that each warp passes to reach them",
    [[warp] * 8 for warp in range(4)],
    [[f"({32 * warp} << 16)\n+ {column}" for column in range(0, 32, 4)] for warp in range(4)],
    across="columns",
    columns=[f"{column}–{column + 3}" for column in range(0, 32, 4)],
    rows=[f"warp {warp}: lanes {32 * warp}–{32 * warp + 31}" for warp in range(4)],
    height=3,
)

# %% [markdown]
# - `tcgen05.allocate(result, columns, cta_group=1)` is `tcgen05.alloc`. One whole warp takes 32,
#   64, 128, 256 or 512 columns. Their address is written to shared memory at `result`, where
#   `memory.load_shared(result)` reads it after a barrier.
# - `tcgen05.store(address, values)` is `tcgen05.st.32x32b`. A whole warp calls it, and each thread
#   writes a list of 1, 2, 4, 8, 16 or more values.
# - `tcgen05.load(address, columns)` is `tcgen05.ld.32x32b`. A whole warp calls it, and each thread
#   gets a list of that many FP32 values.
# - `tcgen05.wait_for_stores()` is `tcgen05.wait::st`. Stores and loads are asynchronous, so wait
#   before you rely on one. For loads there is `tcgen05.wait_for_loads()`.
# - `tcgen05.free(address, columns, cta_group=1)` is `tcgen05.dealloc`. One whole warp calls it,
#   once all have finished. The CTA must not exit without it.
#
# `cta_group=1` says that this CTA works alone. The wrappers otherwise assume a pair of CTAs, which
# is puzzle 10.
#
# An ordinary barrier does not order `tcgen05` instructions. For that it needs a fence on each side,
# as in `meet` below.
#
# ## Puzzle: a round trip
#
# `x` is 128 × 16 in FP32, and each thread has read its row into `values`. Allocate 32 columns, and
# store each row in columns 0 to 15 of its lane. Then load **columns 4 to 11** back into `middle`,
# and free the columns.


# %%
def meet():
    tcgen05.fence_before_signal()
    thread.sync_cta()
    tcgen05.fence_after_wait()


@ladder.kernel(threads=128, shared={"tmem_address": 4})
def round_trip(shared, x: torch.Tensor, out: torch.Tensor):
    row = thread.index()
    values = [memory.load_global_float(x + 4 * (16 * row + i)) for i in range(16)]

    # Your code: allocate, let every thread read the address, store, load, and free.
    middle = values[:8]

    for i in dsl.range_constexpr(8):
        memory.store_global_float(out + 4 * (8 * row + i), middle[i])


def launch(x, out):
    round_trip(x, out)


verdict = basics.check_tmem(launch)
verdict

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# With `warp = row // 32`, let `if warp == 0:` allocate into `shared.tmem_address`. Then all threads
# `meet()`, and read `tmem = memory.load_shared(shared.tmem_address)`.
#
# <details><summary>Hint 2</summary>
#
# This warp's lanes start at `tmem + ((32 * warp) << 16)`. Store there and wait. Load 8 values from
# 4 columns further on, and wait again.
#
# <details><summary>Hint 3</summary>
#
# `meet()` once more, so that no warp still uses the columns, and then let warp 0 free `tmem`.
#
# </details></details></details>
#
# A solution is in [solutions/basics/05.py](../solutions/basics/05.py).

# %% [markdown]
# ## Look inside
#
# Once it is solved, this draws your TMEM.

# %%
x = torch.linspace(-1, 1, 128)[:, None] * torch.arange(1, 17)
ladder.inspect(launch, x, torch.zeros(128, 8)).draw_tmem() if verdict else None

# %% [markdown]
# ---
#
# ← [The swizzle](04_swizzle.ipynb) ·
# [The map](../README.md) ·
# [One MMA](06_mma.ipynb) →
