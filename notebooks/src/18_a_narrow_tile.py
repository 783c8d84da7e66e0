# %% [markdown]
# # 18 · A narrow tile
#
# The ladder so far was built for large square products. But a GPU that runs a language model
# mostly multiplies a few *tokens*, which are A's rows, by a layer's *weights*, which are B. Such a
# product is called thin, skinny or small-M. Steps 18 and 19 are a short ladder for those, and are
# slower than [step 16](16_autotuning.ipynb) on large ones. They have never run on an SM120.
#
# Take 32 tokens and 5120 × 5120 weights on an RTX 5090. The weights are 14.7 MB and each is used
# only 32 times, so the job is to read them as fast as the memory allows. At the rate that it
# sustains, that takes 10 µs. The bound below uses its peak rate, and step 16 is far from both:

# %%
import ladder
from common.display import diagrams
from common.display.diagrams import Area
from common.display.source import source_of
from ladder import show
from ladder.step18 import kernel
from ladder.thin import evidence
from ladder.thin.kernel import set_up

before, step = ladder.load("step16"), ladder.load("step18")
before.limits(32, 5120, 5120, "RTX 5090")

# %% [markdown]
# The tensor cores bind, on a product with hardly any arithmetic in it. Step 16's tile has 192 rows
# however few tokens there are. TMA fills the rest with zeros, and the MMAs multiply those zeros.
# They take up most of each stage of the ring too.
#
# An `mma.sync` is 16 rows by 8 columns, so its narrow side is B's. We therefore *swap the operands*
# and compute Cᵀ = B Aᵀ, as [step 25](25_swap_the_operands.ipynb) does on Hopper. From here on the
# kernel's A is the weights, and its tile is only as wide as the tokens.

# %%
diagrams.plan(
    "One tile at 32 tokens",
    [
        Area(0, 0, 128, 192, "step16: 128 rows of weights across"),
        Area(0, 0, 128, 32, "32 tokens", "tensor cores"),
        Area(0, 32, 128, 160, "160 rows of zeros", "look here"),
        Area(160, 0, 128, 192, "step18: 32 tokens across"),
        Area(160, 0, 32, 128, "128 rows\nof weights", "tensor cores"),
    ],
    height=3.4,
)

# %% [markdown]
# ## The kernel
#
# The main loop is still step 10's. Around it, much falls away. There are fewer tiles than SMs, so a
# CTA computes one tile and exits, with no schedule and no store warp. A warp holds 16 sums a lane,
# so no registers need to change hands.

# %%
source_of(kernel.gemm)

# %% [markdown]
# A launch costs about 2 µs, which is a fifth of this product. So the kernel is a *programmatic
# dependent launch* (PDL): it may start while the kernel before it is finishing. It sets up, and
# then waits for that kernel before it touches global memory.

# %%
source_of(set_up)

# %% [markdown]
# The sums now hold a token in each column, and C wants one in each row. They are turned in the
# shared memory that the ring has just left, and then each warp stores whole rows of C.

# %%
step.source("store")

# %%
step.verify()

# %% [markdown]
# ## Bytes in flight
#
# On a busy H100 a stage takes about 1 µs to come back, and our model assumes the same here. To draw
# 1.5 TB/s, the GPU as a whole must then have 1.5 MB on order at all times. That is *Little's law*:
# bytes in flight = rate × latency.
#
# **Predict.** Both steps launch 40 CTAs here. Step 16's ring has three stages, each with 9 KB of
# weights, and one stage is always being multiplied. Would that be enough if its MMAs were free?
#
# <details><summary>Answer</summary>
#
# No. It has 40 × 2 × 9 KB = 0.7 MB in flight, which is half of what the memory needs. So the room
# that the zeros took must go to more stages.
#
# </details>

# %%
show.shared_memory(step)

# %%
evidence.tiles([before, step], (32, 128, 256))

# %% [markdown]
# The step picks the narrowest tile that holds the tokens, with the deepest ring that fits.
# `ladder.tune` searches both.

# %%
for tokens in (1, 32, 50, 128):
    geometry = step.for_shape((tokens, 5120, 5120)).roles.geometry
    print(f"M = {tokens:3}: {geometry.tile_n:3} wide, with {geometry.stages} stages")

# %% [markdown]
# ## How fast?

# %%
show.bounds(before, step, gpu="RTX 5090")

# %% [markdown]
# The limit is now the memory, as it should be. For a thin product the useful measure is bytes a
# second, so that is what we plot. The published times are from [imp](https://github.com/kekzl/imp),
# whose kernel also has a narrow tile, a deep ring and a dependent launch. Marlin, which its author
# also timed, is a well-known kernel for 4-bit weights and 16-bit tokens.

# %%
show.throughput(step)

# %% [markdown]
# With only 2048 rows of weights there are 16 CTAs, and even full rings do not hold enough. With 128
# tokens, 64 SMs cannot multiply as fast as the weights arrive. Both call for more CTAs, which is
# [step 19](19_split_k.ipynb).
#
# ## Exercise: just deep enough
#
# Return the fewest stages with which `ctas` CTAs keep a memory busy. A stage holds 128 × 128
# weights, at 4.5 bits each with their scales. `round_trip` is in seconds.

# %%
import math

from ladder.step18.exercise import check


def stages(ctas, bytes_a_second, round_trip):
    return 3


check(stages)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The GPU needs `bytes_a_second * round_trip` bytes in flight, and the CTAs share that out.
#
# <details><summary>Hint 2</summary>
#
# Round up to whole stages with `math.ceil`, and add the one that is being multiplied.
#
# <details><summary>Hint 3</summary>
#
# Compare yours with [solutions/18.py](solutions/18.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [17 Cluster launch control](17_cluster_launch_control.ipynb) · [The map](README.md) ·
# [19 Split K](19_split_k.ipynb) →
