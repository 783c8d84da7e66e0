# %% [markdown]
# # 25 · Swap the operands
#
# Cubes are for benchmarks. In a model, B is a layer's weights and A is however many tokens have
# turned up: 512, or 1025. That hurts [step 24](24_hide_the_pass.ipynb) twice. It expands the large
# operand and keeps the small one packed. And it cuts M into 256s, so 1025 rows cost as much as
# 1280, and on 66 clusters they make two waves of which the second is nearly empty.
#
# Both faults go if we compute Cᵀ = B Aᵀ. The weights take the road through registers and are never
# written out. The tokens become the MMA's N, which, unlike its M, can be any multiple of 8.

# %%
import numpy as np

import ladder
from common.display import diagrams
from ladder import show
from ladder.hopper import figures

step = ladder.load("step25")
step.source("orientation")

# %% [markdown]
# The skeleton, the loader and the main loop do not know that anything has changed. Only the
# epilogue must, since the caller still wants C by rows. A warp holds 16 rows of the accumulator,
# and those are now 16 *columns* of C.

# %%
lanes = np.array([[4 * (c % 8) + r % 8 // 2 for c in range(16)] for r in range(8)])
diagrams.grid(
    "Which lane holds each value of C: a lane's pair now lies in two rows",
    lanes % 4,
    lanes,
    across="column of C (a row of the weights)",
    down="row of C",
)

# %% [markdown]
# No lane holds two neighbours in a row, so plain stores would move two bytes at a time. `stmatrix`
# has a `.trans` form that mends this for nothing, on the way into shared memory.

# %%
step.diff("store")

# %%
step.verify()

# %%
for each in (ladder.load("step24"), step):
    written = each.count(64, 512, 128)["global_store_sectors"] * 32
    print(f"{each.name} expands {written // 1024} KB for 64 tokens and 512 rows of weights")

# %% [markdown]
# ## A width for every M
#
# The width is one number in the geometry, and the best one is whichever fills the last wave. Here
# are the five that `ladder.gemm` chooses between. Plain step25 is 256 wide.

# %%
figures.bars("widths", marked="step25")

# %% [markdown]
# No single width wins, and the wrong one loses to the baseline. On cubes the swap has nothing to
# offer, and it shows the price of a narrower store: each row of a TMA box is now 32 bytes, where it
# was 128. So the GB300's lesson about wide stores holds here too, at up to three per cent.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: choose the width
#
# A cluster's tile is 256 rows of weights by `width` tokens, and takes time in proportion to its
# width. Return the width of 128, 160, 192, 224 or 256 that finishes first.

# %%
from ladder.step25.exercise import check


def choose(m, n, clusters):
    return 256


check(choose)

# %% [markdown]
# Compare yours with [solutions/25.py](solutions/25.py), and then with `ladder/hopper/choice.py`,
# which also knows that narrow tiles are a little slower than their share.
