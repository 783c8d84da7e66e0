# %% [markdown]
# # 00 · A working tcgen05 kernel
#
# [The last of the basics](basics/10_pair.ipynb) ended with a whole NVFP4 GEMM in about a hundred
# lines. A pair of CTAs computed one tile, with a warp that loads, a warp that multiplies and one
# ring between them. This notebook keeps that design, and adds four things for the sake of speed:
#
# - The GB300's longer MMA, with K=96 in place of K=64.
# - A ring and a warp of their own for the scales.
# - One load of B's scales for both CTAs.
# - CTAs that stay on their SMs, and work through many tiles.
#
# We still want `C = A @ B.T`, with A and B in NVFP4 and C in FP16, on a GB300. Its tensor cores
# read the 4-bit E2M1 *codes* and their UE4M3 block scales (SFA and SFB, in CUTLASS) directly, so
# there is nothing to dequantise. The whole problem is supply: one MMA consumes 24 KB of codes in
# 128 cycles, and the next 24 KB must be waiting.
#
# The result is the kernel that steps 01 to 09 improve. Its design is the starting point of Pranjal
# Shankhdhar's article [Outperforming cuBLAS on
# NVFP4](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4),
# and the code is ours. **It has never run on a GB300.** Without one, the cells below run its
# compiled PTX in our CPU emulator.
#
# **Before you start,** read [the format](guides/format.ipynb) and work through [the
# basics](basics/01_launch.ipynb). You do not need the article, and [the map](README.md) ends with a
# glossary. For more background, the article sends its readers to gau-nernst's notes on `tcgen05`
# and to its author's earlier worklog on the H100, and it links both.

# %%
import dataclasses

import ladder
from common.bench import published
from common.display import diagrams, stretches
from common.display.diagrams import Area, Box, Part
from common.display.source import source_of
from common.display.style import UNITS
from common.display.tables import Table
from ladder import show

step = ladder.load("step00")
geometry = step.roles.geometry
step

# %% [markdown]
# ## Why there is a tensor memory
#
# On Hopper, the GPU before this one, an MMA adds into the *registers* of the threads that issued
# it. It runs in the background, so in principle those threads are free meanwhile. In practice they
# are not. A tile of 128 × 256 sums in FP32 is 128 KB, which is half of all the registers in an SM.
# The threads that hold it have little room for other work, and nobody else can read their
# registers, so they must also be the ones to write the tile out.
#
# Blackwell gives the sums a home of their own. **Tensor memory** (TMEM) is another 256 KB in each
# SM, arranged as 128 *lanes* by 512 *columns* of 32 bits. An MMA now reads shared memory and adds
# into TMEM, and involves no registers at all. One thread can start it, and other threads can
# collect the result later. Much of this ladder follows from that separation.
#
# ## Where the data goes
#
# Three engines move the data, and threads mostly just tell them to.
#
# - **TMA** copies a box of a matrix from global to shared memory. One thread starts it, and the
#   bytes are counted on an *mbarrier* as they land.
# - **`tcgen05.cp`** carries the scales on from shared memory to TMEM, which is where the MMA wants
#   them.
# - **`tcgen05.mma`** multiplies the codes where they lie in shared memory, applies the scales, and
#   adds to the *accumulator* in TMEM.
#
# Only the finished tile ever touches a register.

# %%
diagrams.flow(
    "The journey of one tile, in one CTA",
    {
        "codes": Box("global memory", 0, "codes of A and B\n4 bits a value", "loads"),
        "scales": Box("global memory", 1, "block scales in\ncuBLASLt's layout", "scales"),
        "operand ring": Box("shared memory", 0, "ring of codes\n6 stages", "loads"),
        "scale ring": Box("shared memory", 1, "ring of scales\n7 stages", "scales"),
        "sum": Box("tensor memory", 0, "accumulator\n128 × 256 in FP32", "tensor cores"),
        "tmem scales": Box("tensor memory", 1, "scales of\none stage", "scales"),
        "band": Box("registers", 0, "32 columns a row,\n× tensor scales", "epilogue"),
        "c": Box("global memory ", 0, "C\nin FP16", "epilogue"),
    },
    [
        ("codes", "operand ring", "TMA\nwarp 5"),
        ("scales", "scale ring", "TMA\nwarp 6"),
        ("operand ring", "sum", "tcgen05.mma\nwarp 4"),
        ("scale ring", "tmem scales", "tcgen05.cp\nwarp 4"),
        ("tmem scales", "sum", "applied inside the MMA"),
        ("sum", "band", "tcgen05.ld\nwarps 0–3"),
        ("band", "c", "st.global\nwarps 0–3"),
    ],
)

# %% [markdown]
# ## The tile: take the largest MMA
#
# A *tile* is the piece of C that is computed at one time. A B200's MMAs cover 64 values of K, and a
# GB300 adds one that covers 96. The article publishes their cycle counts, and from those follows
# the most that 152 SMs at 2 GHz could deliver. An MMA with M=256 occupies two SMs.

# %%
pairs, hertz = 152 // 2, 2e9
rows = []
for mma in published.load("gb300")["mma_cycles"]:
    m, n, k, cycles = mma.values()
    rows.append([f"{m}×{n}×{k}", cycles, f"{2 * m * n * k / cycles * pairs * hertz / 1e15:.1f}"])
Table(["M×N×K", "cycles", "PFLOP/s at most"], rows, "The cycles are published in the article.")

# %% [markdown]
# Only at N=256 does the longer K come free, so the tile is **256 × 256, with K=96**.
#
# ## Two SMs share a tile
#
# A tile of 256 rows is too tall for one TMEM of 128 lanes. So two CTAs (blocks of threads) on
# neighbouring SMs form a *pair*, and run each MMA together. The first CTA issues it for both.
#
# Each CTA loads 128 rows of A, and ends up with those 128 rows of the result. To compute them it
# needs all 256 rows of B, but it loads only 128, and the hardware shows each half to both tensor
# cores. That is the gain of a pair: an SM fetches 256 rows of codes for every MMA, where on its own
# it would fetch 384 for the same work.
#
# The exception is B's scales. The hardware does not share those, so each CTA needs all of them in
# its own TMEM. Each loads half and *multicasts* it, which makes TMA write the same bytes into both
# CTAs.

# %%
areas = []
for rank, cta in enumerate(("first CTA", "second CTA")):
    top, left, half = 2 + 1.6 * rank, 3.6 + 3.1 * rank, ("rows 0–127", "rows 128–255")[rank]
    areas += [
        Area(left, 0.8, 3, 1, f"B's codes, {half}\nin the {cta}", "loads"),
        Area(0, top, 1.3, 1.5, f"A's scales\nin the\n{cta}", "scales"),
        Area(1.4, top, 2, 1.5, f"A's codes\n{half}\nin the {cta}", "loads"),
        Area(3.6, top, 6.1, 1.5, f"128 × 256 sums\nin the {cta}'s TMEM", "tensor cores"),
    ]
areas.append(Area(3.6, 0, 6.1, 0.7, "B's scales, all 256 rows: a copy in each CTA", "scales"))
diagrams.plan("Who holds what, in one tile of 256 × 256", areas, 3.8)

# %% [markdown]
# ## The stage: let the scale copies decide
#
# The kernel walks along K one *stage* at a time. How long should a stage be? `tcgen05.cp` moves 512
# bytes, which are four scales for each of 128 rows, and which we call an *atom*. cuBLASLt stores
# scales in just these atoms, so TMA can fetch them with no repacking.
#
# **Predict.** One scale covers 16 values, so a K=96 MMA needs six scales a row. How many MMAs make
# a whole number of atoms?

# %%
rows = []
for mmas in (1, 2, 3):
    a_atoms, b_atoms = (height * (mmas * 96 // 16) / 512 for height in (128, 256))
    rows.append([mmas, mmas * 96, f"{a_atoms:g}", f"{b_atoms:g}", f"{4 * (a_atoms + b_atoms):g}"])
Table(["MMAs", "K", "atoms of A's", "atoms of B's", "columns of TMEM"], rows)

# %% [markdown]
# Two do, so a stage is **K=192**, and its scales take **36 columns**. Remember that number, because
# it returns in [step 03](03_two_accumulators.ipynb). The second MMA starts half-way through the
# middle atom, and the instruction has a field to say so.

# %%
stretches.draw(
    "One row's twelve scales in a stage",
    {
        "copied as": stretches.tiled(192, 64, "atom {}: four scales", UNITS["scales"]),
        "used by": stretches.tiled(192, 96, "MMA {}: six scales", UNITS["tensor cores"]),
    },
    "K",
    ticks=range(0, 193, 16),
)

# %% [markdown]
# ## The two memories
#
# A stage is used up in 256 cycles, and the round trip that refills it from memory takes [many times
# as long](../docs/limits.md#rates). So several stages must be on their way at once, and we fill
# shared memory with them. They form two *rings*, whose slots are reused in turn.
#
# A row of a stage is 192 codes, or 96 bytes. But the layout that the tensor cores read gives each
# row a line of 128 bytes. So a quarter of the ring of codes is air, hatched below, which [step
# 02](02_wider_stages.ipynb) reclaims.

# %%
in_use = geometry.operand_k / 2 / 128
show.shared_memory(step, filled={"a": in_use, "b": in_use})

# %%
a_start = step.roles.accumulators.scale_column(geometry)
b_start = a_start + geometry.a_scale_columns
diagrams.strip(
    "Tensor memory of one CTA: a second accumulator would not quite fit",
    [
        Part("accumulator", range(geometry.tile_n)),
        Part("A's scales", range(a_start, b_start), geometry.atoms),
        Part("B's scales", range(b_start, b_start + geometry.b_scale_columns), geometry.atoms),
    ],
    total=512,
    unit="columns",
)

# %% [markdown]
# ## Seven warps, four roles
#
# Each warp keeps to one job, which is called *warp specialisation*. A warp that only loads can run
# far ahead of one that only multiplies. The kernel is also *persistent*: one pair of CTAs is
# launched for each pair of SMs, and it works through many tiles.

# %%
diagrams.grid(
    "224 threads in each CTA",
    [[0, 0, 0, 0, 1, 2, 3], [0, 0, 0, 0, -1, 2, 3]],
    [
        ["drain\n32 rows"] * 4 + [mma, "load codes\none lane", "load scales\none lane"]
        for mma in ("copies, MMAs\none lane", "idle")
    ],
    across="warp",
    rows=["first CTA", "second CTA"],
    height=2.1,
    key={unit: UNITS[unit] for unit in ("epilogue", "MMA warps", "loads", "scales")},
)

# %% [markdown]
# The roles meet only at the rings. Each slot has two mbarriers: `ready`, which its producer
# signals, and `free`, which its consumer signals. A `Cursor` is one side's current slot, with the
# parity of its lap round the ring. (CUTLASS calls the ring a pipeline, the barriers full and empty,
# and the cursor a `PipelineState`.) Three such handshakes run at once:
#
# | Ring | Slots | Producer | Consumer |
# |---|---|---|---|
# | Codes | 6 | Warp 5, through TMA | Warp 4's MMAs |
# | Scales | 7 | Warp 6, through TMA | Warp 4's copies |
# | Accumulator | 1 | Warp 4's MMAs | Warps 0 to 3 |
#
# ### The loaders
#
# Here is the producer of codes. It waits for a free slot, tells the `ready` barrier how many bytes
# to expect, and starts two copies. Both CTAs count their bytes on the first CTA's barrier, since
# that is where the MMA warp waits. The loader of scales is much the same.

# %%
source_of(step.roles.load_operands)

# %% [markdown]
# ### The MMA warp
#
# The consumer never waits for an MMA. `tcgen05.commit` asks the tensor cores to signal a barrier
# *later*, when everything issued so far has finished, and that is how slots are handed back. An MMA
# finds its codes through a *descriptor*, 64 bits that give their address and layout.

# %%
source_of(step.roles.multiply)

# %% [markdown]
# TMEM holds the scales of just one stage, so each `tcgen05.cp` overwrites those of MMAs that may
# still be running, and nothing waits in between. That is safe because one thread issues both, and
# the tensor cores carry out its copies and MMAs in the order of issue. The PTX ISA promises that
# order from a copy to a later MMA. From an MMA to a later copy it is practice: the article's kernel
# relies on it, as do others that run on real GPUs.
#
# ### The drain
#
# After a tile's last MMA, one more commit wakes warps 0 to 3, which *drain* the accumulator. This
# part of a kernel is also called the *epilogue*. A warp can reach only its own 32 lanes of TMEM,
# which is why there are four of them, and each thread gets one row of the tile. It reads 32 columns
# into registers, which are an *epilogue subtile* or, in the article and here, a *band*. Then it
# multiplies them by the two tensors' overall scales, rounds to FP16 and stores. Once the eighth
# band is in registers, `release` lets the next tile begin.

# %%
source_of(step.roles.drain)

# %% [markdown]
# Those three are the heart of the kernel. `step.source()` shows every role with the helpers that it
# calls. `step.ptx` shows what the DSL makes of them, and `step.sass` the machine code that NVIDIA's
# assembler, ptxas, makes of that.
#
# ## Is it right?
#
# `verify` multiplies twice. On data coarse enough for FP32 to sum exactly, every bit must match the
# reference. On Gaussian data, the error must stay within a worst-case bound. The shape is ragged,
# and the emulated GPU is shrunk until each pair has three tiles. The emulator also tracks what is
# ordered before what, so a missing wait fails even if the numbers happen to come out right.

# %%
step.verify()

# %% [markdown]
# ## Where it loses time
#
# **Predict.** One pair is about to compute three tiles. While the first is being drained, which
# will have made a start on the second: TMA, the tensor cores, both, or neither?

# %%
counters = step.count(256, 768, 3072, sm_count=2, trace=True)
units = {"TMA": "TMA", "warp 4": "MMA warp", "tensor cores": "tensor cores", "warp 0": "drain"}
diagrams.timeline("Three tiles in the first CTA", counters.trace, units)

# %% [markdown]
# TMA has run ahead already, and stops only because the rings are full of the next tile. The tensor
# cores cannot start on it, since the only accumulator is still being read. [Step
# 03](03_two_accumulators.ipynb) closes those gaps.
#
# But the timeline follows PTX, and the largest loss does not show there. For that we need a second
# tool. Every resource sets a least time for the product: the tensor cores cannot finish sooner than
# their MMAs take, nor a warp sooner than it can issue its instructions. `limits` works these
# *bounds* out from the compiled kernel, with no GPU. The longest one *binds*, and only a change
# that shortens it can help much. [The guide](guides/bottleneck.ipynb) explains each bound.

# %%
step.limits(8192, 8192, 8192)

# %% [markdown]
# The longest bar is *issue*. The MMA warp needs about three times as long to issue its instructions
# as the tensor cores need to carry them out, and [step 01](01_read_laneid.ipynb) finds out why.
# Behind it wait *bytes in flight*, which is the depth of the rings, and the L2. The *overhead* is
# mostly the gaps that we have just seen. Watch these bars as we climb.
#
# From the bounds, the model also **estimates** a time. Most of its rates are published, or are
# carried over from an H100, where we could check it. Three are fitted to published times on this
# GPU: a ring's shortest round trip, its usual round trip, and the rate at which a drain stores. So
# where our estimates agree with the article, that is partly by construction.
#
# ## How fast?
#
# On a GB300 the next cell times this kernel beside cuBLASLt, NVIDIA's own library. Anywhere else it
# shows the figures that the article **published** for the article's kernels, beside what we
# **estimate** for ours.

# %%
show.throughput(step)

# %% [markdown]
# We start at under half of cuBLASLt's speed, with nine steps to go. Each is this kernel with a role
# or two replaced. You can do the same with `but`, and `diff` shows what has changed:

# %%
step.but(geometry=dataclasses.replace(geometry, operand_stages=5)).diff()

# %% [markdown]
# ## Exercise: do without multicast
#
# The article finds that multicasting B's scales gains only 0.3%. See why by taking it out. The
# starter is the loader of scales as it stands. Make each CTA load *both* halves of B's scales for
# itself. Think about how many bytes the barrier should then expect. If you get that wrong, the
# emulator will tell you which barrier and which line.
#
# A TMA load of scales names its first atom along K, and its block of 128 rows. A loop that should
# be unrolled while compiling is written `for half in dsl.range_constexpr(2)`.

# %%
from common.device import dsl, mbarrier, memory, tcgen05, tma
from ladder.step00.exercise import check


@dsl.jit
def load_scales(cta, tile, cursor):
    geometry, ring = cta.roles.geometry, cta.rings.scales
    a_block, first_b_block = 2 * tile.row + cta.rank, 2 * tile.column
    landing = 2 * (geometry.a_scale_bytes + geometry.b_scale_bytes)  # In both CTAs together.

    for k in range(0, cta.args.k, geometry.scale_k):
        ring.wait_free(cursor)
        if cta.rank == 0:
            mbarrier.arrive_expecting(ring.ready(cursor), landing)
        ready, atom = memory.in_cta(ring.ready(cursor), 0), k // 64
        a_slot = cta.shared.a_scales[cursor.slot]
        tma.load(a_slot, cta.args.a_scales, (0, 0, atom, a_block), ready, pair=True)

        half = cta.rank
        b_slot = cta.shared.b_scales[cursor.slot] + half * (geometry.b_scale_bytes // 2)
        b_at = (0, 0, atom, first_b_block + half)
        tma.load(b_slot, cta.args.b_scales, b_at, ready, pair=True, multicast=tcgen05.BOTH_CTAS)
        cursor = ring.next(cursor)
    return cursor


check(load_scales)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Only the four lines from `half = cta.rank` need to change. Run the last three of them for both
# halves, with no `multicast`.
#
# <details><summary>Hint 2</summary>
#
# The barrier counts the bytes that *land* in shared memory, and not those that are read from the
# L2. Has that number changed?
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/00.py](solutions/00.py). The extra reads are 1.5 KB a stage for each CTA,
# beside 27 KB of others, which is why the gain is small.
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [A pair of CTAs](basics/10_pair.ipynb) · [The map](README.md) · [01 Read
# `%laneid`](01_read_laneid.ipynb) →
