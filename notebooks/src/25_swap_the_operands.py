# %% [markdown]
# # 25 · Swap the operands
#
# Square products are for benchmarks. In a language model, B is a layer's weights, and A has one row
# for each token that has turned up: 512 of them, or 1025. That hurts [step
# 24](24_hide_the_pass.ipynb) twice.
#
# - It expands the large operand, and keeps the small one packed.
# - It cuts M into tiles of 256, so 1025 rows cost as much as 1280. Against 4096 rows of weights
#   that makes 80 tiles. On 66 clusters they take two waves, and the second is nearly empty.
#
# Both faults go if we compute Cᵀ = B Aᵀ. The weights then take the road through registers, and are
# never written out. The tokens become the MMA's N. A `wgmma` always has 64 rows, but its N can be
# any multiple of 8 up to 256, so the tile can be cut to fit them.
#
# On the host, the swap is one role:

# %%
import numpy as np

import ladder
from common.display import diagrams
from common.display.style import SERIES
from ladder import show
from ladder.hopper import figures

before, step = ladder.load("step24"), ladder.load("step25")
step.diff("orientation")

# %% [markdown]
# ## Turning the result back
#
# The skeleton, the loader and the main loop do not know that anything has changed. Only the
# epilogue must, since the caller still wants C by rows. A warp holds 16 rows of the accumulator,
# and those are now 16 *columns* of C. Each lane holds pairs of values that were neighbours in a
# row, and are now one above the other.

# %%
lanes = np.array([[4 * (c % 8) + r % 8 // 2 for c in range(16)] for r in range(8)])
diagrams.grid(
    "Which lane holds each value of C: a lane's pair now lies in two rows",
    lanes % 4,
    lanes,
    across="column of C (a row of the weights)",
    down="row of C (a token)",
    key={f"lane % 4 = {t}": SERIES[t] for t in range(4)},
)

# %% [markdown]
# No lane holds two neighbours in a row, so plain stores would move two bytes at a time. But the
# tile already goes through shared memory on its way out, written by `stmatrix`, which stores whole
# 8 × 8 matrices from a warp's registers. Its `.trans` form transposes each one as it goes.

# %%
step.diff("store")

# %%
step.verify()

# %% [markdown]
# The pass now expands the tokens, and not the weights:

# %%
for each in (before, step):
    written = each.count(64, 512, 128)["global_store_sectors"] * 32
    print(f"{each.name} expands {written // 1024} KB for 64 tokens and 512 rows of weights")

# %%
show.bounds(before, step)

# %% [markdown]
# With 512 tokens, most of the overhead has gone with the pass. The tensor cores' bound has not
# moved, since 32 tiles still leave half of the GPU idle.
#
# ## A width for every M
#
# The tile's width is one number in the geometry. A cluster's tile is 256 rows of weights by `width`
# tokens, and its time grows with its width. All the tiles of a wave run together, so a wave takes
# as long whether it is full or not.
#
# **Predict.** With 1025 tokens, 4096 rows of weights and 66 clusters, which width finishes first:
# 128, 160, 192, 224 or 256?
#
# <details><summary>Answer</summary>
#
# The weights make 16 tiles. Any width up to 256 cuts 1025 tokens into at least five, so one wave is
# out of reach. Two waves hold 132 tiles, which allows eight across the tokens. A width of 128 needs
# nine, and a third wave. So 160 wins, with 2 × 160 = 320 columns of MMAs, where 128 takes 384 and
# 256 takes 512.
#
# </details>
#
# Here are the five widths that `ladder.gemm` chooses between. Plain step25 is 256 wide.

# %%
figures.bars("widths", marked="step25")

# %% [markdown]
# No single width wins, and with the wrong one we lose to the baseline. With 512 tokens the
# narrowest is best, with 1025 it is 160, and with 1537 it is 224.
#
# On cubes the swap has nothing to offer, since the two operands are the same size.

# %%
show.throughput(step)

# %% [markdown]
# There it is up to 3% slower than step 24 on our H100. The two kernels differ only in their
# epilogues, where each row of a TMA box has shrunk from 128 bytes to 32. We have not timed the
# narrower boxes apart from the transposing stores, so we cannot say which of the two costs that
# time.
#
# ## Exercise: choose the width
#
# Turn the prediction into a function. `m` is the number of tokens, and `n` the rows of weights.
# Take a wave's time to be its width, and return the one of 128, 160, 192, 224 and 256 that finishes
# first.

# %%
import math

from ladder.step25.exercise import check


def choose(m, n, clusters):
    return 256


check(choose)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# There are `math.ceil(n / 256) * math.ceil(m / width)` tiles. How many waves is that?
#
# <details><summary>Hint 2</summary>
#
# The time is the number of waves, rounded up, times the width. `min(widths, key=...)` finds the
# least.
#
# <details><summary>Hint 3</summary>
#
# Compare yours with [solutions/25.py](solutions/25.py), and then with
# [the choice that `ladder.gemm` makes](../ladder/families/hopper_choice.py), which also knows that
# narrow tiles are a little slower than their share.
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [24 Hide the pass](24_hide_the_pass.ipynb) · [The map](README.md) ·
# [26 Split K](26_split_k.ipynb) →
