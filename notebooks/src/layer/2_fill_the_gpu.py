# %% [markdown]
# # Layer 2 · Fill the GPU
#
# A layer meets any number of tokens, from one to thousands, and an H100 has 132 SMs to keep busy
# with each. [The last notebook](1_sixteen_bit_activations.ipynb) built the main loop. This one
# chooses its sizes, changing one thing at a time.
#
# ## Few tiles
#
# A CTA takes 128 rows of the weights. With 8192 rows and 128 tokens there are 64 tiles, so half of
# the GPU idles. There are two ways to make more work: halve the tokens of a tile, or split K over
# the CTAs of a cluster, as [step 26](../26_split_k.ipynb) did.
#
# **Predict.** Each way gives 128 CTAs with equal shares of the multiplications. Which is faster?

# %%
from dataclasses import replace

from common.display.source import source_of
from common.display.tables import Table
from ladder.hopper import layer_figures
from ladder.layer import choice, epilogue, kernel, reduction, stream_k, tilings

ways = {
    "64 tokens, split 1": tilings.split(64),
    "128 tokens, split 2": replace(tilings.split(128), split=2),
}
rows = []
for way, tiling in ways.items():
    counts = tiling.count(128, 128, 1024)
    names = ("tensor_core_cycles", "mma_instructions", "tma_load_bytes")
    rows.append([way, *(f"{counts[name]:,}" for name in names)])
Table(["Tiling", "Tensor-core cycles", "MMAs", "Bytes loaded"], rows, "Counted at 128×128×1024.")

# %% [markdown]
# The tensor cores do the same work in both. But each MMA needs a fragment of the weights decoded
# for it, however narrow it is, so the narrow tile loads and decodes every weight twice.

# %%
layer_figures.times("splits", "Ways to share out 128 tokens")

# %% [markdown]
# Splitting in two wins. Nsight Compute finds its tensor cores busy for 62% of a lone launch, where
# step 26 reached 48%. Three and four ask for more CTAs than there are SMs, and take a second wave.
#
# The split's price is adding up. Each CTA writes its sums to its own shared memory, transposed so
# that a token's outputs lie side by side. Then each takes some tokens, reads their sums from the
# whole cluster in the order of the ranks, and stores them. Every run gives the same bits.

# %%
source_of(reduction.consume_one_tile)

# %%
ways["128 tokens, split 2"].verify(100, 136, 272, strict=True)

# %% [markdown]
# ## The gap between launches
#
# With 16 tokens a layer is over in a few microseconds, and a model runs hundreds in a row. A
# *programmatic dependent launch* (PDL) lets the next kernel's CTAs start while this one's still
# run. They may not read `x` yet, since it may be our output, but they can set up their barriers and
# ask the L2 for their first weights. The thin tilings take only half of an SM's shared memory, to
# leave them room.

# %%
source_of(kernel.linear, kernel.prefetch)

# %%
layer_figures.times("overlaps", "Starting early, and how much of K to prefetch")

# %% [markdown]
# Starting early saves about a microsecond, and a short prefetch a little more. A long one loses
# that again, and can be slower than no early start. We have not isolated the cause.
#
# ## Many tiles
#
# With hundreds of tokens there are tiles enough. One CTA on each SM takes tile after tile, and
# hands each result to TMA, which stores it while the next main loop runs. What matters now is the
# last wave: 133 tiles take as long as 264.
#
# ## Share out the last wave
#
# Real layers seldom fill their waves. The down projection of Qwen3.6-27B has N = 5120 and K =
# 17408, so 128 tokens make 40 tiles.
#
# **Predict.** Clusters of three would give 120 of the 132 SMs a third of a tile each. How much
# faster is that than clusters of two?

# %%
layer_figures.times("waves", "Ways to share out 40 tiles")

# %% [markdown]
# It is slower. A cluster must sit in one GPC, the group of 16 or 18 SMs that it shares a network
# with, and `cuOccupancyMaxActiveClusters` says that our H100 has room for only 39 clusters of
# three. The fortieth takes a wave of its own.
#
# The next two bars use no cluster. Their CTAs write their sums to a workspace in global memory, and
# a second, small launch adds them in the order of K, so every run still gives the same bits. The
# first cuts each tile's K into three *pieces*. But a CTA's share need not lie in one tile: lay the
# last wave's tiles end to end, and cut the line into 132 *equal shares*. This is *stream-K*. Here
# the pieces beat it, though they leave 12 SMs idle, so `linear` weighs both.

# %%
layer_figures.parts((128, 5120, 17408))

# %%
source_of(stream_k.StreamK, epilogue.consume_tiles)

# %%
replace(tilings.persistent(16), split=None).verify(20, 70, 1040, sm_count=3, strict=True)

# %% [markdown]
# ## Choosing
#
# The workspace and the second launch cost a few microseconds, so no one way is best everywhere. A
# small model counts the work of the busiest SM under each tiling, and prices it.

# %%
source_of(choice.estimate)

# %%
layer_figures.estimates((128, 8192, 8192))

# %% [markdown]
# Its costs are fitted to timings on an H100, and
# [judged on other layers](../../docs/layer.md#the-choice).
#
# Here is the result on those: six layers drawn at random from real models, at random values of M.
# Up to 16 tokens, these layers run the kernel of [notebook 7](7_at_the_speed_of_memory.ipynb).

# %%
layer_figures.sweep()

# %% [markdown]
# ## Exercise: beat the model
#
# This tiling is a poor one for 129 tokens. Work out on paper how many CTAs and waves it takes. Then
# find one that the model puts within 5% of its own choice, without asking `best_tiling`.

# %%
from ladder.layer.exercise import check_tiling

check_tiling(replace(tilings.split(128), split=2), shape=(129, 4096, 4096))

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# There are 32 tiles down the weights. The 129th token doubles that to 64, and half of them hold one
# token each. Which width, in multiples of 8, takes all of the tokens at once?
#
# <details><summary>Hint 2</summary>
#
# Then there are too few tiles again. `tilings.split(tokens, consumers=1)` halves a tile's rows of
# weights, and a split of K doubles the CTAs once more.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/layer/2.py](../solutions/layer/2.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [1 Sixteen-bit activations](1_sixteen_bit_activations.ipynb) ·
# [The map](../README.md) ·
# [3 The quantiser as a kernel](3_the_quantiser.ipynb) →
