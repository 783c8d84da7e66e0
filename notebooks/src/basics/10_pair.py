# %% [markdown]
# # Basics 10 · A pair of CTAs
#
# The cell below is a complete NVFP4 GEMM. It is your ring, with three additions: a grid with one
# CTA for each 128 × 128 tile of C, the *tensor scale* by which NVFP4 multiplies each whole matrix,
# and an output in FP16. It takes any M, any N that is a multiple of 8, and any K that is a multiple
# of 32.
#
# Its weakness is traffic. Each CTA loads 128 rows of A and 128 rows of B, for one tile of 128 ×
# 128. Blackwell lets two CTAs on neighbouring SMs run one MMA together:
#
# ```
# tcgen05.mma.cta_group::2.kind::mxf4nvf4.block_scale.block16 ...
# ```
#
# The pair's tile is 256 × 256. Each CTA still loads only 128 rows of A and 128 of B, but the tensor
# cores read both CTAs' halves of B. So each CTA gets 128 × 256 sums, twice as many, from the same
# codes.

# %%
import torch

import ladder
from common.device import dsl, half, mbarrier, memory, tcgen05, thread, tma
from common.device.shared import Buffer
from common.display import diagrams
from ladder import basics

# %%
diagrams.grid(
    "Who holds what, in a pair's tile of 256 × 256",
    [[-1, 0, 1], [0, 0, 0], [1, 1, 1]],
    [
        ["", "B's rows 0–127\n(scales in both CTAs)", "B's rows 128–255\n(scales in both CTAs)"],
        [
            "A's rows 0–127,\nand their scales",
            "sums, in TMEM\ncolumns 0–127",
            "sums, in TMEM\ncolumns 128–255",
        ],
        [
            "A's rows 128–255,\nand their scales",
            "sums, in TMEM\ncolumns 0–127",
            "sums, in TMEM\ncolumns 128–255",
        ],
    ],
    across="",
    rows=["B", "", ""],
    columns=["A", "", ""],
    height=3.2,
    key={"in the CTA of rank 0": "#0072B2", "in the CTA of rank 1": "#E69F00"},
)

# %% [markdown]
# ## The rules of a pair
#
# CTAs that are launched together, and can reach each other's shared memory, are a *cluster*.
# `thread.cluster_rank()` is 0 or 1 within ours, and `thread.cluster_index()` numbers the clusters.
# The CTA of rank 0 is the *leader*.
#
# 1. **Only the leader's consumer runs.** Each of its copies and MMAs acts in both CTAs, at the same
#    addresses, and each commit arrives on the barrier in both.
# 2. **Both producers count their bytes on the leader's `ready` barrier.**
#    `memory.in_cta(address, 0)` is that address in the leader, and `tma.load(..., pair=True)` may
#    count there. Only the leader announces, at its own `shared.ready[slot]`, and it announces
#    both CTAs' bytes. Each producer still waits on its own `free`.
# 3. **B's scales are not shared.** Each CTA needs those of all 256 rows, which is a box of two
#    blocks. It lands as the first block's four atoms, and then the second's. The MMA wants the two
#    atoms of one stretch of K side by side, in 8 columns.
# 4. **`thread.sync_cluster()` takes the place of `thread.sync_cta()`**, so that neither CTA signals
#    a barrier that is not set up yet, or leaves while the other needs it.
#
# ## Puzzle: pair them up
#
# Set `CTAS = 2`. The sizes, the grid and every `cta_group` follow from it. Then apply the four
# rules at the lines marked with their numbers, and let each CTA find its own rows at the line
# marked 0.

# %%
CTAS = 1
TILE, SLOTS, TMEM_COLUMNS = 128 * CTAS, 4, 256 * CTAS
CODE_BYTES, SCALE_BYTES = 128 * 128, 4 * 512
STEP_BYTES = 2 * CODE_BYTES + (1 + CTAS) * SCALE_BYTES  # What one CTA loads in a step.
CONSUMER, PRODUCER = 4 * 32, 5 * 32
SHARED = {
    "a": Buffer(CODE_BYTES, SLOTS),
    "b": Buffer(CODE_BYTES, SLOTS),
    "a_scales": Buffer(SCALE_BYTES, SLOTS),
    "b_scales": Buffer(CTAS * SCALE_BYTES, SLOTS),
    "ready": Buffer(8, SLOTS, align=8),
    "free": Buffer(8, SLOTS, align=8),
    "done": 8,
    "tmem_address": 4,
}
Map, Tensor = ladder.TensorMap, torch.Tensor


def meet():
    thread.sync_warp()
    tcgen05.fence_before_signal()
    thread.sync_cta()  # Rule 4.
    tcgen05.fence_after_wait()


@ladder.kernel(threads=6 * 32, shared=SHARED, cluster=CTAS)
def gemm(
    shared,
    a: Map, a_scales: Map, a_tensor_scale: Tensor,
    b: Map, b_scales: Map, b_tensor_scale: Tensor,
    c: Tensor, m: int, n: int, steps: int,
):  # fmt: skip
    me, tile, across = thread.index(), thread.cluster_index(), (n + TILE - 1) // TILE
    tile_row, tile_column = tile // across * TILE, tile % across * TILE
    a_row, b_row = tile_row, tile_column  # 0: the first of this CTA's 128 rows of A, and of B.

    if me == 0:
        for i in dsl.range_constexpr(SLOTS):
            mbarrier.init(shared.ready[i], 1)
            mbarrier.init(shared.free[i], 1)
        mbarrier.init(shared.done, 1)
        mbarrier.fence_inits()
    meet()
    if me < 32:
        tcgen05.allocate(shared.tmem_address, TMEM_COLUMNS, cta_group=CTAS)
    meet()
    tmem = memory.load_shared(shared.tmem_address)

    if me == PRODUCER:
        for step in range(steps):
            slot, lap = step % SLOTS, step // SLOTS
            mbarrier.wait(shared.free[slot], (lap + 1) % 2)
            a_at, b_at = (0, 0, 4 * step, a_row // 128), (0, 0, 4 * step, tile_column // 128)
            # Rule 2, from here to the end of the loop.
            mbarrier.arrive_expecting(shared.ready[slot], STEP_BYTES)
            ready = shared.ready[slot]
            tma.load(shared.a[slot], a, (128 * step, a_row), ready)
            tma.load(shared.b[slot], b, (128 * step, b_row), ready)
            tma.load(shared.a_scales[slot], a_scales, a_at, ready)
            tma.load(shared.b_scales[slot], b_scales, b_at, ready)
    elif me == CONSUMER:  # Rule 1.
        shape = tcgen05.instruction_descriptor(m=TILE, n=TILE, k=64)
        for step in range(steps):
            slot, lap = step % SLOTS, step // SLOTS
            mbarrier.wait(shared.ready[slot], lap % 2)
            tcgen05.fence_after_wait()
            for i in dsl.range_constexpr(4):
                a_column, b_column = tmem + TILE + 4 * i, tmem + TILE + 16 + 4 * CTAS * i
                atom = tcgen05.scale_descriptor(shared.a_scales[slot], 512 * i)
                tcgen05.copy_scales(a_column, atom, cta_group=CTAS)
                # Rule 3: one more atom of B's scales belongs in the next four columns.
                atom = tcgen05.scale_descriptor(shared.b_scales[slot], 512 * i)
                tcgen05.copy_scales(b_column, atom, cta_group=CTAS)
                a_tile = tcgen05.operand_descriptor(shared.a[slot], 32 * i)
                b_tile = tcgen05.operand_descriptor(shared.b[slot], 32 * i)
                adds = (step > 0) | (i > 0)
                tcgen05.mma(tmem, a_tile, b_tile, shape, a_column, b_column, adds, cta_group=CTAS)
            tcgen05.commit(shared.free[slot], cta_group=CTAS)
        tcgen05.commit(shared.done, cta_group=CTAS)
    elif me < 128:
        scale = memory.load_global_float(a_tensor_scale) * memory.load_global_float(b_tensor_scale)
        mbarrier.wait(shared.done, 0)
        tcgen05.fence_after_wait()
        for offset in range(0, TILE, 8):
            thread.sync_warp()
            sums = tcgen05.load(tmem + ((me // 32 * 32) << 16) + offset, 8)
            tcgen05.wait_for_loads()
            row, column = a_row + me, tile_column + offset
            if row < m and column < n:
                address = c + 2 * (dsl.Int64(row) * n + column)
                memory.store_global_16_bytes(address, half.pack(sums, scale))

    meet()
    if me < 32:
        tcgen05.free(tmem, TMEM_COLUMNS, cta_group=CTAS)


def parts_of(operand, blocks):
    atoms = operand.repacked_scales()
    return (
        ladder.TensorMap(operand.codes, box=(128, 128), swizzle=128),
        ladder.TensorMap(atoms.view(*atoms.shape[:2], 4, 128), box=(blocks, 4, 4, 128)),
        operand.tensor_scale,
    )


def launch(a, b, c):
    (m, k), n = a.shape, b.shape[0]
    tiles = ((m + TILE - 1) // TILE) * ((n + TILE - 1) // TILE)
    gemm(*parts_of(a, 1), *parts_of(b, CTAS), c, m, n, (k + 255) // 256, grid=tiles * CTAS)


verdict = basics.check_pair(launch)
verdict

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# With `rank = thread.cluster_rank()`, add `128 * rank` to both `a_row` and `b_row`. The consumer's
# branch becomes `elif me == CONSUMER and rank == 0:`.
#
# <details><summary>Hint 2</summary>
#
# In the producer, announce `CTAS * STEP_BYTES` under `if rank == 0:`. Set
# `ready = memory.in_cta(shared.ready[slot], 0)`, and give all four loads `pair=True`.
#
# <details><summary>Hint 3</summary>
#
# The second block's atom `i` is `SCALE_BYTES + 512 * i` bytes into the slot, and it goes to
# `b_column + 4`.
#
# </details></details></details>
#
# A solution is in [solutions/basics/10.py](../solutions/basics/10.py).

# %% [markdown]
# ## Your kernel as a step
#
# That is a whole NVFP4 GEMM for Blackwell, in about a hundred lines. `ladder.as_step` turns its
# `launch` into a *step*, which has every tool that the ladder's own kernels have. The cell takes
# yours once it is solved, and the solution until then. `multiples` says which shapes it takes: its
# stores need N in eights, and TMA needs rows of 16 bytes, which are 32 values of K.

# %%
import runpy


def solution_with(slots):
    answer = runpy.run_path("../solutions/basics/10.py", {"SLOTS": slots})
    return ladder.as_step(answer["launch"], name=f"{slots} slots", multiples=(1, 8, 32))


mine = ladder.as_step(launch, name="mine", multiples=(1, 8, 32)) if verdict else solution_with(4)
mine.verify()

# %% [markdown]
# What is a deeper ring worth? With no Blackwell to time it on, `ladder.compare` estimates the least
# time that each of the GPU's resources allows. The longest of those is the one that *binds*.

# %%
shape = (8192, 8192, 8192)
ladder.compare(solution_with(2), solution_with(4), shape)

# %% [markdown]
# With two slots only one stage is on its way at a time, and the MMAs wait for memory. With four,
# something else binds: the consumer's own instructions. So a fifth slot should gain little.

# %%
print(ladder.compare(solution_with(4), solution_with(5), shape).verdict)
for name in ("step00", "step01"):
    print(f"{name}: {ladder.compare(mine, ladder.load(name), shape).verdict}")

# %% [markdown]
# By this estimate the ladder's first kernel is not ahead of yours at all, since instruction issue
# binds it too. The second step removes that limit by changing how the single lane is chosen, and
# the rest of the ladder builds on it. [gemm.cu](gemm.cu) is puzzle 9 in CUDA C++, which
# [`as_step` takes too](../../docs/kernels.md#your-kernel-as-a-step).

# %% [markdown]
# ## What comes next
#
# Your kernel has run only in the emulator.
# [The first kernel of the ladder](../00_a_working_kernel.ipynb) has the same design, and adds
# four things:
#
# - Each pair loops over many tiles, so the next tile's loads start while this one is written out.
# - Its MMAs have K = 96, which only a GB300 offers.
# - The scales get a ring and a warp of their own.
# - Each CTA fetches half of B's scales, and *multicasts* them to both.
#
# Its code has names for what you wrote by hand. A `Ring` is the `ready` and `free` arrays, a
# `Cursor` is a slot with its lap's parity, and each branch of your kernel is a function, called a
# *role*.
#
# [Writing a kernel](../../docs/kernels.md) is the reference for `@ladder.kernel` and
# `ladder.inspect`. [The wrappers](../../docs/wrappers.md) sets each instruction beside its names in
# CUDA C++ and CUTLASS.

# %% [markdown]
# ---
#
# ← [A producer and a consumer](09_ring.ipynb) ·
# [The map](../README.md) ·
# [A working tcgen05 kernel](../00_a_working_kernel.ipynb) →
