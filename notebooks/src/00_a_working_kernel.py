# %% [markdown]
# # 00 · A working tcgen05 kernel
#
# We want `C = A @ B.T`, with A and B in NVFP4 and C in FP16, on a GB300. Its tensor cores read
# 4-bit codes and their block scales directly, so there is nothing to decode. The whole problem is
# logistics: one MMA consumes 24 KB of codes in 128 cycles, and the next 24 KB must be waiting.
#
# This notebook builds the kernel that the rest of the GB300 ladder improves. Its design is the
# starting point of Pranjal's article *Outperforming cuBLAS on NVFP4*; the code is ours.
# **It has never run on a GB300.** Without one, the cells below run its compiled PTX in our CPU
# emulator. If codes and block scales are new to you, read [the format](guides/format.ipynb) first.

# %%
import ladder
from common.bench import published
from common.display import diagrams
from common.display.diagrams import Box, Part
from ladder import show

step = ladder.load("step00")
geometry = step.roles.geometry
step

# %% [markdown]
# ## Where the data goes
#
# Three engines move the data, and threads mostly just tell them to.
#
# - **TMA** copies a box of a matrix from global to shared memory. One thread starts it, and the
#   bytes are counted on an *mbarrier* as they land.
# - **`tcgen05.mma`** multiplies tiles that lie in shared memory. One thread starts that too.
# - The sum builds up in **tensor memory** (TMEM): 128 lanes by 512 columns of 32 bits in each SM.
#   The MMA also wants its scales there, so **`tcgen05.cp`** carries them the last stretch.
#
# Only the finished tile ever touches a register.

# %%
diagrams.flow(
    "The journey of one tile, in one CTA",
    {
        "codes": Box("global memory", 0, "codes of A and B\n4 bits a value"),
        "scales": Box("global memory", 1, "block scales in\ncuBLASLt's layout"),
        "operand ring": Box("shared memory", 0, "operand ring\n6 stages"),
        "scale ring": Box("shared memory", 1, "scale ring\n7 stages"),
        "sum": Box("tensor memory", 0, "accumulator\n128 × 256 in FP32"),
        "tmem scales": Box("tensor memory", 1, "scales of\none stage"),
        "band": Box("registers", 0, "32 columns a row,\n× tensor scales"),
        "c": Box("global memory ", 0, "C\nin FP16"),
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
# A GB300 offers MMAs with K=64 and K=96. The article publishes their cycle counts, and from those
# follows the most that 152 SMs at 2 GHz could deliver. An MMA with M=256 occupies two SMs.

# %%
pairs, hertz = 152 // 2, 2e9
for mma in published.load("gb300")["mma_cycles"]:
    m, n, k, cycles = mma.values()
    ceiling = 2 * m * n * k / cycles * pairs * hertz / 1e15
    print(f"{m}×{n}×{k}: {cycles:3} cycles (published), a ceiling of {ceiling:.1f} PFLOP/s")

# %% [markdown]
# Only at N=256 does the longer K come free, so the tile is **256 × 256 with K=96**.
#
# Two CTAs on neighbouring SMs form a cluster and run each MMA together. Each holds 128 rows of A
# and 128 rows of B, and ends up with 128 rows of the result. The hardware shares the halves of B
# between them, but not B's scales: each CTA needs all of those. So each loads half and
# *multicasts* it to both.
#
# ## The stage: let the scale copies decide
#
# `tcgen05.cp` moves 512 bytes: four scales for each of 128 rows, which we call an *atom*.
# cuBLASLt stores scales in just these atoms, so TMA can fetch them with no repacking. But one
# K=96 MMA needs six scales a row. How many MMAs make a whole number of copies?

# %%
for mmas in (1, 2, 3):
    scales_a_row = mmas * 96 // 16
    a_copies, b_copies = (rows * scales_a_row / 512 for rows in (128, 256))
    print(
        f"K = {mmas * 96}: {a_copies:g} copies for A and {b_copies:g} for B, "
        f"filling {4 * (a_copies + b_copies):g} columns of TMEM"
    )

# %% [markdown]
# Two MMAs do, so a stage is **K=192**, and its scales take **36 columns**. The second MMA starts
# half-way through the middle atom, which a field of its instruction descriptor says.

# %%
diagrams.grid(
    "One row's twelve scales in a stage",
    [[2 + s // 4 for s in range(12)], [s // 6 for s in range(12)]],
    [[f"atom {s // 4}\nbyte {s % 4}" for s in range(12)], [f"MMA {s // 6}" for s in range(12)]],
    across="block of 16 values along K",
    rows=["copied as", "used by"],
    height=2,
)

# %% [markdown]
# ## The two memories
#
# A load takes far longer than an MMA, so several stages must be on their way at once. We fill
# shared memory with them. A row of a stage is 96 bytes, but sits in a 128-byte line of the swizzle
# that the tensor cores read: a quarter of both big rings is air, which a later step reclaims.

# %%
show.shared_memory(step)

# %%
a_start = step.roles.accumulators.scale_column(geometry)
b_start = a_start + geometry.a_scale_columns
diagrams.strip(
    "Tensor memory of one CTA: a second accumulator would not fit",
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
# The kernel is *persistent*: one cluster is launched for each pair of SMs, and it works through
# many tiles. Each warp keeps to one job for all of them.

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
)

# %% [markdown]
# The roles meet only at *rings*. Each slot of a ring has two mbarriers: `ready`, which its
# producer signals, and `free`, which its consumer signals. A `Cursor` is one side's slot, and the
# parity of its lap. Here is the producer of the operand ring:

# %%
step.source("load_operands")

# %% [markdown]
# And here is the consumer. It never waits for an MMA. `tcgen05.commit` asks the tensor cores to
# signal a barrier *later*, when everything issued so far has finished, and that is how slots are
# handed back. (`step.source()` shows every role, and `step.ptx` and `step.sass` what they become.)

# %%
step.source("multiply")

# %% [markdown]
# ## Is it right?
#
# `verify` multiplies twice. On data coarse enough for FP32 to sum exactly, every bit must match
# the reference. On Gaussian data, the error must stay within a worst-case bound. The shape is
# ragged, and the GPU is shrunk until each cluster has three tiles. The emulator also tracks what
# is ordered before what, so a missing wait fails even if the numbers happen to come out right.

# %%
step.verify()

# %% [markdown]
# ## Where it loses time
#
# Follow one cluster through three tiles. The loaders run ahead into the next tile. The tensor
# cores cannot, because the only accumulator is still being drained. Those gaps are what the
# article's third step closes.

# %%
counters = step.count(256, 768, 3072, sm_count=2, trace=True)
units = {"TMA": "TMA", "warp 4": "MMA warp", "tensor cores": "tensor cores", "warp 0": "drain"}
diagrams.timeline("Three tiles in the first CTA", counters.trace, units)

# %% [markdown]
# The counters show a second loss. Each lane stores its own row, so one store instruction touches
# 32 sectors of memory and fills only half of each. The article's fourth step mends that.

# %%
sectors, stores = counters["global_store_sectors"], counters["global_store_instructions"]
print(f"Counted: {sectors / stores:g} sectors a store, for {256 * 768 * 2 / stores:g} bytes")

# %% [markdown]
# ## How fast?
#
# On a GB300 the next cell times this kernel beside cuBLASLt. Anywhere else it shows the article's
# figures for the article's kernels. Note how far the first rung is from the second, which changes
# nothing but how one lane is chosen.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: do without multicast
#
# The article finds that multicasting B's scales gains only 0.3%. See why by taking it out. Make
# each CTA load *both* halves of B's scales for itself, starting from the role as it stands
# (`step.source("load_scales")` prints it). Think about how many bytes the barrier should expect.
# If you get that wrong, the emulator will tell you which barrier and which line.

# %%
from common.device import dsl
from ladder.step00.exercise import check


@dsl.jit
def load_scales(cta, tile, cursor):
    return step.roles.load_scales(cta, tile, cursor)  # Replace this line with your own loop.


check(load_scales)

# %% [markdown]
# A solution is in [solutions/00.py](solutions/00.py).
