# %% [markdown]
# # 27 · A stage for each warp
#
# When a model writes its answer, it makes one token at a time. M is then 1, or 16 with a small
# batch. Each weight is used so little that the product is, at best, one read of the weights from
# DRAM. This second step of the thin ladder is a new kernel for that case, and replaces eight of
# [step 26](26_split_k.ipynb)'s roles.
#
# Count before writing anything. Each of an SM's four *schedulers* issues at most one instruction a
# cycle, for one warp. While the weights of an 8192 × 8192 layer stream in, how many instructions
# can we afford for each word of eight codes?

# %%
import ladder
from common.display import diagrams
from common.display.style import SERIES
from ladder import show
from ladder.hopper import figures

weights, schedulers, hertz = 8192 * 8192, 128 * 4, 1.75e9
microseconds = weights * 9 / 16 / 3.1e12 * 1e6
words = weights / 8 / 32 / schedulers  # A warp decodes 32 words at once.
budget = microseconds * 1e-6 * hertz / words
print(f"Reading them at 3.1 TB/s takes {microseconds:.1f} µs.")
print(f"That leaves a budget of {budget:.0f} instructions for a warp's word of weights.")

# %% [markdown]
# Decoding the word takes 15 of those. So memory *can* be the limit, provided that everything else
# is cheap and that warps seldom wait for each other. Step 26 is not built for that. `wgmma` ties
# four warps together, and its B, the tokens, must come through shared memory, from a decoder, past
# a fence and two barriers.
#
# The older `mma.sync` is slower at its peak, which no longer matters, and it takes both operands
# from one warp's registers. So we split K once more, this time between the warps of a CTA. Each
# takes every eighth stage, for the whole tile, and decodes the tokens for itself. It waits for its
# own copies, and for nothing else.

# %%
before, step = ladder.load("step26"), ladder.load("step27")

diagrams.grid(
    "One CTA's walk along K, in which eight stages are multiplied at once",
    [[stage // 8 for stage in range(24)]] * 2,
    [[stage % 8 for stage in range(24)], [stage % 16 for stage in range(24)]],
    across="stage: 64 rows of weights and 16 tokens, 128 long",
    rows=["warp", "slot"],
    key={f"the warps' {turn} turn": SERIES[i] for i, turn in enumerate(["1st", "2nd", "3rd"])},
    height=1.8,
)

# %%
step.source("multiply")

# %% [markdown]
# A warp frees its slot as soon as the stage is in its registers, before it multiplies, so that the
# next copy can start. A tile of 64 rows gives 128 CTAs without any cluster. The eight warps meet
# once, at the end, to add up their sums.

# %%
step.source("store")

# %%
step.verify(20, 136, 2320)

# %% [markdown]
# ## Is it within the budget?
#
# **Predict.** For each word of weights, this kernel also decodes a quarter of a word of tokens,
# reads shared memory, and issues MMAs. Does it stay within the budget? Does step 26? To find out,
# we lengthen K, and count what the extra words cost.

# %%
for each, rows in ((before, 128), (step, 64)):
    short, long = (each.count(16, rows, k, sm_count=1) for k in (1024, 2048))
    extra = {name: (long[name] - short[name]) / (rows * 1024 / 8 / 32) for name in short}
    print(
        f"{each.name}: {extra['instructions']:.0f} PTX instructions of the {budget:.0f}, and "
        f"{extra['shared_wavefronts']:.1f} passes through shared memory"
    )

# %% [markdown]
# This step is within it, at about three fifths. Step 26 is over it, so it could not keep up with
# memory even if no warp ever waited. These are PTX instructions, which ptxas does not translate one
# for one, but the hardware agrees: Nsight Compute finds 37% of this kernel's issue slots in use.

# %%
show.bounds(before, step)

# %% [markdown]
# For the first time on this ladder, DRAM binds. That is as far as a kernel can go, since each
# weight must be read once.

# %%
show.throughput(step)

# %% [markdown]
# With 16 tokens our H100 takes 16 µs, against the 12 of the bare read and the 34 of step 26. With
# 128 tokens this tile would decode every weight eight times, and step 26 stays the better choice.
#
# ## Between two launches
#
# A kernel this short spends a good part of its life starting and stopping. So it uses programmatic
# dependent launch (PDL): its CTAs may start while the kernel before is still ending. They must not
# read what that kernel might be writing. But a *prefetch* only brings lines into the L2, where a
# later write will find them, so it is always safe.

# %%
step.diff("skeleton")

# %%
figures.bars("launches", marked="step27")

# %% [markdown]
# PDL is worth 1% alone, and 7% once it has a prefetch to do.
#
# ## The whole ladder in one call
#
# `ladder.gemm` picks among the last five steps and their tiles, and `ladder.best_step` says which.

# %%
figures.sweep()

# %% [markdown]
# ## Exercise: one token, and a smaller layer
#
# With N = 4096 this tile leaves half of the SMs idle, and with M = 1 it decodes 15 rows of zeros.
# Find a geometry that does better on both counts, and keeps as many bytes of weights in flight. The
# operands are swapped, so `tile_m` counts rows of weights and `tile_n` counts tokens.

# %%
from ladder.step27.exercise import check
from ladder.step27.geometry import StreamingGeometry

check(StreamingGeometry(tile_m=64, tile_n=16, stages=16))

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# There is one CTA for each `tile_m` rows of weights, and there are 132 SMs. The narrowest
# `mma.sync` is 8 wide.
#
# <details><summary>Hint 2</summary>
#
# A CTA's bytes in flight are its stages times its rows. If you halve the one, double the other.
#
# <details><summary>Hint 3</summary>
#
# The three numbers are in [solutions/27.py](solutions/27.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [26 Split K](26_split_k.ipynb) · [The map](README.md) ·
# [Layer 1 Sixteen-bit activations](layer/1_sixteen_bit_activations.ipynb) →
