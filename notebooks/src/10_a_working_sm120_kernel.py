# %% [markdown]
# # 10 · A working SM120 kernel
#
# The Blackwell in an RTX PRO 6000, an RTX 50 card or a DGX Spark is not the one in the data centre.
# NVIDIA calls it SM120 (the Spark's is SM121, and runs the same code). It has FP4 tensor cores, and
# it has TMA, the engine that copies boxes of a matrix from global to shared memory. But it has no
# tensor memory, and no MMA that reads shared memory for itself. Warps do the multiplying, from
# their own registers, with `mma.sync`. So the question of this ladder is how to keep those
# registers full.
#
# We want `C = A @ B.T`, with A and B in NVFP4 and C in FP16. Steps 10 to 17 follow the eight
# versions in Colfax Research's [Optimizing an NVFP4 Blockscaled GEMM on RTX PRO
# 6000](https://research.colfax-intl.com/optimizing-an-nvfp4-blockscaled-gemm-on-rtx-pro-6000-blackwell-gpu-sm120/),
# in our own code. **None has run on an SM120 GPU yet.** They run in our CPU emulator, and steps 10
# to 16 have run on an H100 with their one FP4 instruction done in software.
#
# **Before you start,** read [the format](guides/format.ipynb), which explains 4-bit codes and their
# block scales. [The basics](basics/01_launch.ipynb) introduce TMA and mbarriers, and [the
# map](README.md) ends with a glossary. You do not need notebooks 00 to 09.

# %%
import dataclasses

import numpy as np

import ladder
from common.bench import published
from common.display import diagrams
from common.display.diagrams import Area
from common.display.style import SERIES, UNITS
from ladder import show
from ladder.step10 import sass

step = ladder.load("step10")
geometry = step.roles.geometry
step

# %% [markdown]
# ## The machine
#
# An RTX PRO 6000 has 188 SMs, which share 128 MB of L2 cache and about 1.6 TB/s of DRAM. Each SM is
# divided into four *partitions*. A partition has its own tensor core, its own quarter of the
# registers, and a scheduler that issues at most one instruction a cycle, from one of the warps that
# live there. Below all four lies one memory, which serves as both L1 cache and shared memory.

# %%
areas = [Area(0, 3.4, 11.8, 0.9, "128 KB of L1 and shared memory. A CTA may have 99 KB", "memory")]
for x in (0, 3, 6, 9):
    areas += [
        Area(x, 0, 2.8, 3.2, f"partition {x // 3}"),
        Area(x + 0.1, 0.1, 2.6, 0.9, "scheduler\none instruction a cycle", "MMA warps"),
        Area(x + 0.1, 1.15, 2.6, 0.9, "16,384 registers", "memory"),
        Area(x + 0.1, 2.2, 2.6, 0.9, "tensor core", "tensor cores"),
    ]
diagrams.plan(
    "One SM. Operands climb from shared memory into registers, to be multiplied", areas, 3.4
)

# %% [markdown]
# Our kernel runs one block of threads, or *CTA*, on each SM. It has eight warps that multiply, two
# for each tensor core, so that one can issue while the other waits for a load.
#
# ## One instruction
#
# An MMA multiplies 16 rows of A by 8 rows of B over 64 values of K, and adds the result to 16 × 8
# sums. All 32 lanes of a warp execute it together, and no lane sees a whole row. A *quad* of four
# neighbouring lanes shares each row, and every lane holds a *fragment*: a few 32-bit words, of
# eight codes each. Find lane 5 in the picture. It has two words of row 1 and two of row 9. B is
# laid out like the upper half.

# %%
row, word = np.indices((16, 8))
lane, register = row % 8 * 4 + word % 4, row // 8 + word // 4 * 2
diagrams.grid(
    "A's fragment: which lane holds each word, and in which of its four registers",
    register,
    np.char.add("lane ", lane.astype(str)),
    across="word: eight values along K",
    down="row",
    height=4.4,
    key={f"register {index}": SERIES[index] for index in range(4)},
)

# %% [markdown]
# Those 64 values are four blocks of 16, so a row has four scales of one byte each, and they fill
# one word. The MMA takes that word from just one lane of the row's quad, and ignores what the
# others offer.

# %%
quad, place = np.divmod(np.arange(32), 4)
rows = np.array([np.where(place < 2, quad + 8 * place, -1), np.where(place < 1, quad, -1)])
diagrams.grid(
    "The row whose four scales each lane supplies",
    np.where(rows < 0, 1, 0),
    np.where(rows < 0, "", rows),
    across="lane",
    rows=["of A", "of B"],
    height=1.7,
    key={"read by the MMA": UNITS["scales"], "ignored": "#DDDDDD"},
)

# %% [markdown]
# ## One tile
#
# A CTA computes a *tile* of 128 × 128 values of C at a time. Its eight MMA warps stand four down
# and two across, so together they cover 64 rows and 32 columns. CUTLASS calls that pattern the
# *tiled MMA*, and our code calls its two sides `band_rows` and `STRIPE`. It repeats until the tile
# is full. Each warp ends up with 2 × 8 MMAs for every 64 values of K, so it uses a fragment of A
# eight times and one of B twice. This reuse is the point. Shared memory could not keep four tensor
# cores busy if every MMA needed fresh fragments.

# %%
down, across = np.indices((8, 8))
warp = down % 4 * 2 + across % 2
diagrams.grid(
    "The warp that owns each 16 × 16 piece of the tile",
    np.where(warp == 0, 0, -1),
    warp,
    across="piece across: two to a tiled MMA",
    down="piece down: four to a tiled MMA",
    height=4,
    key={"warp 0's sums: 64 registers in each lane": UNITS["tensor cores"]},
    square=True,
)

# %% [markdown]
# Getting a fragment into that layout looks like hard work, and one instruction does it. `ldmatrix`
# was made for 16-bit matrices, but it only moves bits: it deals each 16-byte row out to a quad, one
# word a lane. That is exactly the picture of the fragment, so one `ldmatrix` reads a whole fragment
# of A, or two of B. Scales come by ordinary loads.

# %%
step.source("read")

# %% [markdown]
# ## Nine warps at work
#
# A ninth warp does nothing but start TMA loads. Each brings a *stage*, which is 128 values of K of
# the tile's codes and scales, into one of the four slots of a *ring*. Every slot has two barriers.
# TMA signals `ready` when the bytes have landed, and the MMA warps signal `free` when they have
# read them. (CUTLASS calls the ring a pipeline, the barriers full and empty, and our `Cursor` a
# `PipelineState`.) The rest of shared memory goes to three `staging` buffers, through which
# finished pieces of C leave.

# %%
show.shared_memory(step)

# %% [markdown]
# The kernel is *persistent*: a CTA stays on its SM and works through many tiles, so the load warp
# can fetch the start of the next tile while the others are writing this one out.
#
# The MMA warps hide a second, shorter wait in the same way. They hold *two* sets of fragments, and
# ask for the next set before they multiply the current one, even across the border between two
# stages. In the code, `held` is the set that has been read and not yet multiplied.

# %%
step.source("multiply")

# %% [markdown]
# Sums and fragments all live in registers, and the load warp needs hardly any. `setmaxnreg` moves
# them to where they are wanted: a helper thread keeps 40, and an MMA thread may have 232. It acts
# on groups of four warps, which is why three more warps are launched only to give theirs up. This
# tile would fit without the gift, but the tallest tile of [notebook 15](15_twelve_mma_warps.ipynb)
# will not.
#
# ## Is it right?
#
# `verify` multiplies twice. On data coarse enough for FP32 to sum exactly, every bit must match the
# reference. On Gaussian data, the error must stay within a worst-case bound. The shape is ragged,
# and the emulated GPU is shrunk until each CTA has several tiles. The emulator also tracks what is
# ordered before what, so a missing wait fails even if the numbers happen to come out right.

# %%
step.verify()

# %% [markdown]
# ## What ptxas made of it
#
# CuTe DSL turns our Python into PTX, and NVIDIA's assembler, ptxas, turns that into SASS, the
# machine code. In SASS the MMA is `OMMA`, `ldmatrix` is `LDSM`, a plain load from shared memory is
# `LDS`, and the barriers' instructions begin with `SYNCS`.
#
# **Predict.** At the GPU's peak rate, one stage of a tile takes the tensor cores about 1,000
# cycles. In that time a scheduler must issue the whole loop, loads and all, for both of its MMA
# warps. Is it nearly always busy, busy half of the time, or mostly idle?

# %%
loop = sass.main_loop(step.sass)
print(f"One stage of one warp's main loop is {loop.total()} instructions, among them:")
for opcode, count in loop.most_common():
    if opcode.startswith(("OMMA", "LDS", "SYNCS")):
        print(f"{count:4} {opcode}")

figures = published.load("sm120")
flops_a_cycle = figures["peak"] * 1e12 / figures["sm_count"] / 2.43e9
cycles = 2 * geometry.tile_m * geometry.tile_n * geometry.stage_k / flops_a_cycle
print(f"A scheduler issues {2 * loop.total()} instructions in the stage's {cycles:.0f} cycles.")

# %% [markdown]
# It is mostly idle. One MMA keeps a tensor core at work for some 15 cycles, which leaves plenty of
# slots for the loads. So trimming this loop would gain little, and none of the next seven steps
# touches it.
#
# ## What limits it?
#
# Every resource sets a least time for the product: the tensor cores cannot finish sooner than their
# MMAs take, nor DRAM sooner than its bytes take. `limits` works these bounds out from the compiled
# kernel, with no GPU. The longest one *binds*, and only a change that shortens it can help much.
# [The guide](guides/bottleneck.ipynb) explains each bound.

# %%
step.limits(8192, 8192, 8192)

# %% [markdown]
# At this shape two bars are nearly level: the tensor cores, and the rate at which the L2 can feed
# 188 SMs. Issue is far behind, as we have just found, even though this bound also counts the cycles
# that each instruction makes its warp wait.
#
# From the bounds, the model also **estimates** a time. Most of its rates are published, or are
# carried over from an H100, where we could check it. Two are fitted to Colfax's figures: the clock
# under load, and the rule by which the L2 chooses what to drop. So where our estimates agree with
# the article, that is partly by construction.
#
# ## How fast?
#
# Colfax's rule of thumb is that a well-tuned GEMM should reach **80% of the GPU's peak** on large
# shapes. The peak here is 2,015 TFLOP/s. Their first version reaches 1,476 at 8192³, or 73%, and
# their seventh 83% at 16384³. We write 8k and 16k for such cubes.
#
# Each of their figures is the mean of 20 launches after 3 warm-ups, with a cold L2. On large shapes
# their GPU does not hold its top clock of 2.43 GHz, and falls to about 2.15. That lowers the peak
# to about 1,782 TFLOP/s, so their best kernel is within 7% of what the tensor cores can then do. A
# share of the nominal peak understates a kernel: read the clock too.
#
# The baseline is cuBLAS, and it matters which one. Colfax timed two releases. Version 13.5 ran
# CUTLASS kernels at every shape, while 13.6 changed to NVIDIA's `nvjet` kernels at 2k and 32k, and
# to another CUTLASS kernel at 16k. Against 13.6, their first version averages about 93% over the
# five shapes. Whenever you read "faster than cuBLAS", ask for the version.
#
# With an SM120 GPU, the next cell measures our kernel beside cuBLASLt. Without one it draws our
# estimate beside the few figures that Colfax printed.

# %%
show.throughput(step)

# %% [markdown]
# The middle of the range is already good, and the two ends are not. At 32k the operands outgrow the
# L2, which [step 11](11_tile_swizzle.ipynb) mends. At 2k there are too few tiles to share evenly
# among the SMs, which [step 15](15_twelve_mma_warps.ipynb) mends. The other steps are worth a per
# cent or less each.
#
# Every one of them is this kernel with some parts, or *roles*, replaced. You can do the same with
# `but`, and `diff` shows what has changed:

# %%
step.but(geometry=dataclasses.replace(geometry, stages=3)).diff()

# %% [markdown]
# ## Exercise: be your own `ldmatrix`
#
# Read A's four words with plain loads, going by the picture of the fragment, and return them in the
# order of their registers. `codes` is the address of the stage, `row` is the first of the warp's 16
# rows, and `k` is 0 or 64.
#
# TMA has *swizzled* the stage: it has shuffled the 16-byte chunks of each row, so that a column of
# chunks does not fall on the same banks of shared memory. A chunk holds 32 codes.
# `memory.swizzled(r, chunk, geometry.code_row_bytes)` is the offset of a chunk of row `r`. You will
# also want `memory.load_shared(address)`, which reads one word, and `thread.lane()`.

# %%
from common.device import memory, thread
from ladder.step10 import fragments
from ladder.step10.exercise import check


def a_codes(geometry, codes, row, k):
    return fragments.a_codes(geometry, codes, row, k)  # Return a list of four loads instead.


check(a_codes)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Lane `4 * g + t` has words of rows `g` and `g + 8`. Registers 0 and 1 are those two rows in the
# left half of the picture, and 2 and 3 are the same rows in the right half.
#
# <details><summary>Hint 2</summary>
#
# A chunk is 16 bytes, or 32 codes, or four words: half of the picture's width. So the left half is
# chunk `k // 32` and the right half is the next. Your word is `4 * t` bytes into the chunk.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/10.py](solutions/10.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [09 L2 ownership](09_l2_ownership.ipynb) · [The map](README.md) · [11 Tile
# swizzle](11_tile_swizzle.ipynb) →
