# %% [markdown]
# # 34 · One narrow CTA
#
# Steps 00 to 09 and 30 to 33 were built for large square products. But a GPU that runs a language
# model mostly multiplies a few *tokens*, which are A's rows, by a layer's *weights*, which are B.
# Such a product is called thin, skinny or small-M. Steps 34 and 35 are a short ladder for those,
# and are slower than [step 09](09_l2_ownership.ipynb) on large ones. They have never run on a GB300
# or a B200.
#
# Take 16 tokens and 8192 × 8192 weights on a B200. The weights are 38 MB and each is used only 16
# times, so the job is to read them as fast as the memory allows. At the rate that it sustains, that
# takes 5.4 µs. The bound below uses its peak rate, and step 09 is far from both:

# %%
import ladder
from common.display import diagrams
from common.display.diagrams import Area
from common.display.source import source_of
from ladder import show
from ladder.step34 import kernel
from ladder.thin import evidence

before, step = ladder.load("step09"), ladder.load("step34")
before.limits(16, 8192, 8192, "B200")

# %% [markdown]
# Its pair of CTAs computes 256 rows however few tokens there are. TMA fills the rest with zeros,
# which take up nearly half of the ring, and the tensor cores multiply them.
#
# A block-scaled MMA always has 128 rows in each CTA, but its N can be any multiple of 8. So we
# *swap the operands* and compute Cᵀ = B Aᵀ, as [step 25](25_swap_the_operands.ipynb) does on
# Hopper. The weights take the tall side, and the tile is only as wide as the tokens. A pair existed
# to share a wide B, so now each CTA works alone.

# %%
diagrams.plan(
    "One tile at 16 tokens",
    [
        Area(0, 0, 256, 256, "step09: two CTAs, with 256 rows of weights across"),
        Area(0, 0, 256, 16, "16 tokens", "tensor cores"),
        Area(0, 16, 256, 240, "240 rows of zeros", "look here"),
        Area(290, 0, 256, 256, "step34: one CTA, with 16 tokens across"),
        Area(290, 0, 16, 128, "128\nrows", "tensor cores"),
    ],
    height=3.8,
)

# %% [markdown]
# ## The kernel
#
# This is the simplest tcgen05 kernel of the ladder. There are fewer tiles than SMs, so a CTA
# computes one tile and exits. That needs no schedule and no second accumulator. The MMAs wait for
# memory, so they need no K=96 either, and one ring carries both the codes and the scales.

# %%
source_of(kernel.gemm)

# %%
step.source("multiply")

# %% [markdown]
# Three things are new.
#
# - A launch costs about 2 µs, which is much at this size. So this is a *programmatic dependent
#   launch* (PDL). It may start while the kernel before it is finishing, and `set_up` waits for that
#   kernel only after making the barriers.
# - An MMA takes its first token's scales from the first row of a 128-row atom. So each tile's
#   tokens get an atom of their own. The weights keep cuBLASLt's layout.
# - In TMEM each token is a column, and C wants it as a row. The sums are turned in the shared
#   memory that the ring has just left, and then each warp stores whole rows of C.

# %%
source_of(kernel.write_sums)

# %%
step.verify()

# %% [markdown]
# ## Bytes in flight
#
# Under load a stage takes about 1.5 µs to come back, by our model's fit to published timings. To
# draw 7 TB/s, the GPU as a whole must then have 10 MB on order at all times. That is *Little's
# law*: bytes in flight = rate × latency.
#
# **Predict.** Both steps put 64 SMs to work here, and each SM has 227 KB of shared memory. Can 64
# rings hold 10 MB of weights?
#
# <details><summary>Answer</summary>
#
# Only just. Each must have 160 KB in flight, so nearly all of it must go to the weights. Step 09
# gives half of its ring to the tokens and their padding.
#
# </details>

# %%
show.shared_memory(step.for_shape((16, 8192, 8192)))

# %%
evidence.tiles([before, step], (16, 256, 768))

# %% [markdown]
# The step picks the narrowest tile that holds the tokens, with the deepest ring that fits.
# `ladder.tune` searches both.

# %%
for tokens in (1, 16, 50, 128):
    geometry = step.for_shape((tokens, 8192, 8192)).roles.geometry
    print(f"M = {tokens:3}: {geometry.tile_n:3} wide, with {geometry.stages} stages")

# %% [markdown]
# ## How fast?

# %%
show.bounds(before, step, gpu="B200")

# %% [markdown]
# For a thin product the useful measure is bytes a second, so that is what we plot. The published
# times are from gau-nernst's [gpu-mode-kernels](https://github.com/gau-nernst/gpu-mode-kernels),
# all at 128 tokens. Its v3b has tiles of 64 tokens, and its v4 also splits K, but leaves C in FP32.
# `_scaled_mm` is torch's own. Those kernels are not dependent launches, so compare them with our
# figures in brackets.

# %%
show.throughput(step)

# %% [markdown]
# At 128 tokens the gain is small. The tokens take half of each stage again, and there are only 32
# or 56 CTAs. They need more SMs, which is [step 35](35_split_k_in_a_cluster.ipynb).
#
# ## Exercise: read once
#
# Every CTA reads the same tokens, and only one reads any weight. So the weights should not push
# anything else out of the L2. Load their codes and scales with the policy `"evict_first"`, and
# leave the tokens' loads as they are.

# %%
from common.device import mbarrier, tma
from ladder.step34.exercise import check


def load_stage(cta, tile, k, cursor):
    geometry, shared, args = cta.roles.geometry, cta.shared, cta.args
    slot, ready = cursor.slot, cta.rings.operands.ready(cursor)
    mbarrier.arrive_expecting(ready, geometry.stage_bytes(geometry.tile_n))
    tma.load(shared.a[slot], args.a, (k // 2, tile.row * 128), ready)
    tma.load(shared.a_scales[slot], args.a_scales, (0, 0, k // 64, tile.row), ready)
    tma.load(shared.b[slot], args.b, (k // 2, tile.column * geometry.tile_n), ready)
    tma.load(shared.b_scales[slot], args.b_scales, (0, 0, k // 64, tile.column), ready)


check(load_stage)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# After the swap, which of `a` and `b` is the weights?
#
# <details><summary>Hint 2</summary>
#
# `tma.eviction_policy(name)` makes a policy, and `tma.load_with(..., policy=...)` takes one, as in
# [step 31](31_keep_a_in_the_l2.ipynb).
#
# <details><summary>Hint 3</summary>
#
# Compare yours with [solutions/34.py](solutions/34.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [33 Start sooner](33_start_sooner.ipynb) · [The map](README.md) ·
# [35 Split K in a cluster](35_split_k_in_a_cluster.ipynb) →
