# %% [markdown]
# # Basics 6 · One MMA
#
# Now the instruction that all of this is for. An MMA is a *matrix multiply-accumulate*,
# `D = A @ B.T + D`. On Blackwell **one thread** issues it. The tensor cores then read A and B from
# shared memory, and leave the sums in TMEM, with no register in between.
#
# ```
# tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block16
#     [d], a_descriptor, b_descriptor, instruction_descriptor, [a_scales], [b_scales], accumulate;
# ```
#
# Ours multiplies 128 rows of A by 128 rows of B, over K = 64 values. They are in NVFP4: each value
# is a 4-bit E2M1 *code*, two to a byte, and each 16 codes of a row share an 8-bit UE4M3 *block
# scale*. ([The format](../guides/format.ipynb) has more.) So a row of either tile is **32 bytes**,
# and TMA writes it with the 32-byte swizzle. In this puzzle every scale is 1.
#
# The checker passes `a` and `b` as `ladder.quantize` returns them. `a.shape` is (rows, K), counted
# in values. `a.codes` is a `uint8` tensor of (rows, K / 2), so its boxes and coordinates count
# bytes.
#
# ## Descriptors
#
# The instruction's name gives no shape. That is in a 32-bit constant, the *instruction descriptor*:

# %%
import torch
from IPython.display import display

import ladder
from common.device import dsl, mbarrier, tcgen05, thread, tma
from common.display.source import source_of
from ladder import basics
from ladder.basics.given import allocate_tmem, free_tmem, meet, write_result

# %%
ladder.decode(tcgen05.instruction_descriptor(m=128, n=128, k=64)).draw()

# %% [markdown]
# A and B are each named by a 64-bit *shared-memory descriptor*. It holds the tile's address, the
# distance from each eight rows to the next, and the swizzle. Inside a kernel,
# `tcgen05.operand_descriptor(address, swizzle=32)` builds one. For a tile at address 2048 it gives
# these bits:

# %%
start, stride, version, swizzle_32 = 2048 // 16, 8 * 32 // 16, 1, 6
ladder.decode(start | 1 << 16 | stride << 32 | version << 46 | swizzle_32 << 61).draw()

# %% [markdown]
# The leading offset is not used when a tile is swizzled.
#
# ## Knowing when it is done
#
# - `tcgen05.mma(d, a, b, instruction, a_scales, b_scales, accumulate, cta_group=1)` starts the MMA,
#   and returns at once. `d` and the scales are TMEM addresses. With `accumulate=False` it
#   overwrites D.
# - `tcgen05.commit(barrier, cta_group=1)` makes the tensor cores arrive on `barrier`, once all that
#   this thread has issued so far is done.
# - `tcgen05.fence_after_wait()` goes between a wait on an mbarrier and the `tcgen05` instructions
#   that rely on it.
#
# Your answer to the last puzzle is given from now on, in the parts below. `thread.sync_warp()` is
# `__syncwarp()`. It gathers a warp after one of its threads has worked alone, before an instruction
# that the whole warp must call.

# %%
source_of(allocate_tmem, write_result, free_tmem, meet)

# %% [markdown]
# ## Puzzle: issue the MMA
#
# The loads are under way, and the scales are in TMEM. Let one thread wait for the tiles, issue the
# MMA into columns 0 to 127, and commit it. Let every thread wait for the result.

# %%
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

    # Your code: one thread waits for `shared.landed`, multiplies, and commits to `shared.done`.
    # Then every thread waits for that.

    write_result(tmem, c)
    free_tmem(tmem, 256)


def launch(a, b, c):
    a_map = ladder.TensorMap(a.codes, box=(128, 32), swizzle=32)
    b_map = ladder.TensorMap(b.codes, box=(128, 32), swizzle=32)
    one_mma(a_map, b_map, c)


verdict = basics.check_mma(launch)
verdict

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Under `if thread.index() == 0:` go a wait, a fence, three descriptors, the MMA and the commit.
# Both barriers are in phase 0.
#
# <details><summary>Hint 2</summary>
#
# The operands' descriptors are of `shared.a` and `shared.b`. The parameters `a` and `b` are tensor
# maps, which only TMA reads. Say `swizzle=32`, as the maps do.
#
# <details><summary>Hint 3</summary>
#
# `tcgen05.mma(tmem, a_tile, b_tile, instruction, ones, ones, False, cta_group=1)`. The wait on
# `shared.done` goes after the `if`, where all threads reach it.
#
# </details></details></details>
#
# A solution is in [solutions/basics/06.py](../solutions/basics/06.py).

# %% [markdown]
# ## Look inside
#
# Once it is solved, this stops your kernel just before it reads the result, and draws TMEM.
# `run.descriptors()` decodes the three that you passed.

# %%
if verdict:
    a, b = (ladder.quantize(torch.randn(128, 64)) for _ in range(2))
    run = ladder.inspect(launch, a, b, torch.zeros(128, 128), stop_at="tcgen05.load")
    display(run.draw_tmem())

# %% [markdown]
# ---
#
# ← [Tensor memory](05_tmem.ipynb) ·
# [The map](../README.md) ·
# [Block scales](07_scales.ipynb) →
