# %% [markdown]
# # 27 · A stage for each warp
#
# When a model writes its answer, M is 1, or 16 with a small batch. The product is then one read of
# the weights. Count before writing anything, for a layer of 8192 × 8192:

# %%
import ladder
from common.display import diagrams
from ladder.hopper import figures

weights, schedulers, hertz = 8192 * 8192, 128 * 4, 1.75e9
microseconds = weights * 9 / 16 / 3.1e12 * 1e6
words = weights / 8 / 32 / schedulers
print(f"Reading them at 3.1 TB/s takes {microseconds:.1f} µs.")
print(f"That leaves a warp {microseconds * 1e-6 * hertz / words:.0f} cycles for a word of 8 codes.")

# %% [markdown]
# Decoding the word takes 15 of those, so memory *can* be the limit, provided that warps seldom
# stall. In [step 26](26_split_k.ipynb) they stall all the time, even with a narrow tile. `wgmma`
# ties four warps together, and its B must come through shared memory, from a decoder, past a fence
# and two barriers.
#
# The older `mma.sync` is slower at its peak, which no longer matters, and it takes both operands
# from one warp's registers. So we split K once more, this time between the warps of a CTA. Each
# takes every eighth stage, for the whole tile, and decodes the tokens for itself.

# %%
step = ladder.load("step27")

diagrams.grid(
    "One CTA's walk along K, in which eight stages are multiplied at once",
    [[stage // 8 for stage in range(24)]] * 2,
    [[stage % 8 for stage in range(24)], [stage % 16 for stage in range(24)]],
    across="stage: 64 rows of weights and 16 tokens, 128 long",
    rows=["warp", "slot"],
    height=1.8,
)

# %%
step.source("multiply")

# %% [markdown]
# A tile of 64 rows gives 128 CTAs without any cluster. The eight warps meet once, at the end.

# %%
step.source("store")

# %%
step.verify(20, 136, 2320)

# %% [markdown]
# Is it within the budget? Lengthen K, and see what the extra words cost.

# %%
for each, rows in ((ladder.load("step26"), 128), (step, 64)):
    short, long = (each.count(16, rows, k, sm_count=1) for k in (1024, 2048))
    extra = {name: (long[name] - short[name]) / (rows * 1024 / 8 / 32) for name in short}
    print(
        f"{each.name}, for a warp's word of weights: {extra['instructions']:.0f} PTX instructions, "
        f"{extra['shared_wavefronts']:.1f} passes through shared memory"
    )

# %%
figures.bars("thin", up_to="step27")

# %% [markdown]
# At 128 tokens it decodes the weights eight times, and step 26 stays the better choice.
#
# ## Between two launches
#
# A kernel this short spends a good part of its life starting and stopping. So it is launched as
# *dependent*: its CTAs may start while the kernel before is still ending. They must not read what
# that kernel might be writing, but a prefetch into the L2 is always safe.

# %%
step.source("skeleton")

# %%
figures.bars("launches", marked="step27")

# %% [markdown]
# One more idea seemed to pay: an evict-first hint on the loads took our H100 from 16.7 µs to
# 15.6. But the benchmark was rotating through three copies of the weights, and the hint can let
# part of each outlive its turn in the L2. With thirty copies the gain was gone, so we left it out.
#
# ## The whole ladder in one call
#
# `ladder.gemm` picks among the last four steps and their tiles, and `ladder.best_step` says which.

# %%
figures.sweep()

# %% [markdown]
# ## Exercise: one token, and a smaller layer
#
# With N = 4096 this tile leaves half of the SMs idle, and with M = 1 it decodes 15 rows of zeros.
# Find a geometry that does better on both counts, and keeps as many bytes in flight.

# %%
from ladder.step27.exercise import check
from ladder.step27.geometry import StreamingGeometry

check(StreamingGeometry(tile_m=64, tile_n=16, stages=16))

# %% [markdown]
# The three numbers are in [solutions/27.py](solutions/27.py).
