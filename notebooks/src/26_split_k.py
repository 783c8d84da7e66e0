# %% [markdown]
# # 26 · Split K
#
# Steps 26 and 27 are a second, short ladder, for *thin* products, also called skinny or small-M:
# those with at most a hundred or so tokens. They are not faster versions of [step
# 25](25_swap_the_operands.ipynb). On cubes they are much slower, and `ladder.gemm` picks them only
# where they win. This step replaces eight roles, four for its idea and four to go back to [step
# 20](20_decode_in_the_main_loop.ipynb)'s main loop.
#
# Take 128 tokens and a layer of 8192 × 8192. However we cut C there are too few tiles: at 128 × 128
# there are 64, for 132 SMs. Smaller tiles would decode each value more often. The only dimension
# left to share out is K. Let two CTAs compute the same tile, each over half of K, and add their two
# sums.
#
# There are three ways to do that adding.
#
# 1. Each CTA adds its part into C with atomics. But floating-point addition is not associative, so
#    the result can depend on who came first.
# 2. A second kernel adds up the parts, at the price of a workspace and another launch.
# 3. The CTAs form a *cluster*, and read each other's shared memory.
#
# We take the third, which Hopper was the first GPU to offer.

# %%
import torch

import ladder
from common.display import diagrams
from common.display.diagrams import Box
from common.display.source import source_of
from ladder import show

before, step = ladder.load("step25"), ladder.load("step26")

diagrams.flow(
    "A cluster of two computes one tile",
    {
        "k0": Box("global memory", 0, "first half of K", "memory"),
        "k1": Box("global memory", 1, "second half of K", "memory"),
        "r0": Box("accumulators", 0, "rank 0's sums\nfor the whole tile", "tensor cores"),
        "r1": Box("accumulators", 1, "rank 1's sums\nfor the whole tile", "tensor cores"),
        "s0": Box("shared memory", 0, "rank 0's", "memory"),
        "s1": Box("shared memory", 1, "rank 1's", "memory"),
        "c0": Box("C", 0, "rank 0 stores the\neven warps' part", "epilogue"),
        "c1": Box("C", 1, "rank 1 stores the\nodd warps' part", "epilogue"),
    },
    [
        ("k0", "r0", "main loop"),
        ("k1", "r1", "main loop"),
        ("r0", "s0", ""),
        ("r1", "s1", ""),
        ("s0", "c0", "add"),
        ("s0", "c1", ""),
        ("s1", "c0", ""),
        ("s1", "c1", ""),
    ],
)

# %% [markdown]
# ## Dividing K
#
# With so few tokens, a pass would be a second launch for a sliver of work. So the main loop is step
# 20's again, with the operands still swapped. It never learns of the split: the host hands it a
# shorter K, and the loader adds an offset that depends on the CTA's *rank*, its number within the
# cluster. Only [the decoder of the tokens](../ladder/step26/decoder.py) is new. It puts four
# threads on a row, so that a tile may also be 64 or 32 tokens wide.

# %%
step.diff("grid")

# %%
source_of(step.roles.load_stage)

# %% [markdown]
# Why does `split` hold back a quarter of the SMs? A cluster must sit within one *GPC*, a group of
# SMs, and GPCs come in odd sizes. On our H100 the driver finds room for 66 clusters of two, but for
# only 30 of four. Ask for 32, and the last two make a second wave.
#
# ## Adding up
#
# Each CTA writes its sums into the shared memory that the operands have just left. The cluster
# meets, and then each warp's part of the tile has one *owner*, which reads every rank's sums and
# stores the total. They meet once more, since no CTA may exit while another still reads it. Only
# the first of those meetings has to make any writes visible. The second is *relaxed*, which saves a
# fence.

# %%
source_of(step.roles.store)

# %% [markdown]
# By default `verify` leaves no SM to spare, and nothing would be split. So we give it twelve.

# %%
step.verify(136, 200, 784, sm_count=12)

# %% [markdown]
# Splitting cuts each CTA's work:

# %%
for sms in (1, 2, 6):
    cycles = step.count(128, 128, 1024, sm_count=sms)["tensor_core_cycles"]
    ctas = step.roles.grid.split(tiles=1, stages=8, sm_count=sms)
    print(f"{sms} SMs: a cluster of {ctas}, with {cycles // ctas:,} tensor-core cycles for each")

# %% [markdown]
# ## The same bits every time
#
# **Predict.** The emulator's seed changes which warp and which CTA gets ahead. Here four CTAs share
# each sum. Can the seed change a bit of C?

# %%
generator = torch.Generator().manual_seed(0)
a, b = (ladder.quantize(torch.randn(rows, 512, generator=generator)) for rows in (16, 128))
first, *others = (step(a, b, seed=seed, races=False) for seed in range(3))
print("Equal under three seeds:", all(torch.equal(first, other) for other in others))

# %% [markdown]
# It cannot. An owner adds in the order of the ranks, whoever finished first.
#
# ## How fast?

# %%
show.bounds(before, step)

# %% [markdown]
# The tensor cores' bound falls to a quarter. Step 25's tiles were half empty, and there were only
# enough of them for half of the SMs.

# %%
show.throughput(step)

# %% [markdown]
# At 128 tokens our H100 takes 35 µs, where step 25 took 80. That also passes cuBLAS on ready-made
# FP16, which has three and a half times as many bytes of weights to read.
#
# But one token takes as long as 128, because the tile is 128 tokens wide however few there are.
# That is a job for [step 27](27_a_stage_for_each_warp.ipynb).
#
# ## Exercise: keep what is yours
#
# An owner writes its sums to shared memory, only to read them straight back. Let it keep them in
# its registers, and read only the other ranks'. `cta.rank` is its own.

# %%
from common.device import dsl, named_barrier, thread
from ladder.step25.epilogue import store_transposed
from ladder.step26.exercise import check
from ladder.step26.reduction import add, read_partial_sums, write_partial_sums


@dsl.jit
def store(cta, warp, tile, slabs, scale):
    split = thread.cluster_size()
    owns = dsl.Uint32(warp) % dsl.Uint32(split) == cta.rank
    if split > 1:
        named_barrier.sync(1, 8)
        write_partial_sums(cta, slabs)
        thread.sync_cluster()
        if owns:
            slabs = read_partial_sums(cta, 0)
            for rank in range(1, split):
                slabs = add(slabs, read_partial_sums(cta, rank))
    if owns:
        store_transposed(cta, warp, tile, slabs, scale)
    if split > 1:
        thread.meet_cluster()


check(store)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# When the function starts, `slabs` holds this CTA's own sums. Start the total from those.
#
# <details><summary>Hint 2</summary>
#
# Loop over every rank from 0, and skip the one that equals `cta.rank`. An owner then need not write
# its sums either, but every warp must still come to both meetings.
#
# <details><summary>Hint 3</summary>
#
# Is the result still the same in every run? [solutions/26.py](solutions/26.py) says why.
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [25 Swap the operands](25_swap_the_operands.ipynb) · [The map](README.md) ·
# [27 A stage for each warp](27_a_stage_for_each_warp.ipynb) →
